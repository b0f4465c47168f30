"""Exact optimisers over labelled scores. A transaction is flagged when `score >= threshold`."""
