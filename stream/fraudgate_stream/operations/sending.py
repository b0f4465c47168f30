"""`replay` and `labels import`. The whole file is checked before anything is sent."""

import asyncio
import math
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.frames import with_element
from fraudgate.io.input_file import InputFile
from fraudgate.io.packed import Packed
from fraudgate.io.pieces import Column, Rows
from fraudgate.io.writing import encoded, to_messages
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.settings import KafkaSettings

ROWS_ENCODED_AT_ONCE = 20_000
ROWS_A_SEND = 1_000
TICKS_PER_SECOND = 100


def transaction_rows(file: InputFile) -> Rows:
    """A file as its events would have arrived, which is before their labels were known.

    The screener judges each transaction, so one with a gap is sent too.
    """
    fields = file.fields
    for name in {fields.label, fields.label_time} & {*file.derived}:
        raise FraudgateError(f"{name!r} lies in an array, so it cannot be left out; remove it")
    columns = {fields.id: file.ids()}
    for name in file.columns:
        if name in (fields.id, fields.label, fields.label_time, *file.derived):
            continue
        file.require_objects_above(name)
        if (column := _settled(file, name)).dtype == pl.Binary:
            column = column.map(lambda each: each.bin.encode("base64"))
        if column.dtype.is_float():
            is_infinite = column.marks(pl.Series.is_infinite)
            file.refuse(name, is_infinite, "is infinite, which JSON cannot hold")
        columns[name] = column
    for name in (fields.amount, fields.score, fields.time_fields[0]):
        if (origin := file.derived.get(name)) and file.column(name).dtype == pl.String:
            array, *keys = origin
            put = partial(with_element, keys=keys)
            columns[array] = columns[array].map(put, _settled(file, name))
    return Rows(columns)


def _settled(file: InputFile, name: str) -> Column:
    """A column in the spelling that leaves no doubt in an event, where each value stands alone."""
    fields = file.fields
    if name == fields.time and file.optional_times() is not None:
        return file.event_times()
    if name == fields.time_fields[0] and len(fields.time_fields) == 2:
        # Only the whole column can show whether its days or its months come first.
        return file.datetimes(name).map(_as_dates)
    return file.numbers(name) if name in (fields.amount, fields.score) else file.typed(name)


def _as_dates(times: pl.Series) -> pl.Series:
    return times.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")


def label_rows(
    file: InputFile,
    source: str | None = None,
    final: bool = False,
    known_at: datetime | None = None,
) -> Rows:
    """The rows that have a label. The options stand in wherever the file gives no value."""
    fields = file.fields
    if fields.label_time == fields.time:
        raise FraudgateError(
            "[fields] label_time must name when a label became known, not the transaction's time"
        )
    if not file.has(fields.label):
        raise FraudgateError(
            f"{file.path} has no column {fields.label!r}; name the right one as [fields] label or, "
            "if every row is a fraud, pass --fraud"
        )
    columns = file.where(file.labels().marks(pl.Series.is_not_null)).label_records().columns
    defaults = {"label_time": known_at, "source": source, "final": final or None}
    for name, value in defaults.items():
        if value is not None:
            default = columns[name].filled(value, columns[name].dtype)
            columns[name] = columns[name].map(pl.Series.fill_null, default)
        elif columns[name].all(pl.Series.is_null):
            del columns[name]
    return Rows(columns)


async def send_rows(
    kafka: KafkaSettings,
    topic: str,
    rows: Rows,
    key: str = "id",
    rate: float | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Send each row as a message, and return once Kafka has confirmed them all."""
    if rate is not None and not 0 < rate < math.inf:
        raise FraudgateError("--rate must be a number of transactions a second, above 0")
    step = min(ROWS_A_SEND, max(1, int(rate / TICKS_PER_SECOND))) if rate else ROWS_A_SEND
    confirmed = 0
    async with open_sender(kafka, [topic]) as sender:
        _refuse_what_cannot_fit(rows, key, sender.room(topic))
        began = time.monotonic()
        try:
            for chunk in rows.slices(ROWS_ENCODED_AT_ONCE):
                keys, values = to_messages(chunk, key)
                for at in range(0, len(values), step):
                    if rate:
                        await asyncio.sleep(began + (confirmed + at) / rate - time.monotonic())
                    part = slice(at, at + step)
                    await sender.send(topic, Packed.of(keys[part]), Packed.of(values[part]))
                    on_progress(confirmed + at, len(rows))
                await sender.confirmation()
                confirmed += len(values)
        except FraudgateError as error:
            raise type(error)(
                f"{error}; the first {confirmed:,} of {len(rows):,} messages are confirmed, "
                "and sending them again does no harm"
            ) from error


def _refuse_what_cannot_fit(rows: Rows, key: str, room: int) -> None:
    for chunk in rows.slices(ROWS_ENCODED_AT_ONCE):
        keys, values = encoded(chunk, key)
        for at in (keys.bin.size() + values.bin.size() > room).arg_true():
            raise FraudgateError(
                f"the message for id {keys[at].decode()[:60]!r} has {len(values[at]):,} bytes, "
                f"and the topic takes {room:,}"
            )
