"""The screener: transactions in, decisions out."""
