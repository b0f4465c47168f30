"""The labelled payments that the demo plays, generated or from a file, and its script."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fraudgate.io.formats import Contents
from fraudgate.io.input_file import InputFile, read_file
from fraudgate.io.pieces import Rows
from fraudgate.offline.report_delays import with_simulated_reports
from fraudgate.policy.profiles import Profile
from fraudgate.records.fields import Fields
from fraudgate_stream.demo.simulation import REPORT_DELAY_DAYS, card_tests, ordinary_payments
from fraudgate_stream.operations.sending import transaction_rows
from fraudgate_stream.settings import Settings

FIELDS = Fields(segment="category")
PROFILES = {
    "card": Profile(key=("card",), windows=("1h", "7d")),
    "device": Profile(key=("device",), windows=("1h", "7d")),
    "merchant": Profile(key=("merchant",), distinct=("card",), windows=("10m", "1h", "1d")),
}
PAYMENTS_A_DAY = 2500
PRICE_RISE = 1.8
# The model learns from many small attacks, and then meets a large one.
PAST_ATTACKS, PAST_ATTACK_ROWS, ATTACK_ROWS = 33, 40, 1000
HISTORY_DAYS = 30
HISTORY_SHARE = 0.4
STEPS = 54
OVERRIDE_STEP, CLEAR_STEP, ATTACK_STEP, DRIFT_STEP = 3, 6, 12, 18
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


def _as_file(*parts: pl.DataFrame) -> InputFile:
    rows = pl.concat(parts).sort("time", maintain_order=True)
    return InputFile(Path("generated payments"), Contents.of(rows), FIELDS)


def generated_history() -> InputFile:
    gap = timedelta(days=HISTORY_DAYS) / PAST_ATTACKS
    attacks = (card_tests(PAST_ATTACK_ROWS, START + gap * (n + 0.5)) for n in range(PAST_ATTACKS))
    return _as_file(ordinary_payments(PAYMENTS_A_DAY * HISTORY_DAYS, START, HISTORY_DAYS), *attacks)


def generated_day(start: datetime, *attacks: pl.DataFrame, price_rise: float = 1) -> Payments:
    return payments_in(_as_file(ordinary_payments(PAYMENTS_A_DAY, start, 1, price_rise), *attacks))


def generated_days(start: datetime, price_rise: float = 1) -> Iterator[Payments]:
    for day in count():
        yield generated_day(start + timedelta(days=day), price_rise=price_rise)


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
    drift_step: int | None = None
    attack: pl.DataFrame | None = None  # its rows, which are among those of `ATTACK_STEP`
    endless: Iterator[Payments] | None = None  # for --keep-running


def generated_script() -> Script:
    def day(step: int) -> datetime:
        return START + timedelta(days=HISTORY_DAYS + step)

    drifted = generated_days(day(DRIFT_STEP), PRICE_RISE)
    steps = [*islice(generated_days(day(0)), DRIFT_STEP), *islice(drifted, STEPS - DRIFT_STEP)]
    attack = card_tests(ATTACK_ROWS, day(ATTACK_STEP) + timedelta(hours=12))
    steps[ATTACK_STEP] = generated_day(day(ATTACK_STEP), attack)
    return Script("generated payments", generated_history(), steps, DRIFT_STEP, attack, drifted)


def script_from(path: Path, settings: Settings) -> Script:
    """The early part of a file trains the model, and the rest is played as it happened."""
    file = read_file(path, settings.fields)
    file = file.where(file.labels().marks(pl.Series.is_not_null))
    is_history = file.times().joined().rank("ordinal") <= HISTORY_SHARE * len(file)
    live = payments_in(file.where(~is_history), settings.recalibrate.report_delay_days)
    return Script(path.name, file.where(is_history), live.split(STEPS))
