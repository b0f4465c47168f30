"""`replay` and `labels import`. The whole file is checked before anything is sent."""

import asyncio
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.cells import MISSING_TEXT
from fraudgate.io.input_file import InputFile, read_file
from fraudgate.io.times import parse_time
from fraudgate_stream.cli.terminal import Steps
from fraudgate_stream.offline import load_configured_model
from fraudgate_stream.sending.messages import label_rows, to_messages, transaction_rows
from fraudgate_stream.sending.send import ROWS_ENCODED_AT_ONCE, send_rows
from fraudgate_stream.settings import Settings


@dataclass(frozen=True)
class Replayed:
    topic: str
    sent: int

    def __str__(self) -> str:
        return f"Sent {self.sent:,} transactions to {self.topic}."


@dataclass(frozen=True)
class Imported:
    topic: str
    sent: int
    frauds: int
    skipped: int

    def __str__(self) -> str:
        skipped = f" Rows skipped for having no label: {self.skipped:,}." if self.skipped else ""
        return f"Sent {self.sent:,} labels to {self.topic}, {self.frauds:,} of them fraud.{skipped}"


def replay_file(
    file: Path, settings: Settings, rate: float | None, dry_run: bool, step: Steps
) -> Replayed:
    if rate is not None and not 0 < rate < math.inf:
        raise FraudgateError("--rate must be a number of transactions a second, above 0")
    step("Reading")
    table = read_file(file, settings.fields)
    rows = _with_the_models_gaps(transaction_rows(table), table, settings, step)
    topic, key = settings.topics.transactions, settings.fields.id
    if dry_run:
        _print(rows, key)
    else:
        step("Sending")
        asyncio.run(send_rows(settings.kafka, topic, rows, key, rate, step.advance))
    return Replayed(topic, rows.height)


def _with_the_models_gaps(
    rows: pl.DataFrame, table: InputFile, settings: Settings, step: Steps
) -> pl.DataFrame:
    """Send as null the words, such as `NULL`, that `predict` would score as gaps."""
    texts = rows.select(pl.selectors.string()).drop(table.fields.id)
    doubtful = {x.name for x in texts if x.is_in(list(MISSING_TEXT)).any()} - {table.fields.segment}
    model = load_configured_model(settings.model, table, step) if doubtful else None
    known = model.words if model else {}
    return rows.with_columns(table.words(name, known[name]) for name in doubtful & known.keys())


def import_label_file(
    file: Path,
    settings: Settings,
    source: str | None,
    final: bool,
    label_time: str | None,
    dry_run: bool,
    step: Steps,
) -> Imported:
    unit = settings.fields.microseconds_per_time_unit
    known_at = None if label_time is None else parse_time("--label-time", label_time, unit)
    step("Reading")
    table = read_file(file, settings.fields)
    rows, topic = label_rows(table, source, final, known_at), settings.topics.labels
    if dry_run:
        _print(rows, "id")
    else:
        step("Sending")
        asyncio.run(send_rows(settings.kafka, topic, rows, on_progress=step.advance))
    return Imported(topic, rows.height, int(rows["is_fraud"].sum()), len(table) - rows.height)


def _print(rows: pl.DataFrame, key: str) -> None:
    for chunk in rows.iter_slices(ROWS_ENCODED_AT_ONCE):
        sys.stdout.buffer.write(b"\n".join(to_messages(chunk, key).values) + b"\n")
