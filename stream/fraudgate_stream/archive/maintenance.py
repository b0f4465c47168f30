"""Compaction, retention and vacuum. Any number of processes may run them at once."""

import logging
import math
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import polars as pl
from deltalake.exceptions import CommitFailedError

from fraudgate.errors import FraudgateError
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.rows import LONG_AGO, with_payments
from fraudgate_stream.archive.summary import Layout
from fraudgate_stream.archive.table import File, Table

log = logging.getLogger(__name__)
IDLE_SECONDS = 600
EXPIRY_SECONDS = 60
VACUUM_SECONDS = 3600
REST_PER_SECOND_OF_WORK = 4
SHORTEST_REST_SECONDS = 2
FILES_PER_MERGE = 8
LARGE_FILE_ROWS = 125_000
LARGE_FILE_BYTES = 8 * 1024 * 1024
MERGED_ROWS = 1_000_000
MERGED_BYTES = 32 * 1024 * 1024


class ArchiveMaintenance:
    """A collector's background thread. Runs after writes, for at most a fifth of the time."""

    def __init__(self, archive: Archive, layout: Layout) -> None:
        self._archive = archive
        self._layout = layout
        self._wanted = threading.Event()
        self._expired_at = self._vacuumed_at = -math.inf
        self.warning: str | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name="maintenance", daemon=True).start()

    def wake(self) -> None:
        self._wanted.set()

    def _run(self) -> None:
        while True:
            self._wanted.clear()
            started = time.monotonic()
            try:
                self._maintain(started)
                self.warning = None
            except Exception as error:  # a failure here must not stop the collector
                cause = error if isinstance(error, FraudgateError) else type(error).__name__
                if self.warning is None:
                    log.exception("maintenance failed", extra={"cause": str(cause)})
                self.warning = f"the archive's maintenance failed: {cause}"
                self._wanted.set()
            worked = time.monotonic() - started
            time.sleep(max(SHORTEST_REST_SECONDS, REST_PER_SECOND_OF_WORK * worked))
            self._wanted.wait(IDLE_SECONDS)

    def _maintain(self, now: float) -> None:
        archive = self._archive
        compact(archive)
        with archive.errors():  # a recent stored summary leaves a new process little to count
            archive.summariser.current(self._layout, any_layout=True)
        if now - self._expired_at >= EXPIRY_SECONDS:
            expire(archive, datetime.now(UTC))
            self._expired_at = now
        if now - self._vacuumed_at >= VACUUM_SECONDS:
            vacuum(archive)
            self._vacuumed_at = now


def compact(archive: Archive) -> None:
    """Merge small files with others of their size, so that no row is rewritten often."""
    for table in archive.tables:
        with archive.errors(), suppress(CommitFailedError):
            while files := _due_for_merging(table.files()):
                table.replace(files, table.scan(files).collect())


def _due_for_merging(files: list[File]) -> list[File]:
    tiers = defaultdict(list)
    for file in files:
        if file.rows < LARGE_FILE_ROWS and file.size < LARGE_FILE_BYTES:
            tiers[int(math.log(max(file.rows, 1), FILES_PER_MERGE))].append(file)
    full = (tier for _, tier in sorted(tiers.items()) if len(tier) >= FILES_PER_MERGE)
    chosen: list[File] = []
    rows = size = 0
    for file in next(full, []):
        rows, size = rows + file.rows, size + file.size
        if rows > MERGED_ROWS or size > MERGED_BYTES:
            break
        chosen.append(file)
    return chosen


def expire(archive: Archive, now: datetime) -> None:
    """Delete whole days of old decisions, with their labels, and old runs.

    Retention is measured from the newest transaction time, or from `now` if that is earlier.
    """
    if not archive.settings.retention_days:
        return
    retention = timedelta(archive.settings.retention_days)
    clock = archive.summary().clock
    with archive.errors(), suppress(CommitFailedError):
        for file in _files_with_rows_before(archive.run_log, now - retention):
            _keep_only(archive.run_log, file, pl.col("at") >= now - retention)
        if clock is None or clock - LONG_AGO < retention:
            return
        cutoff = min(clock, now).replace(hour=0, minute=0, second=0, microsecond=0) - retention
        for file in _files_with_rows_before(archive.profile_rows, cutoff):
            _keep_only(archive.profile_rows, file, pl.col("time") >= cutoff)
        for file in _files_with_rows_before(archive.decisions, cutoff):
            # Labels go first: without their decisions they would be kept as unmatched.
            if _expire_labels(archive, file, cutoff):
                _keep_only(archive.decisions, file, pl.col("time") >= cutoff)


def _expire_labels(archive: Archive, file: File, cutoff: datetime) -> bool:
    """Delete the labels of a file's old decisions, and say whether all have gone."""
    decisions, labels = archive.decisions, archive.labels
    old = decisions.scan([file]).filter(pl.col("time") < cutoff).select("key", "id").collect()
    has_old_key = pl.col("key").is_in(old["key"].implode())
    staying = decisions.scan(decisions.files()).filter(has_old_key, pl.col("time") >= cutoff)
    in_use = staying.select("key", "id").collect()
    leaving = old.join(in_use, on="id", how="anti")
    is_leaving = has_old_key & (
        pl.col("id").is_in(leaving["id"].implode())
        | _is_for_old_payment(archive, in_use["key"], cutoff)
    )
    return all(
        _keep_only(labels, label_file, ~is_leaving)
        for label_file in labels.files()
        if labels.scan([label_file]).filter(is_leaving).select(pl.len()).collect().item()
    )


def _is_for_old_payment(archive: Archive, keys: pl.Series, cutoff: datetime) -> pl.Expr:
    """Among the labels of ids that stay in use, those that would be left to the wrong payment."""
    if keys.is_empty():
        return pl.lit(False)
    decisions, labels = with_payments(
        *(
            table.scan(table.files()).filter(pl.col("key").is_in(keys.implode())).collect()
            for table in (archive.decisions, archive.labels)
        )
    )
    old = decisions.filter(pl.max("time").over("id", "payment") < cutoff).select("id", "payment")
    of_any = old.with_columns(payment=pl.lit(None, pl.UInt32))
    leaving = labels.join(pl.concat([old, of_any]), ["id", "payment"], "semi", nulls_equal=True)
    label = pl.struct("id", pl.col("label_time").fill_null(LONG_AGO))
    return label.is_in(leaving.select(label).to_series().implode())


def _files_with_rows_before(table: Table, cutoff: datetime) -> list[File]:
    return [file for file in table.files() if file.earliest and file.earliest < cutoff]


def _keep_only(table: Table, file: File, condition: pl.Expr) -> bool:
    return table.replace([file], table.scan([file]).filter(condition).collect())


def vacuum(archive: Archive) -> None:
    with archive.errors():
        # Store a current summary first: updating an older one may need the files deleted here.
        archive.summariser.current(Layout(), any_layout=True, store=True)
    for table in archive.tables:
        with archive.errors(), suppress(CommitFailedError):
            table.vacuum()
