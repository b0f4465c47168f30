"""Sending invalid records to the dead-letter topic."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import get_args

import msgspec
from prometheus_client import Counter as CounterMetric

from fraudgate.io.packed import Packed
from fraudgate.records.batch import Cause, Rejection
from fraudgate_stream.kafka.records import MAX_KEY_BYTES, DeadLetter, Record, Records
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.telemetry.registry import ProcessState

DEAD_LETTERS = CounterMetric("fraudgate_dead_letters", "Records set aside", ["cause"])
LAST_DATE_MS = 253_402_300_799_000
# Enough records that a stray bad one on a quiet night does not fail readiness.
SAMPLE_RECORDS = 50


class DeadLetters:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._counts: Counter[str] = Counter()
        # Per topic, or many good decisions would hide that every label is rejected.
        self._samples: dict[str, tuple[int, int]] = {}
        self._is_mostly_rejected: dict[str, bool] = {}
        for cause in get_args(Cause):
            DEAD_LETTERS.labels(cause)

    async def set_aside(
        self, sender: Sender, source: Records, rejected: Mapping[int, Rejection]
    ) -> None:
        """Queue a dead letter for each rejected position. Call it even when there is none."""
        items = source.items
        self._sample(source.topic, len(items), len(rejected))
        if not rejected:
            return
        sender.splitter.shorten[self._topic] = _halved
        room = sender.room(self._topic)
        letters = [_letter(source, items[row], why, room) for row, why in sorted(rejected.items())]
        no_keys = Packed.of([b""] * len(letters))
        await sender.send(self._topic, no_keys, Packed.of(letters), source.partition)
        for cause, count in Counter(why.cause for why in rejected.values()).items():
            self._counts[cause] += count
            DEAD_LETTERS.labels(cause).inc(count)

    def _sample(self, topic: str, read: int, rejected: int) -> None:
        read_before, rejected_before = self._samples.pop(topic, (0, 0))
        read, rejected = read + read_before, rejected + rejected_before
        if read < SAMPLE_RECORDS:
            self._samples[topic] = read, rejected
        else:
            self._is_mostly_rejected[topic] = rejected > read / 2

    def add_to(self, state: ProcessState) -> None:
        """Safe to call from any thread."""
        state.dead_letters = dict(self._counts)
        state.problems += [
            f"most of topic {topic} is becoming dead letters; see `fraudgate dead-letters list`"
            for topic, is_mostly_rejected in dict(self._is_mostly_rejected).items()
            if is_mostly_rejected
        ]


def _letter(source: Records, record: Record, why: Rejection, room: int) -> bytes:
    letter = DeadLetter(
        reason=why.reason,
        cause=why.cause,
        topic=source.topic,
        partition=source.partition,
        offset=record.offset,
        time=datetime.fromtimestamp(min(max(record.timestamp, 0), LAST_DATE_MS) / 1000, UTC),
        key=record.key and record.key[:MAX_KEY_BYTES],
        value=None,
    )
    # Base64 writes three bytes as four.
    fits = max(0, room - len(msgspec.json.encode(letter))) // 4 * 3
    letter.value = record.value and record.value[:fits]
    letter.truncated = (letter.key, letter.value) != (record.key, record.value)
    return msgspec.json.encode(letter)


def _halved(encoded: bytes) -> bytes | None:
    """For a topic whose limit is lower than it seemed."""
    letter = msgspec.json.decode(encoded, type=DeadLetter)
    if not letter.value:
        return None
    letter.value, letter.truncated = letter.value[: len(letter.value) // 2], True
    return msgspec.json.encode(letter)
