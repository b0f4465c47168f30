"""The latest decisions, straight from Kafka, so that they are there while the archive is not."""

from contextlib import suppress

import msgspec

from fraudgate_stream.kafka.reading import last_records
from fraudgate_stream.messages import Decision
from fraudgate_stream.settings import Settings

_decode = msgspec.json.Decoder(Decision).decode


def latest_decisions(settings: Settings, limit: int) -> list[Decision]:
    """Newest first."""
    decisions = []
    for record in last_records(settings.kafka, settings.topics.decisions, limit):
        with suppress(msgspec.DecodeError):  # the collector reports those
            decisions.append(_decode(record.value or b""))
    return sorted(decisions, key=lambda decision: decision.decided_at)[::-1][:limit]
