"""`replay` and `labels import`. The whole file is checked before anything is sent."""

import asyncio
import math
from datetime import datetime

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.frames import time_series
from fraudgate.io.input_file import InputFile
from fraudgate.io.objects import ObjectReader
from fraudgate.records.batch import TIME, FieldSpec, Schema
from fraudgate_stream.kafka.sending import send_rows
from fraudgate_stream.operations.files import Steps
from fraudgate_stream.settings import KafkaSettings


def send(
    kafka: KafkaSettings,
    topic: str,
    rows: pl.DataFrame,
    step: Steps,
    key: str = "id",
    rate: float | None = None,
) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise FraudgateError("--rate must be a number of transactions a second, above 0")
    step("Sending")
    asyncio.run(send_rows(kafka, topic, rows, key, rate, step.advance))


def transaction_rows(file: InputFile) -> pl.DataFrame:
    """A file as its events would have arrived, which is before their labels were known.

    The screener judges each transaction, so one with a gap or a negative amount is sent too.
    """
    fields = file.fields
    columns = [file.ids()]
    for name in file.columns:
        if name in (fields.id, fields.label, fields.label_time):
            continue
        if name == fields.time:
            column = _event_times(file)
        elif name in (fields.amount, fields.score):
            column = file.numbers(name)
        elif (column := file.typed(name)).dtype == pl.Binary:
            column = column.bin.encode("base64")
        if column.dtype.is_float():
            file.refuse(name, column.is_infinite(), "is infinite, which JSON cannot hold")
        columns.append(column)
    return pl.DataFrame(columns)


def _event_times(file: InputFile) -> pl.Series:
    """Numbers stay, since a model may read them, if events read them alike. The rest become ISO."""
    name, unit = file.fields.time, file.fields.microseconds_per_time_unit
    times, written = file.datetimes(name), file.typed(name)
    if not written.dtype.is_numeric():
        return times
    as_events = ObjectReader(Schema({name: FieldSpec(name, TIME, True)}, (), unit))
    live = as_events.from_columns(range(len(file)), [written.to_list()], {}).columns[name]
    return written if time_series(live).equals(times) else times


def label_rows(
    file: InputFile,
    source: str | None = None,
    final: bool = False,
    known_at: datetime | None = None,
) -> pl.DataFrame:
    """The rows that have a label. The options stand in wherever the file gives no value."""
    fields = file.fields
    if fields.label_time == fields.time:
        raise FraudgateError(
            "[fields] label_time must name when a label became known, not the transaction's time"
        )
    rows = file.where(file.labels().is_not_null()).label_records()
    defaults = {"label_time": known_at, "source": source, "final": final or None}
    rows = rows.with_columns(
        pl.col(name).fill_null(pl.lit(value, rows.schema[name])) for name, value in defaults.items()
    )
    return rows.drop(name for name in defaults if rows[name].null_count() == rows.height)
