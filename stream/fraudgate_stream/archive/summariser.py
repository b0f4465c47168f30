"""Bringing a summary up to date.

Only ids in files that came or went can have changed. Their rows are counted as the summary saw
them and as they are now, and the difference is added. One rule thus covers new rows, duplicates,
late labels, compaction and retention. Work proceeds by ranges of keys, which bounds the memory.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.learning.money import count_ledger, merge_ledgers
from fraudgate.learning.outcomes import (
    ANSWERED,
    BY_RULE,
    CELL_KEYS,
    REVIEWED,
    Outcomes,
    count_outcomes,
)
from fraudgate.policy.segments import ANY, split_segment
from fraudgate_stream.archive.rows import WAS_BLOCKED, labelled
from fraudgate_stream.archive.storage import Storage, archive_errors
from fraudgate_stream.archive.summary import (
    Counts,
    Coverage,
    Layout,
    Snapshot,
    Summary,
    decode_summary,
    encode_summary,
)
from fraudgate_stream.archive.table import File, Table
from fraudgate_stream.errors import Unavailable

STORED_SUMMARY = "summary.cache"
STORE_AFTER_ROWS = 50_000  # store the summary again once this many rows have changed
ROWS_AT_ONCE = 1_000_000
MAX_VALUES = 500  # of the segment field; any others are counted under `*`
SPARE_DAYS = 3  # extra days of cells, in case the newest transaction time moves back


class Tables(NamedTuple):
    decisions: Table
    labels: Table

    def snapshot(self) -> Snapshot:
        return Snapshot(frozenset(self.decisions.files()), frozenset(self.labels.files()))


class Summariser:
    """Starts from the summary in memory, the stored one or nothing, whichever is cheapest."""

    def __init__(self, storage: Storage, tables: Tables) -> None:
        self._storage = storage
        self._tables = tables
        self._lock = threading.Lock()
        self._latest: Summary | None = None
        self._stored = Snapshot()

    def current(self, layout: Layout, *, any_layout: bool = False, store: bool = False) -> Summary:
        """A summary of the tables as they are now, with at least the detail of `layout`.

        With `any_layout`, the layout counts only if there is no summary yet.
        """
        with self._lock:
            snapshot = self._tables.snapshot()
            known = [self._latest] if self._latest else []
            has_start = any(any_layout or _has_detail_for(summary, layout) for summary in known)
            if store or not has_start or _rows_between(self._stored, snapshot) >= STORE_AFTER_ROWS:
                known = self._load() + known
            if known:
                existing = known[0].coverage.layout
                layout = existing if any_layout else _widen(layout, existing)
            starts = [
                _with_layout(summary, layout)
                for summary in known
                if _has_detail_for(summary, layout)
            ]
            summary = self._continue(starts, snapshot)
            if summary is None:
                summary = count_from_scratch(self._tables, snapshot, layout)
                self._stored = Snapshot()
            if _rows_between(self._stored, snapshot) >= (1 if store else STORE_AFTER_ROWS):
                self._store(summary)
            self._latest = summary
            return summary

    def _continue(self, starts: list[Summary], snapshot: Snapshot) -> Summary | None:
        """Update the nearest summary, unless it is better to start again."""
        start = min(
            starts, key=lambda s: _rows_between(s.coverage.snapshot, snapshot), default=None
        )
        if start is None or _rows_between(start.coverage.snapshot, snapshot) > snapshot.rows:
            return None
        if start.coverage.pooled and start.coverage.rows_since > start.coverage.rows_at_start:
            return None  # by now, other segment values may be the commonest
        # Files that the summary counted may have been vacuumed since.
        with suppress(Unavailable), archive_errors(self._storage.uri()):
            summary = count_changes(self._tables, start, snapshot)
            return summary if covers_needed_days(summary) else None
        return None

    def _load(self) -> list[Summary]:
        stored = decode_summary(self._storage.get(STORED_SUMMARY) or b"")
        self._stored = stored.coverage.snapshot if stored else Snapshot()
        return [stored] if stored else []

    def _store(self, summary: Summary) -> None:
        # A reader may have no write access.
        with suppress(Unavailable), archive_errors(self._storage.uri()):
            self._storage.put(STORED_SUMMARY, encode_summary(summary))
        self._stored = summary.coverage.snapshot


def _rows_between(then: Snapshot, now: Snapshot) -> int:
    return then.differences(now).rows


def _has_detail_for(summary: Summary, wanted: Layout) -> bool:
    coverage = summary.coverage
    return (
        coverage.layout.band_edges == wanted.band_edges
        and coverage.layout.days >= wanted.days
        and (not coverage.pooled or wanted.named_values <= coverage.values)
    )


def _widen(wanted: Layout, existing: Layout) -> Layout:
    """Keep the existing detail too, or two readers would rebuild the summary in turn."""
    named_values = wanted.named_values or existing.named_values
    return Layout(wanted.band_edges, max(wanted.days, existing.days), named_values)


def _with_layout(summary: Summary, layout: Layout) -> Summary:
    values = summary.coverage.values | layout.named_values
    return replace(summary, coverage=replace(summary.coverage, layout=layout, values=values))


def count_from_scratch(tables: Tables, snapshot: Snapshot, layout: Layout) -> Summary:
    coverage = Coverage(layout, values=layout.named_values, rows_at_start=snapshot.rows)
    summary = _advance(tables, Summary(coverage), snapshot, trim=True)
    if not covers_needed_days(summary):  # the first range of keys gave too late a newest time
        coverage = replace(coverage, first_day=summary.day(layout.days + SPARE_DAYS))
        summary = _advance(tables, Summary(coverage), snapshot, trim=False)
    return summary


def count_period(tables: Tables, layout: Layout, days: range) -> Summary:
    """Counted afresh, with the cells of these days in place of the latest."""
    coverage = Coverage(
        layout, first_day=days.start, last_day=days.stop - 1, values=layout.named_values
    )
    return _advance(tables, Summary(coverage), tables.snapshot(), trim=False)


def count_changes(tables: Tables, summary: Summary, snapshot: Snapshot) -> Summary:
    coverage = summary.coverage
    added = snapshot.differences(coverage.snapshot).rows
    coverage = replace(coverage, rows_since=coverage.rows_since + added)
    return _advance(tables, replace(summary, coverage=coverage), snapshot, trim=True)


def covers_needed_days(summary: Summary) -> bool:
    first, needed = summary.coverage.first_day, summary.day(summary.coverage.layout.days)
    return first is None or (needed is not None and first <= needed)


def _advance(tables: Tables, summary: Summary, now: Snapshot, trim: bool) -> Summary:
    then = summary.coverage.snapshot
    for selection in _selections(tables, then, now):
        decisions = _rows_before_and_after(
            tables.decisions, then.decisions, now.decisions, selection
        )
        labels = _rows_before_and_after(tables.labels, then.labels, now.labels, selection)
        summary = _add_segment_values(summary, decisions[1])
        old_counts, old, old_ledger = _count(summary, decisions[0], labels[0], weight=-1)
        new_counts, new, new_ledger = _count(summary, decisions[1], labels[1], weight=1)
        del decisions, labels
        outcomes = _add(summary.outcomes, Outcomes.concat([old, new]))
        ledger = merge_ledgers(summary.ledger, old_ledger, new_ledger)
        counts = summary.counts + new_counts - old_counts
        summary = Summary(summary.coverage, counts, outcomes, ledger)
        summary = _drop_old_cells(summary, move_on=trim)
    return replace(summary, coverage=replace(summary.coverage, snapshot=now))


def _selections(tables: Tables, then: Snapshot, now: Snapshot) -> Iterator[pl.Expr]:
    """Filters that between them select all rows of every id that may have changed."""
    changed = then.differences(now)
    if not changed.rows:
        return
    key = pl.col("key")
    changed_keys = None
    if then.rows:
        scans = (table.scan(files) for table, files in zip(tables, changed, strict=True))
        changed_keys = pl.concat(scan.select(key) for scan in scans).collect()["key"]
    ranges = math.ceil(changed.rows / ROWS_AT_ONCE)
    for low, high in pairwise(np.linspace(-(2**31), 2**31, ranges + 1, dtype=np.int64).tolist()):
        in_range = key.is_between(low, high - 1)
        if changed_keys is None:
            yield in_range
        else:
            keys = changed_keys.filter(changed_keys.is_between(low, high - 1))
            yield in_range & key.is_in(keys.implode())


def _rows_before_and_after(
    table: Table, then: frozenset[File], now: frozenset[File], selection: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    kept, gone, new = (
        table.scan(files).filter(selection).collect()
        for files in (then & now, then - now, now - then)
    )
    return pl.concat([kept, gone]), pl.concat([kept, new])


def _add_segment_values(summary: Summary, decisions: pl.DataFrame) -> Summary:
    """Give new segment values their own counts, commonest first, up to `MAX_VALUES`."""
    coverage = summary.coverage
    if coverage.pooled:
        return summary
    segments = decisions["segment"].drop_nulls().value_counts()
    value = pl.col("segment").str.replace("/[^/]*$", "")
    volumes = segments.group_by(value=value).agg(pl.sum("count"))
    ranked = volumes.sort("count", "value", descending=[True, False])["value"]
    new = ranked.filter(~ranked.is_in([*coverage.values, ANY, ""]))
    room = max(0, MAX_VALUES - len(coverage.values - coverage.layout.named_values))
    values = coverage.values | set(new.head(room))
    return replace(summary, coverage=replace(coverage, values=values, pooled=len(new) > room))


def _count(
    summary: Summary, all_decisions: pl.DataFrame, all_labels: pl.DataFrame, weight: float
) -> tuple[Counts, Outcomes, pl.DataFrame]:
    decisions, labels = labelled(all_decisions, all_labels)
    apart = summary.coverage.values
    segments = decisions["segment"].drop_nulls().unique().to_list()
    values = {name: value for name in segments if (value := split_segment(name)[0]) in apart}
    route = (
        BY_RULE * pl.col("rule").is_not_null()
        + REVIEWED * (pl.col("action") == "review")
        + ANSWERED * pl.col("declined").is_not_null()
    )
    rows = decisions.select(
        "id",
        "payment",
        "time",
        "policy_version",
        "model",
        "enforced",
        "amount",
        score="fraud_probability",
        value=pl.col("segment").replace_strict(values, default=None, return_dtype=pl.String),
        blocked=WAS_BLOCKED,
        route=route.cast(pl.Int8),
        weight=weight,
    ).join(labels.drop("key").rename({"is_fraud": "label"}), on=["id", "payment"], how="left")
    with_label = rows["label"].count()
    counts = Counts(
        decisions=rows.height,
        duplicates=all_decisions.height - rows.height,
        unscored=rows["score"].null_count(),
        labelled=with_label,
        frauds=int(rows["label"].sum()),
        unmatched_labels=labels.height - with_label,
        reused_ids=int((rows["payment"] > 1).sum()),
    )
    rows, segmentation = rows.drop("id", "payment"), summary.segmentation
    return counts, count_outcomes(rows, segmentation), count_ledger(rows, segmentation)


def _add(total: Outcomes, changes: Outcomes) -> Outcomes:
    # Grouping is the costly step, so only the cells that may have changed are grouped.
    changed = changes.cells.select(CELL_KEYS).hash_rows()
    affected = total.cells.select(CELL_KEYS).hash_rows().is_in(changed.implode())
    merged = Outcomes.concat([replace(total, cells=total.cells.filter(affected)), changes]).merged()
    return replace(merged, cells=pl.concat([total.cells.filter(~affected), merged.cells]))


def _drop_old_cells(summary: Summary, move_on: bool) -> Summary:
    coverage = summary.coverage
    first, due = coverage.first_day, summary.day(coverage.layout.days + SPARE_DAYS)
    if move_on and due is not None and (first is None or due > first):
        first = due
    if first is None:
        return summary
    is_kept = pl.col("day") >= first
    if coverage.last_day is not None:
        is_kept &= pl.col("day") <= coverage.last_day
    outcomes = replace(summary.outcomes, cells=summary.outcomes.cells.filter(is_kept))
    coverage = replace(coverage, first_day=first)
    return Summary(coverage, summary.counts, outcomes, summary.ledger.filter(is_kept))
