"""The batches that were answered but that Kafka has not confirmed, in SQLite files.

A process locks one file of the folder for as long as it lives. The system lifts the lock when it
dies, so a file that can be locked is one that nobody else will drain.
"""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import msgspec

from fraudgate.errors import FraudgateError
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.served_topic import Answer

FORMAT = 1
_SETTINGS = ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON")


class Unrecorded(msgspec.Struct, gc=False):
    """All that Kafka must get for one batch."""

    answers: list[Answer]
    blocked: list[int]  # positions among the answers
    reviewed: list[int]
    profile_rows: list[bytes]  # as their topic holds them


_decode = msgspec.msgpack.Decoder(Unrecorded).decode


class BufferFile:
    """Every method blocks, and one thread at a time may call them."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path, self._database = path, database
        totals = "SELECT total(answers), total(length(batch)), max(number) FROM batches"
        answers, size, last = database.execute(totals).fetchone()
        self.answers, self.bytes = int(answers), int(size)
        self.numbers = count((last or 0) + 1)

    @classmethod
    def lock(cls, path: Path) -> "BufferFile | None":
        """None if another process has it."""
        with _errors(path):
            if not path.exists():
                path.touch(mode=0o600)  # it holds whole events
            database = sqlite3.connect(path, timeout=0, check_same_thread=False)
            try:
                _prepare(database, path)
                return cls(path, database)
            except BaseException as error:
                database.close()
                if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                    return None
                raise

    @classmethod
    def first_free(cls, folder: Path) -> "BufferFile":
        with _errors(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return next(filter(None, (cls.lock(folder / f"buffer-{n}.sqlite") for n in count())))

    def others(self) -> list[Path]:
        return sorted(set(self.path.parent.glob("buffer-*.sqlite")) - {self.path})

    def append(self, number: int, batch: Unrecorded) -> None:
        """Returns once the disk has it."""
        row = number, len(batch.answers), (encoded := msgspec.msgpack.encode(batch))
        with _errors(self.path), self._database:
            self._database.execute("INSERT INTO batches VALUES (?, ?, ?)", row)
        self.answers += len(batch.answers)
        self.bytes += len(encoded)

    def read(self, after: int, most_bytes: int) -> dict[int, Unrecorded]:
        """The next batches, oldest first, by number."""
        query, batches = "SELECT number, batch FROM batches WHERE number > ? ORDER BY number", {}
        with _errors(self.path):
            for number, encoded in (rows := self._database.execute(query, [after])):
                batches[number] = _decode(encoded)
                if (most_bytes := most_bytes - len(encoded)) <= 0:
                    break
            rows.close()
        return batches

    def remove(self, numbers: Collection[int]) -> None:
        which, span = "FROM batches WHERE number BETWEEN ? AND ?", (min(numbers), max(numbers))
        with _errors(self.path):
            with self._database:
                totals = f"SELECT total(answers), total(length(batch)) {which}"
                answers, size = self._database.execute(totals, span).fetchone()
                self._database.execute(f"DELETE {which}", span)
            self.answers -= int(answers)
            self.bytes -= int(size)
            if not self.bytes:  # leave no event in the log
                self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._database.close()


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    database.executescript("BEGIN EXCLUSIVE; COMMIT")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise FraudgateError(f"the buffer {path} is from a newer fraudgate; drain it with that one")
    for setting in _SETTINGS:
        database.execute(f"PRAGMA {setting}")
    if not version:
        database.executescript(
            "BEGIN; CREATE TABLE batches (number INTEGER PRIMARY KEY, answers INTEGER, batch BLOB);"
            f"PRAGMA user_version = {FORMAT}; COMMIT"
        )


@contextmanager
def _errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
        raise BufferFailure(f"cannot use the buffer {path}: {error}") from None


class BufferFailure(Unavailable):
    """The disk is full or failing, or the file is damaged."""
