"""Gathering rows into few, large commits, and holding on to them until they are written."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, TypeAlias, get_args

import polars as pl
from prometheus_client import Counter, Histogram

from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.errors import Unavailable

log = logging.getLogger(__name__)
TableName: TypeAlias = Literal["decisions", "labels"]
FLUSH_ROWS = 250_000
FLUSH_BYTES = 48 * 2**20
FLUSH_FRAMES = 2000  # slow traffic makes many small frames, and each has its overhead
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.25, 4.0

ARCHIVED = Counter("fraudgate_archived", "Rows written to the archive", ["table"])
FAILURES = Counter("fraudgate_archive_write_failures", "Writes that had to be tried again")
WRITE_SECONDS = Histogram("fraudgate_archive_write_seconds", "The time that one write takes")


class Batch:
    def __init__(self) -> None:
        self.id = uuid.uuid4()
        self.frames: dict[TableName, list[pl.DataFrame]] = {}
        self.rows = self.bytes = 0
        self.started, self.due, self.taken = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.written = asyncio.Event()

    @property
    def is_full(self) -> bool:
        frames = sum(map(len, self.frames.values()))
        return self.rows >= FLUSH_ROWS or self.bytes >= FLUSH_BYTES or frames >= FLUSH_FRAMES


class Writer:
    """One batch fills while the one before it is written, and `add` waits when both are full."""

    def __init__(self, archive: Archive, on_written: Callable[[], None]) -> None:
        self._archive = archive
        self._on_written = on_written
        self._batch = Batch()
        self._attempted_at: float | None = None  # set while a write is under way
        self.problem: str | None = None
        for table in get_args(TableName):
            ARCHIVED.labels(table)

    async def add(self, table: TableName, rows: pl.DataFrame) -> asyncio.Event:
        """Wait for room, and return an event that is set once the rows are durable."""
        if self._batch.is_full:
            await self._batch.taken.wait()
        batch = self._batch
        batch.frames.setdefault(table, []).append(rows)
        batch.rows += rows.height
        batch.bytes += int(rows.estimated_size())
        batch.started.set()
        if batch.is_full:
            batch.due.set()
        return batch.written

    def flush(self) -> None:
        if self._batch.rows:
            self._batch.due.set()

    def held_until(self) -> float:
        """Rows wait on purpose for a flush or a retry. Only a write that hangs is a stall."""
        return self._attempted_at or time.monotonic()

    async def open(self, check: Callable[[], None]) -> None:
        """Wait until `check` accepts the archive, and then create what it lacks."""
        await self._until_done(check)
        await self._until_done(self._archive.create)

    async def run(self) -> None:
        while True:
            batch = self._batch
            await batch.started.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(batch.due.wait(), self._archive.settings.flush_seconds)
            self._batch = Batch()
            batch.taken.set()
            while batch.frames:
                await self._until_done(partial(self._write, batch.id, *batch.frames.popitem()))
            batch.written.set()
            self._on_written()

    def _write(self, batch: uuid.UUID, table: TableName, frames: list[pl.DataFrame]) -> None:
        add = self._archive.add_decisions if table == "decisions" else self._archive.add_labels
        rows = pl.concat(frames)
        with WRITE_SECONDS.time():
            add(rows, batch)
        ARCHIVED.labels(table).inc(rows.height)

    def _attempt(self, write: Callable[[], None]) -> None:
        self._attempted_at = time.monotonic()
        try:
            write()
        finally:
            self._attempted_at = None

    async def _until_done(self, write: Callable[[], None]) -> None:
        pause = FIRST_RETRY_SECONDS
        while True:
            try:
                await asyncio.to_thread(self._attempt, write)
            except Unavailable as error:
                FAILURES.inc()
                if self.problem is None:
                    log.error("cannot write; trying again", extra={"cause": str(error)})
                self.problem = str(error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, LAST_RETRY_SECONDS)
            else:
                if self.problem:
                    log.info("the archive can be written again")
                self.problem = None
                return
