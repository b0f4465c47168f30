"""What one collector does for the profiles: it packs their log, and tells them of frauds.

Each pass starts from what Kafka and the archive hold, so one that fails or runs twice does no harm.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

import polars as pl
from aiokafka import AIOKafkaConsumer

from fraudgate.errors import FraudgateError
from fraudgate.policy.profiles import LONGEST_WINDOW, seconds_in
from fraudgate.profiles.rows import ProfileRows, payment_numbers
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.profile_rows import as_table_rows, frauds_to_publish, stacked
from fraudgate_stream.archive.table import File
from fraudgate_stream.kafka.profile_topic import (
    FRAUDS,
    LOG,
    MOST_ROWS,
    PACKS,
    READER_OPTIONS,
    LastRow,
    ProfileTopic,
    decode,
    placed_rows,
    send_rows,
)
from fraudgate_stream.kafka.reading import run_blocking, with_reader
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
BYTES_A_PASS = 32 * 2**20
REST_PER_SECOND_OF_WORK = 10  # of the join, which grows with the archive; waiting is no work
STALLS_A_PASS = 10  # a pass reads the whole archive, so it gets this many times `stall_seconds`
_EARLIER_LOG = pl.lit(2**62, pl.Int64)
_FRAUD_AGE = timedelta(days=1, seconds=seconds_in(LONGEST_WINDOW))  # past which none counts


class ProfileUpkeep:
    def __init__(self, settings: Settings, archive: Archive, is_in_charge: Callable[[], bool]):
        self._settings, self._archive = settings, archive
        self._is_in_charge = is_in_charge
        self._published, self._frauds_read = stacked([]), 0
        self._joined: tuple[object, ...] = ()  # what the last join was made from
        self.warning: str | None = None
        self._busy_since, self._join_seconds = math.inf, 0.0

    @property
    def is_stalled(self) -> bool:
        limit = STALLS_A_PASS * self._settings.telemetry.stall_seconds
        return time.monotonic() - self._busy_since > limit

    def start(self) -> None:
        threading.Thread(target=self._run, name="profiles", daemon=True).start()

    def _run(self) -> None:
        while True:
            self._busy_since, self._join_seconds, is_behind = time.monotonic(), 0, False
            try:
                is_behind = self._is_in_charge() and self.run_once()
                self.warning = None
            except Exception as error:  # a failure here must not stop the collector
                cause = error if isinstance(error, FraudgateError) else type(error).__name__
                if self.warning is None:
                    log.exception("profile upkeep failed", extra={"cause": str(cause)})
                self.warning = f"reported frauds are not reaching the profiles: {cause}"
            self._busy_since = math.inf
            rest = REST_PER_SECOND_OF_WORK * self._join_seconds
            time.sleep(0 if is_behind else max(self._settings.archive.flush_seconds, rest))

    def run_once(self) -> bool:
        """Returns whether more of the log is waiting."""
        last = LastRow(*self._archive.last_profile_row())
        if (found := self._read(last)) is None:
            self._begin_anew()
            return True
        (packed, parts, is_behind), archived = found, last.next_offset
        rows = stacked(as_table_rows(*each) for items in parts for each in placed_rows(items))
        if len(rows := rows.filter(pl.col("place") >= archived * MOST_ROWS)):
            self._archive.add_profile_rows(rows)
        self._send(PACKS, list(_packs(parts, packed)))
        if not is_behind:
            self._publish_frauds()
        return is_behind

    def _read(self, last: LastRow) -> tuple[int, list[Items], bool] | None:
        """How far the log is packed, what is left to pack or archive, and whether that is cut.

        None if the archive's rows came from another log.
        """

        async def read(reader: AIOKafkaConsumer) -> tuple[int, list[Items], bool] | None:
            topic = await ProfileTopic.open(reader, self._settings.topics.profiles)
            if not await topic.continues(last):
                return None
            if self._frauds_read > topic.ends[FRAUDS]:
                self._published, self._frauds_read = stacked([]), 0
            async for items in topic.read(FRAUDS, self._frauds_read):
                self._note_published(items)
            # A fraud that Kafka has deleted is published again, if it still counts.
            is_kept = pl.col("place") >= topic.starts[FRAUDS] * MOST_ROWS
            self._published = self._published.filter(is_kept)
            packed, parts, size = await topic.packed_until(), [], 0
            async for items in topic.read(LOG, min(packed, last.next_offset)):
                parts.append(items)
                if (size := size + len(items.values.data)) >= BYTES_A_PASS:
                    return packed, parts, True
            return packed, parts, False

        return with_reader(self._settings.kafka, read, **READER_OPTIONS)

    def _begin_anew(self) -> None:
        """Put the archive's rows before any of the new log, whose offsets they would hide."""
        log.warning("the profiles topic was made anew or lost its end")
        self._published, self._frauds_read, self._joined = stacked([]), 0, ()
        table, place = self._archive.profile_rows, pl.col("place")
        with self._archive.errors():
            lasts = {
                file: table.scan([file]).select(place.max()).collect().item()
                for file in table.files()
            }
            # The newest goes last, so that a pass which stops halfway is taken up again.
            for file in sorted((f for f in lasts if lasts[f] >= 0), key=lasts.__getitem__):
                moved = place - (place >= 0) * _EARLIER_LOG
                self._busy_since = time.monotonic()
                if not table.replace([file], table.scan([file]).with_columns(moved).collect()):
                    return

    def _note_published(self, items: Items) -> None:
        rows = stacked([self._published, *(as_table_rows(*each) for each in placed_rows(items))])
        self._published = rows.unique(["number", "time", "field"], keep="last")
        self._frauds_read = int(items.offsets[-1]) + 1

    def _publish_frauds(self) -> None:
        archive = self._archive
        with archive.errors():
            label_files, row_files = archive.labels.files(), archive.profile_rows.files()
            sources = set(label_files), set(row_files), self._frauds_read, len(self._published)
            if sources == self._joined:
                return
            started = time.monotonic()
            frauds = self._changed_frauds(label_files, row_files)
            self._join_seconds = time.monotonic() - started
        self._send(FRAUDS, [(frauds, b"")] if frauds else [])
        self._joined = sources

    def _changed_frauds(self, label_files: list[File], row_files: list[File]) -> ProfileRows | None:
        labels = self._archive.labels.scan(label_files)
        rows = self._archive.profile_rows.scan(row_files)
        keys = pl.concat(
            [labels.filter("is_fraud").select("key").collect(), self._published[["key"]]]
        )
        is_wanted = pl.col("key").is_in(keys["key"].unique().implode())
        found = labels.filter(is_wanted).collect()
        found = found.with_columns(number=payment_numbers(found["id"].to_list()))
        newest = pl.min_horizontal(pl.max("time"), datetime.now(UTC))
        payments = rows.filter(is_wanted).collect().filter(pl.col("time") > newest - _FRAUD_AGE)
        return frauds_to_publish(payments, found, self._published)

    def _send(self, partition: int, records: list[tuple[ProfileRows, bytes]]) -> None:
        topic = self._settings.topics.profiles

        async def send() -> None:
            async with open_sender(self._settings.kafka, [topic]) as sender:
                for rows, key in records:
                    await send_rows(sender, topic, partition, rows, key)
                await sender.confirmation()

        if records:
            run_blocking(send())


def _packs(parts: list[Items], packed: int) -> Iterator[tuple[ProfileRows, bytes]]:
    """Only a pack's last row moves the offset on, since a write may stop before that."""
    for items in parts:
        before, packed = packed, max(packed, int(items.offsets[-1]) + 1)
        new = items.values.pick(slice(items.offsets.searchsorted(before), None))
        if groups := list(decode(new)):
            for rows in (*groups[:-1], groups[-1].pick(slice(-1))):
                yield rows, before.to_bytes(8)
            yield groups[-1].pick(slice(-1, None)), packed.to_bytes(8)
