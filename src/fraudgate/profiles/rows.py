"""All that profiles need of a payment, as a row of integers that holds no raw key."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import google_crc32c
import numpy as np

from fraudgate.policy.profiles import DAY, Definitions
from fraudgate.records.batch import KEY, Batch, FieldSpec
from fraudgate.records.values import loosely
from fraudgate.types import Floats, Ints

PAYMENT, TIME, VALUE, HASHES = range(4)  # a row's columns; a hash for each field follows
NEVER = 2**32 - 1  # times are whole seconds since 1970, up to this
# Whole units add up to the same total in any order, which floats do not.
UNITS_PER_AMOUNT, LARGEST_AMOUNT = 10_000, 1e10
_BETWEEN_PARTS = "\x1f"


@dataclass(frozen=True, slots=True)
class ProfileRows:
    """A payment's `VALUE` is its amount. A fraud's is the time during which it is known as one."""

    fields: tuple[int, ...]  # a hash of the name of each hashed field
    table: Ints

    def __len__(self) -> int:
        return len(self.table)

    def hashes(self, field: int) -> Ints:
        """0 where there is no value, as in rows from before the field was configured."""
        if field not in self.fields:
            return np.zeros(len(self), np.int64)
        return self.table[:, HASHES + self.fields.index(field)].copy()

    def pick(self, which: slice | np.ndarray) -> "ProfileRows":
        return ProfileRows(self.fields, self.table[which])

    def as_frauds(self, since: Ints, until: Ints | int = NEVER) -> "ProfileRows":
        """The same payments, reported at `since`, and cleared again at `until`.

        No report comes before its payment. One that bears only that day's date counts from its end.
        """
        table, times = self.table.copy(), self.table[:, TIME]
        since = np.where(since == times // DAY * DAY, since + DAY, np.maximum(since, times + 1))
        table[:, VALUE] = since << 32 | until
        return ProfileRows(self.fields, table)


def in_seconds(microseconds: Ints) -> Ints:
    seconds: Ints = np.minimum(np.maximum(microseconds // 1_000_000, 0), NEVER - DAY)
    return seconds


def payment_numbers(ids: Sequence[str]) -> Ints:
    """Two different checksums of each id. The upper is the archive's `key`."""
    encoded = list(map(str.encode, ids))
    upper = np.fromiter(map(zlib.crc32, encoded), np.int64, len(ids))
    numbers: Ints = upper << 32 | np.fromiter(map(google_crc32c.value, encoded), np.int64, len(ids))
    return numbers


class KeyHasher:
    """Without the secret, trying every card number would not tell which hash is whose."""

    def __init__(self, definitions: Definitions, secret: bytes) -> None:
        self._keyed = hashlib.blake2s(key=hashlib.blake2s(secret).digest(), digest_size=8)
        groups = (
            names
            for profile in definitions.values()
            for names in (profile.key, *((name,) for name in profile.distinct))
        )
        self.names_of = {self.field(names): names for names in groups}
        self.specs = {
            f"key {name}": FieldSpec(name, KEY, nullable=True, optional=True)
            for names in self.names_of.values()
            for name in names
        }

    def field(self, names: Iterable[str]) -> int:
        """It changes with the secret, so that hashes under two secrets are never mixed."""
        return int(self.hashes([["field"], *([loosely(name)] for name in names)])[0])

    def hashes(self, parts: Sequence[Sequence[str | None]]) -> Ints:
        """From a column for each part of a key. 0 where any part is missing."""
        texts = parts[0]
        if len(parts) > 1:
            rows = zip(*parts, strict=True)
            texts = [_BETWEEN_PARTS.join(row) if all(row) else None for row in rows]
        digests, new = dict.fromkeys(texts, bytes(8)), self._keyed.copy
        for text in filter(None, digests):
            hashed = new()
            hashed.update(text.encode())
            digests[text] = hashed.digest()
        return np.frombuffer(b"".join(map(digests.__getitem__, texts)), "<i8")

    def rows(self, payments: Batch, hashes: Sequence[Ints] = ()) -> ProfileRows:
        """The batch is settled. It has the columns of `specs`, unless their `hashes` are given."""
        columns = payments.columns
        hashes = hashes or [
            self.hashes([columns[f"key {name}"] for name in names])
            for names in self.names_of.values()
        ]
        table = np.empty((len(payments), HASHES + len(self.names_of)), np.int64)
        table[:, PAYMENT] = payment_numbers(columns["id"])
        table[:, TIME] = in_seconds(columns["time"])
        table[:, VALUE] = _in_units(columns["amount"])
        for at, column in enumerate(hashes, HASHES):
            table[:, at] = column
        return ProfileRows(tuple(self.names_of), table)


def _in_units(amounts: Floats) -> Floats:
    units: Floats = np.rint(np.fmin(np.fmax(amounts, 0), LARGEST_AMOUNT) * UNITS_PER_AMOUNT)
    return units
