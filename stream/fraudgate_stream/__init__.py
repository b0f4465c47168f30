"""The fraudgate service: its four processes and its command line."""
