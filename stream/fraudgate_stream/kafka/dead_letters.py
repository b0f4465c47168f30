"""Setting aside the records that cannot be used."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import get_args

import msgspec
from prometheus_client import Counter as CounterMetric

from fraudgate.events.rejection import Cause, Rejection
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.messages import MAX_KEY_BYTES, DeadLetter
from fraudgate_stream.transport.records import Record, Records

DEAD_LETTERS = CounterMetric("fraudgate_dead_letters", "Records set aside", ["cause"])
LAST_DATE_MS = 253_402_300_799_000


class DeadLetters:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        self.counts: Counter[str] = Counter()
        for cause in get_args(Cause):
            DEAD_LETTERS.labels(cause)

    async def send(
        self,
        sender: Sender,
        source: Records,
        items: Sequence[Record],
        rejected: Mapping[int, Rejection],
    ) -> None:
        """Queue a letter for each rejected position in `items`, which come from `source`."""
        room = sender.room(self._topic)
        letters = [_letter(source, items[row], why, room) for row, why in sorted(rejected.items())]
        await sender.send(self._topic, [None] * len(letters), letters, source.partition)
        for cause, count in Counter(why.cause for why in rejected.values()).items():
            self.counts[cause] += count
            DEAD_LETTERS.labels(cause).inc(count)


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
