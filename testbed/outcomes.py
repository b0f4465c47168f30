"""Decisions and labels made to order, as messages and as rows of the archive."""

from datetime import UTC, datetime, timedelta

import polars as pl

from fraudgate_stream.archive.rows import DECISIONS, LABELS

START = datetime(2025, 1, 1, 12, tzinfo=UTC)


def day(number):
    return START + timedelta(number)


def decision(id, on=0, decided=None, **changes):
    """An allowed payment on a given day, decided on that day unless another is given."""
    return {
        "id": str(id),
        "time": day(on),
        "amount": 20.0,
        "segment": "*/10-25",
        "fraud_probability": 0.1,
        "threshold": 0.5,
        "is_fraud": changes.get("action") == "block",
        "action": "allow",
        "enforced": True,
        "policy_version": 1,
        "model": None,
        "decided_at": day(on if decided is None else decided),
        **changes,
    }


def label(id, is_fraud=True, on=None, source=None, final=False):
    time = None if on is None else day(on)
    return {
        "id": str(id),
        "is_fraud": is_fraud,
        "label_time": time,
        "source": source,
        "final": final,
    }


def add(archive, decisions=(), labels=()):
    for rows, schema, write in (
        (decisions, DECISIONS, archive.add_decisions),
        (labels, LABELS, archive.add_labels),
    ):
        if rows := list(rows):
            write(pl.DataFrame(rows, {name: schema[name] for name in schema if name != "key"}))
