"""One Delta table. Polars reads and writes its files, and deltalake keeps its log."""

import io
import json
import threading
import time
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl
from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from fraudgate.errors import FraudgateError
from fraudgate_stream.archive.storage import Storage

FORMAT = 2  # format 1 lacks some columns, which read as null
READABLE_FORMATS = ("1", "2")
FORMAT_PROPERTY = "fraudgate.format"
PROPERTIES = {
    FORMAT_PROPERTY: str(FORMAT),
    # Collectors commit every few seconds, so Delta's weeks of history would slow every reader.
    "delta.checkpointInterval": "20",
    "delta.logRetentionDuration": "interval 6 hours",
    "delta.deletedFileRetentionDuration": "interval 6 hours",
}
COMMIT_ATTEMPTS = 100
CONFLICT_RETRIES = 10
PUT_IT_BACK = "put it back, or begin anew with `fraudgate collect --new-archive`"
OLDER_COPY = (
    "put the newest back, or stop the collectors and reset their group's offsets to before the "
    "copy was made"
)
ROW_GROUP_ROWS = 8192  # small, so that reading one range of keys reads little else


class File(NamedTuple):
    path: str
    rows: int
    size: int
    earliest: datetime | None  # of its rows' times


class Table:
    """Each file is sorted by the first column, so that a reader can skip most of it."""

    def __init__(
        self,
        storage: Storage,
        name: str,
        schema: pl.Schema,
        time_column: str,
        may_go_back: bool = False,
    ) -> None:
        """Unless it `may_go_back`, a table that an older copy has replaced is not written to."""
        self._storage = storage
        self.name = name
        self._schema = schema
        self._time_column = time_column
        self._may_go_back = may_go_back
        self._id: str | None = None  # Delta's, once the table has been opened for writing
        self.version = 0  # the newest that this process has written, or found at its start
        self._noting_version = threading.Lock()

    def require(self, version: int) -> None:
        if (log := self._open()) is None:
            raise OSError(f"it is missing, though collectors have written to it; {PUT_IT_BACK}")
        self._require_version(log, version)

    def _require_version(self, log: DeltaTable, version: int) -> None:
        if log.version() < version:
            raise OSError(
                f"the {self.name} table is an older copy, at version {log.version():,}, though "
                f"collectors have written version {version:,}; {OLDER_COPY}"
            )

    def files(self) -> list[File]:
        """The files that now make up the table. They stay readable for hours."""
        log = self._open()
        if log is None:
            return []
        actions = pl.DataFrame(log.get_add_actions(flatten=True))
        columns = ("path", "num_records", "size_bytes", f"min.{self._time_column}")
        return [File(unquote(path), *rest) for path, *rest in actions.select(columns).rows()]

    def scan(self, files: Iterable[File]) -> pl.LazyFrame:
        uris = [self._storage.uri(f"{self.name}/{file.path}") for file in files]
        if not uris:
            return pl.LazyFrame(schema=self._schema)
        return pl.scan_parquet(
            uris,
            schema=self._schema,
            missing_columns="insert",
            glob=False,
            hive_partitioning=False,
            storage_options=self._storage.polars_options,
            credential_provider=None,
        )

    def create(self) -> DeltaTable:
        """Open the table for writing. It is created or upgraded if need be."""
        known = self.version  # before the table is read, since another thread may write
        log = self._open()
        if log is None and self._id:
            # Rows written where a volume should be would vanish when it is mounted again.
            raise OSError(f"the {self.name} table has gone; {PUT_IT_BACK}")
        log = log or self._create()
        if (found := str(log.metadata().id)) != self._id:
            self._id, self.version = found, log.version()
        elif not self._may_go_back:
            self._require_version(log, known)
        self._upgrade(log)
        return log

    def _upgrade(self, log: DeltaTable) -> None:
        """Add the columns that a table lacks. Only its log changes, and no row is rewritten."""
        present = {field.name for field in log.schema().fields}
        missing = [f for f in Schema.from_arrow(self._schema).fields if f.name not in present]
        if missing:
            # The format goes first, so that an older fraudgate refuses the table by name.
            log.alter.set_table_properties(
                {FORMAT_PROPERTY: str(FORMAT)}, raise_if_not_exists=False
            )
            self._make_durable(log.version())
            log.alter.add_columns(missing)
            self._make_durable(log.version())

    def _create(self) -> DeltaTable:
        try:
            log = DeltaTable.create(
                self._storage.uri(self.name),
                Schema.from_arrow(self._schema),
                mode="ignore",
                configuration=PROPERTIES,
                storage_options=self._storage.delta_options,
                raise_if_key_not_exists=False,
                # Trying again after losing a race would create the table a second time.
                commit_properties=CommitProperties(max_commit_retries=0),
            )
        except DeltaError:
            if made_by_another := self._open():
                return made_by_another
            raise
        self._make_durable(0)
        return log

    def append(self, rows: pl.DataFrame, batch: uuid.UUID | None = None) -> None:
        """Add rows durably. A retry with the same `batch` reuses the file, and leaves no orphan."""
        log = self.create()
        added = self._write(rows, batch or uuid.uuid4(), data_change=True)
        # Delta calls it a conflict when retention commits first, though an append reads nothing.
        for _ in range(CONFLICT_RETRIES):
            with suppress(CommitFailedError):
                return self._commit(log, [added])
            log = self.create()
        return self._commit(log, [added])

    def replace(self, files: Collection[File], rows: pl.DataFrame) -> bool:
        """Swap files for one that holds `rows`, unless another process has replaced any of them.

        If two try at the same moment, Delta refuses the second with `CommitFailedError`.
        """
        log = self.create()
        if not set(files) <= set(self.files()):
            return False
        data_change = rows.height != sum(file.rows for file in files)
        added = [self._write(rows, uuid.uuid4(), data_change)] if rows.height else []
        removed = [RemoveAction(file.path, data_change, _now_ms()) for file in files]
        self._commit(log, [*added, *removed])
        return True

    def vacuum(self) -> None:
        """Delete files that were replaced, or never committed, more than a few hours ago."""
        if log := self._open():
            log.vacuum(dry_run=False, full=True)

    def _open(self) -> DeltaTable | None:
        uri = self._storage.uri(self.name)
        try:
            log = DeltaTable(uri, storage_options=self._storage.delta_options)
        except DeltaError as error:
            # deltalake takes a folder that it may not read for an absent one, and is vague on S3.
            self._storage.check_access(f"{self.name}/_delta_log")
            if isinstance(error, TableNotFoundError):
                return None
            raise
        found = log.metadata().configuration.get(FORMAT_PROPERTY)
        if found is None:
            raise FraudgateError(f"{uri} is not a fraudgate table; choose another [archive] path")
        if found not in READABLE_FORMATS:
            raise FraudgateError(
                f"{uri} has archive format {found}, but this fraudgate reads format {FORMAT}; "
                "upgrade fraudgate"
            )
        if log.protocol().min_reader_version > 1:
            raise FraudgateError(
                f"{uri} uses a Delta feature that fraudgate cannot read, such as deletion "
                "vectors; drop that feature from the table"
            )
        return log

    def _write(self, rows: pl.DataFrame, batch: uuid.UUID, data_change: bool) -> AddAction:
        content = io.BytesIO()
        rows.match_to_schema(self._schema).sort(pl.first()).write_parquet(
            content, compression_level=1, row_group_size=ROW_GROUP_ROWS
        )
        path = f"{batch}.parquet"
        self._storage.put(f"{self.name}/{path}", content.getvalue())
        return AddAction(path, content.tell(), {}, _now_ms(), data_change, self._statistics(rows))

    def _statistics(self, rows: pl.DataFrame) -> str:
        times = rows[self._time_column]
        statistics: dict[str, object] = {"numRecords": rows.height}
        for name, bound in (("minValues", times.min()), ("maxValues", times.max())):
            if isinstance(bound, datetime):
                statistics[name] = {self._time_column: bound.isoformat()}
        return json.dumps(statistics)

    def _commit(self, log: DeltaTable, actions: list[AddAction | RemoveAction]) -> None:
        before = log.version()
        attempts = CommitProperties(max_commit_retries=COMMIT_ATTEMPTS)
        log.create_write_transaction(actions, "append", log.schema(), commit_properties=attempts)
        log.update_incremental()
        for version in range(before + 1, log.version() + 1):
            self._make_durable(version)
        with self._noting_version:
            self.version = max(self.version, log.version())

    def _make_durable(self, version: int) -> None:
        self._storage.make_durable(f"{self.name}/_delta_log/{version:020}.json")


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
