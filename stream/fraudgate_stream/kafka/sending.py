"""Sending a frame to a topic, as fast as Kafka confirms it or at a set rate."""

import asyncio
import time
from collections.abc import Callable

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.writing import Messages, to_messages
from fraudgate_stream.kafka.packed import Packed
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.settings import KafkaSettings

ROWS_ENCODED_AT_ONCE = 20_000
ROWS_SENT_AT_ONCE = 1_000
TICKS_PER_SECOND = 100


async def send_rows(
    kafka: KafkaSettings,
    topic: str,
    rows: pl.DataFrame,
    key: str = "id",
    rate: float | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Send each row as a message, and return once Kafka has confirmed them all."""
    step = (
        min(ROWS_SENT_AT_ONCE, max(1, int(rate / TICKS_PER_SECOND))) if rate else ROWS_SENT_AT_ONCE
    )
    confirmed = 0
    async with open_sender(kafka, [topic]) as sender:
        began = time.monotonic()
        try:
            for chunk in rows.iter_slices(ROWS_ENCODED_AT_ONCE):
                keys, values = _fitting(to_messages(chunk, key), sender.room(topic))
                for at in range(0, len(values), step):
                    if rate:
                        await asyncio.sleep(began + (confirmed + at) / rate - time.monotonic())
                    part = slice(at, at + step)
                    await sender.send(topic, Packed.of(keys[part]), Packed.of(values[part]))
                    on_progress(confirmed + at, rows.height)
                await sender.confirmation()
                confirmed += len(values)
        except FraudgateError as error:
            raise type(error)(
                f"{error}; the first {confirmed:,} of {rows.height:,} messages are confirmed, "
                "and sending them again does no harm"
            ) from error


def _fitting(messages: Messages, room: int) -> Messages:
    if max(map(len, messages.keys)) + max(map(len, messages.values)) > room:
        for key, value in zip(*messages, strict=True):
            if len(key) + len(value) > room:
                raise FraudgateError(
                    f"the message for id {key.decode()[:60]!r} has {len(value):,} bytes, "
                    f"and the topic takes {room:,}"
                )
    return messages
