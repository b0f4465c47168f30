"""The whole archive as counts, together with the files that went into them."""

import io
import math
import operator
import zlib
from dataclasses import astuple, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import msgspec
import polars as pl

from fraudgate.learning.money import empty_ledger
from fraudgate.learning.outcomes import Outcomes, in_days
from fraudgate.policy.segments import Segmentation
from fraudgate_stream.archive.table import File

# Raise this when rows are counted in a new way. A summary of any other format is rebuilt.
FORMAT = 4


@dataclass(frozen=True)
class Counts:
    decisions: int = 0  # one for each payment
    duplicates: int = 0  # further copies of those
    unscored: int = 0
    labelled: int = 0
    frauds: int = 0
    unmatched_labels: int = 0  # ids that have a label but no one payment to join it to
    reused_ids: int = 0  # payments whose id an earlier payment had

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.sub, astuple(self), astuple(other)))


class Snapshot(NamedTuple):
    decisions: frozenset[File] = frozenset()
    labels: frozenset[File] = frozenset()

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.decisions | self.labels)

    def differences(self, other: "Snapshot") -> "Snapshot":
        return Snapshot(self.decisions ^ other.decisions, self.labels ^ other.labels)


@dataclass(frozen=True)
class Layout:
    """How much detail a summary has."""

    band_edges: tuple[float, ...] = Segmentation().band_edges
    days: int = 31  # the latest days, which are counted by segment and score
    named_values: frozenset[str] = frozenset()  # segment values that must not be pooled


@dataclass(frozen=True)
class Coverage:
    layout: Layout
    snapshot: Snapshot = field(default_factory=Snapshot)
    first_day: int | None = None  # cells before this day have been dropped
    last_day: int | None = None  # and those after this one
    values: frozenset[str] = frozenset()  # the segment values that have their own counts
    pooled: bool = False  # whether other values were counted together under `*`
    rows_at_start: int = 0
    rows_since: int = 0


@dataclass(frozen=True)
class Summary:
    coverage: Coverage
    counts: Counts = Counts()
    outcomes: Outcomes = field(default_factory=lambda: Outcomes.concat([]))
    ledger: pl.DataFrame = field(default_factory=empty_ledger)  # for the same days as the cells

    @cached_property
    def credible(self) -> Outcomes:
        """The outcomes, without times that were still to come when this was first asked for."""
        return self.outcomes.as_of(datetime.now(UTC))

    @property
    def clock(self) -> datetime | None:
        """The newest transaction time, ignoring outliers."""
        return self.credible.now

    @property
    def segmentation(self) -> Segmentation:
        return Segmentation(band_edges=self.coverage.layout.band_edges)

    def day(self, days_ago: int) -> int | None:
        """The day that is `days_ago` before `clock`, as days since 1970."""
        return math.floor(in_days(self.clock)) - days_ago if self.clock else None

    def recent(self, days: int) -> Outcomes:
        """The outcomes of the day of `clock` and the `days` before it."""
        if self.clock is None:
            return self.outcomes
        is_recent = pl.col("day") >= self.day(days)
        cells, reports = self.outcomes.cells, self.outcomes.fraud_reports
        # The hourly counts are not filtered, so that `clock` stays the same.
        return Outcomes(cells.filter(is_recent), reports.filter(is_recent), self.outcomes.hours)


class _Stored(msgspec.Struct):
    coverage: Coverage
    counts: Counts
    frames: list[bytes] = msgspec.field(name="tables")


def encode_summary(summary: Summary) -> bytes:
    frames = []
    outcomes = summary.outcomes
    for frame in (outcomes.cells, outcomes.fraud_reports, outcomes.hours, summary.ledger):
        frame.write_parquet(content := io.BytesIO(), compression="lz4", statistics=False)
        frames.append(content.getvalue())
    body = msgspec.msgpack.encode(_Stored(summary.coverage, summary.counts, frames))
    return _header(body) + body


def decode_summary(content: bytes) -> Summary | None:
    """None for a summary that is damaged or of another format, since it can be made again."""
    header, newline, body = content.partition(b"\n")
    if header + newline != _header(body):
        return None
    stored = msgspec.msgpack.decode(body, type=_Stored)
    *outcomes, ledger = map(pl.read_parquet, stored.frames)
    return Summary(stored.coverage, stored.counts, Outcomes(*outcomes), ledger)


def _header(body: bytes) -> bytes:
    return f"fraudgate summary, format {FORMAT}, checksum {zlib.crc32(body):08x}\n".encode()
