"""Sending files to the transactions and labels topics."""
