"""The cheapest way to a current summary: from memory, from the stored one, or from nothing."""

import threading
from contextlib import suppress
from dataclasses import replace

from fraudgate_stream.archive.counting import Tables, count_afresh, count_changes, has_all_its_days
from fraudgate_stream.archive.storage import Storage, archive_errors
from fraudgate_stream.archive.summary import (
    Layout,
    Snapshot,
    Summary,
    decode_summary,
    encode_summary,
)
from fraudgate_stream.errors import Unavailable

STORED_SUMMARY = "summary.cache"
WORTH_STORING = 50_000  # rows that the stored summary lacks


class Summariser:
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
            has_start = any(any_layout or _suits(summary, layout) for summary in known)
            if store or not has_start or _rows_between(self._stored, snapshot) >= WORTH_STORING:
                known = self._load() + known
            if known:
                existing = known[0].coverage.layout
                layout = existing if any_layout else _widen(layout, existing)
            starts = [_with_layout(summary, layout) for summary in known if _suits(summary, layout)]
            summary = self._continue(starts, snapshot)
            if summary is None:
                summary = count_afresh(self._tables, snapshot, layout)
                self._stored = Snapshot()
            if _rows_between(self._stored, snapshot) >= (1 if store else WORTH_STORING):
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
            return summary if has_all_its_days(summary) else None
        return None

    def _load(self) -> list[Summary]:
        stored = decode_summary(self._storage.get(STORED_SUMMARY) or b"")
        self._stored = stored.coverage.snapshot if stored else Snapshot()
        return [stored] if stored else []

    def _store(self, summary: Summary) -> None:
        # A reader need not have the right to write.
        with suppress(Unavailable), archive_errors(self._storage.uri()):
            self._storage.put(STORED_SUMMARY, encode_summary(summary))
        self._stored = summary.coverage.snapshot


def _rows_between(then: Snapshot, now: Snapshot) -> int:
    return then.differences(now).rows


def _suits(summary: Summary, wanted: Layout) -> bool:
    coverage = summary.coverage
    return (
        coverage.layout.band_edges == wanted.band_edges
        and coverage.layout.days >= wanted.days
        and (not coverage.pooled or wanted.named_values <= coverage.values)
    )


def _widen(wanted: Layout, existing: Layout) -> Layout:
    """Keep what others asked for, lest two readers take turns rebuilding the summary."""
    named_values = wanted.named_values or existing.named_values
    return Layout(wanted.band_edges, max(wanted.days, existing.days), named_values)


def _with_layout(summary: Summary, layout: Layout) -> Summary:
    values = summary.coverage.values | layout.named_values
    return replace(summary, coverage=replace(summary.coverage, layout=layout, values=values))
