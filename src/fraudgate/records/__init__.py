"""Transactions, decisions and labels, and the rules by which their values are read."""
