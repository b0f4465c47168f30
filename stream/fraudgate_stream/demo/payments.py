"""Labelled payments to play through the system, from a file or generated."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fraudgate import synthetic
from fraudgate.io.input_file import InputFile
from fraudgate.io.sheet import Sheet
from fraudgate.offline.backtest.rows import with_simulated_reports
from fraudgate.records.fields import Fields
from fraudgate_stream.sending.messages import transaction_rows

FIELDS = Fields(segment="category")
PAYMENTS_A_DAY = 2500
REPORT_DELAY_DAYS = 3
DRIFT = 2.0


class Payments(NamedTuple):
    """In time order. The system is sent `events`, and learns of `truth` only as reports come."""

    events: pl.DataFrame
    truth: pl.DataFrame  # id, time, label, label_time

    @property
    def end(self) -> datetime:
        end: datetime = self.truth["time"][-1]
        return end

    def split(self, parts: int) -> list["Payments"]:
        size = -(-len(self.events) // parts)
        return list(map(Payments, self.events.iter_slices(size), self.truth.iter_slices(size)))


def payments_in(table: InputFile, report_delay_days: float = REPORT_DELAY_DAYS) -> Payments:
    truth = pl.select(id=table.ids(), time=table.times(), label=table.labels(required=True))
    table.refuse(table.fields.id, ~truth["id"].is_first_distinct(), "repeats an earlier id")
    if table.has(table.fields.label_time):
        truth = truth.with_columns(label_time=table.label_times())
    else:
        truth = with_simulated_reports(truth, report_delay_days)
    order = truth["time"].arg_sort()
    return Payments(transaction_rows(table)[order], truth[order])


def generated(start: datetime, days: int, drift: float = 0) -> InputFile:
    """The start decides the ids and the seed, so that no two stretches share either."""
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
    row_numbers = pl.int_range(1, rows.height + 1, eager=True)
    return InputFile(Path("generated payments"), Sheet(rows, row_numbers, None), FIELDS)


def generated_days(start: datetime, drift: float = 0) -> Iterator[Payments]:
    for day in count():
        yield payments_in(generated(start + timedelta(days=day), 1, drift))
