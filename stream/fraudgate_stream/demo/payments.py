"""The labelled payments that the demo plays, generated or from a file, and its script."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fraudgate import synthetic
from fraudgate.io.formats import Contents
from fraudgate.io.input_file import InputFile, read_file
from fraudgate.io.pieces import Rows
from fraudgate.offline.report_delays import with_simulated_reports
from fraudgate.records.fields import Fields
from fraudgate_stream.operations.sending import transaction_rows
from fraudgate_stream.settings import Settings

FIELDS = Fields(segment="category")
PAYMENTS_A_DAY = 2500
REPORT_DELAY_DAYS = 3
DRIFT = 2.0
HISTORY_DAYS = 30
HISTORY_SHARE = 0.4
STEPS = 54
OVERRIDE_STEP, CLEAR_STEP, DRIFT_STEP = 6, 12, 18
_POLL_SECONDS = 0.25
# The same payments on every run, so that runs differ only in timing.
START = datetime(2026, 1, 1, tzinfo=UTC)


class Payments(NamedTuple):
    """In time order. The system is sent `events`, and learns of `truth` only from labels."""

    events: pl.DataFrame
    truth: pl.DataFrame  # id, time, label, label_time

    @property
    def end(self) -> datetime:
        end: datetime = self.truth["time"][-1]
        return end

    def split(self, parts: int) -> list["Payments"]:
        size = -(-len(self.events) // parts)
        return list(map(Payments, self.events.iter_slices(size), self.truth.iter_slices(size)))


def payments_in(file: InputFile, report_delay_days: float = REPORT_DELAY_DAYS) -> Payments:
    columns = {"id": file.ids(), "time": file.times(), "label": file.labels(required=True)}
    truth = Rows(columns).joined()
    file.refuse(file.fields.id, ~truth["id"].is_first_distinct(), "repeats an earlier id")
    if file.has(file.fields.label_time):
        truth = truth.with_columns(label_time=file.label_times().joined())
    else:
        truth = with_simulated_reports(truth, report_delay_days)
    order = truth["time"].arg_sort()
    return Payments(transaction_rows(file).joined()[order], truth[order])


def generated(start: datetime, days: int, drift: float = 0) -> InputFile:
    """The start decides the ids and the seed, so that no two periods share either."""
    second = int(start.timestamp())
    rows = synthetic.transactions(
        PAYMENTS_A_DAY * days,
        days=days,
        median_delay_days=REPORT_DELAY_DAYS,
        drift_from=0,
        drift=drift,
        start=start,
        first_id=second,
        seed=second,
    )
    return InputFile(Path("generated payments"), Contents.of(rows), FIELDS)


def generated_days(start: datetime, drift: float = 0) -> Iterator[Payments]:
    for day in count():
        yield payments_in(generated(start + timedelta(days=day), 1, drift))


async def when_due(parts: Iterable[Payments]) -> AsyncIterator[Payments]:
    """Once they catch up with the clock, payments come as they happen.

    The worker would ignore any that were sent before their time.
    """
    for events, truth in parts:
        while len(truth):
            if due := int((truth["time"] <= datetime.now(UTC)).sum()):
                yield Payments(events[:due], truth[:due])
                events, truth = events[due:], truth[due:]
            else:
                await asyncio.sleep(_POLL_SECONDS)


class Script(NamedTuple):
    description: str
    history: InputFile
    steps: list[Payments]
    drift_step: int | None
    endless: Iterator[Payments] | None  # for --keep-running


def generated_script() -> Script:
    def day(step: int) -> datetime:
        return START + timedelta(days=HISTORY_DAYS + step)

    drifted = generated_days(day(DRIFT_STEP), DRIFT)
    steps = [*islice(generated_days(day(0)), DRIFT_STEP), *islice(drifted, STEPS - DRIFT_STEP)]
    return Script("generated payments", generated(START, HISTORY_DAYS), steps, DRIFT_STEP, drifted)


def script_from(path: Path, settings: Settings) -> Script:
    """The early part of a file trains the model, and the rest is played as it happened."""
    file = read_file(path, settings.fields)
    file = file.where(file.labels().marks(pl.Series.is_not_null))
    is_history = file.times().joined().rank("ordinal") <= HISTORY_SHARE * len(file)
    live = payments_in(file.where(~is_history), settings.recalibrate.report_delay_days)
    return Script(path.name, file.where(is_history), live.split(STEPS), None, None)
