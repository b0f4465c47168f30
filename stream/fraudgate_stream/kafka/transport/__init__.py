"""A Faust transport that hands an agent batches of records and commits only finished work.

Stock Faust acknowledges a message even when its agent or its delivery fails. This package replaces
that bookkeeping through private hooks of Faust and aiokafka, whose versions are therefore pinned.
"""
