"""Turning users' JSON events into checked columns."""
