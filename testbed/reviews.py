"""Cases written straight into the `reviews` topic, for tests that need no screener."""

from datetime import UTC, datetime

import msgspec

from fraudgate.records.decisions import Decision
from fraudgate_stream.review_store.records import Opened

HOUR_MS = 3_600_000
REVIEW_LARGE = {"large": {"when": "amount >= 100", "action": "review", "reason": "worth a look"}}


def opened(id, amount=100.0, score=0.1, timeout_ms=HOUR_MS, time=None):
    """Its threshold is 0.5."""
    time = time or datetime.now(UTC)
    decision = Decision(id, time, amount, "*/*", score, 0.5, False, "review", True, 1, None, time)
    return Opened(1, timeout_ms, decision)


def append(deployment, records, **options):
    deployment.send("reviews", map(msgspec.json.encode, records), **options)
