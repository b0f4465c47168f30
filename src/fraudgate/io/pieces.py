"""Columns that are held in pieces, so that memory does not grow with the length of a file."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import IO, Any, TypeAlias

import polars as pl

from fraudgate.errors import FraudgateError

PIECE_BYTES = 8 * 2**20  # of a file's text
FEW_ROWS = 5000  # below this, a piece costs more to handle than its rows do
IN_MEMORY_BYTES = 64 * 2**20
Load: TypeAlias = Callable[[], pl.Series]
Step: TypeAlias = Callable[..., pl.Series]  # from a piece of each of some columns


def rows_in_a_piece(columns: int) -> int:
    return max(1, PIECE_BYTES // (8 * max(columns, 1)))


class Spool:
    """Keeps pieces in memory while they are few, and the rest in a temporary file with no name."""

    def __init__(self) -> None:
        self._room, self._end = IN_MEMORY_BYTES, 0

    def keep(self, piece: pl.Series) -> Load:
        self._room -= int(piece.estimated_size()) + 16 * len(piece)
        if self._room >= 0:
            return piece.clone
        packing: Any = "uncompressed" if piece.to_physical().dtype.is_numeric() else "lz4"
        data = (
            piece.alias("cell").to_frame().write_ipc_stream(None, compression=packing).getbuffer()
        )
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise FraudgateError(
                f"cannot keep rows in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a folder with more room"
            ) from None
        start, self._end = self._end, self._end + len(data)
        return partial(self._load, start, len(data))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115, since it lives as long as the spool
        weakref.finalize(self, file.close)
        return file

    def _load(self, start: int, length: int) -> pl.Series:
        return pl.read_ipc_stream(os.pread(self._file.fileno(), length, start)).to_series()


@dataclass(frozen=True, eq=False)
class Column:
    """One or more pieces of the same type. Each pass loads them anew, one at a time."""

    loads: Sequence[Load]
    sizes: Sequence[int]
    spool: Spool
    name: str = "cell"

    @classmethod
    def of(cls, series: pl.Series) -> "Column":
        return cls([series.clone], [len(series)], Spool(), series.name)

    @classmethod
    def deferred(
        cls, read: Callable[[], Iterable[pl.Series]], sizes: Sequence[int], dtype: Any, spool: Spool
    ) -> "Column":
        """The pieces are read and kept when the first of them is needed."""
        kept = cache(lambda: list(map(spool.keep, read())))
        column = cls(
            [partial(lambda at: kept()[at](), at) for at in range(len(sizes))], sizes, spool
        )
        return column.known_as(dtype)

    def known_as(self, dtype: Any) -> "Column":
        """Saves loading a piece to learn the type."""
        vars(self)["dtype"] = dtype
        return self

    def __len__(self) -> int:
        return sum(self.sizes)

    def __iter__(self) -> Iterator[pl.Series]:
        return (load().alias("cell") for load in self.loads)  # polars reads some names as patterns

    def __getitem__(self, row: int) -> Any:
        for load, size in zip(self.loads, self.sizes, strict=True):
            if row < size:
                return load()[row]
            row -= size
        raise IndexError(row)

    @cached_property
    def dtype(self) -> pl.DataType:
        return self.loads[0]().dtype

    def named(self, name: str) -> "Column":
        return replace(self, name=name)

    def joined(self) -> pl.Series:
        """The whole column in memory."""
        return pl.concat(self, rechunk=True).alias(self.name)

    def to_list(self) -> list[Any]:
        return self.joined().to_list()

    def in_one_piece(self) -> "Column":
        whole = cache(self.joined)
        return replace(self, loads=[lambda: whole().clone()], sizes=[len(self)])

    def regrouped(self, rows: int) -> "Column":
        """With small pieces joined, up to so many rows. That is done once, when they are needed."""
        groups, sizes = list[list[Load]](), list[int]()
        for load, size in zip(self.loads, self.sizes, strict=True):
            if not sizes or sizes[-1] + size > rows:
                groups.append([])
                sizes.append(0)
            groups[-1].append(load)
            sizes[-1] += size

        def joined(loads: list[Load]) -> Load:
            kept = cache(lambda: self.spool.keep(pl.concat([x() for x in loads], rechunk=True)))
            return loads[0] if len(loads) == 1 else lambda: kept()()

        return replace(self, loads=list(map(joined, groups)), sizes=sizes)

    def map(self, step: Step, *others: "Column") -> "Column":
        """The step is taken in each pass, until the result is `stored`. It must keep every row."""

        def load(*loads: Load) -> pl.Series:
            return step(*(each().alias("cell") for each in loads))

        together = zip(self.loads, *(other.loads for other in others), strict=True)
        return replace(self, loads=[partial(load, *loads) for loads in together])

    def stored(self, pieces: Iterable[pl.Series] | None = None) -> "Column":
        """With its own pieces kept, or else the given ones in their place."""
        return replace(self, loads=list(map(self.spool.keep, self if pieces is None else pieces)))

    def filled(self, value: Any, dtype: Any) -> "Column":
        """As long as this column, with one value throughout."""

        def piece(size: int) -> pl.Series:
            return pl.repeat(value, size, dtype=dtype, eager=True)

        return replace(self, loads=[partial(piece, size) for size in self.sizes])

    def holding(self, values: pl.Series) -> "Column":
        """These values, cut into pieces as this column is."""
        spans = zip(accumulate(self.sizes, initial=0), self.sizes, strict=False)
        return replace(self, loads=[values.slice(*span).clone for span in spans])

    def positions(self) -> "Column":
        """Counts the rows from 1."""

        def piece(end: int, size: int) -> pl.Series:
            return pl.int_range(end - size + 1, end + 1, eager=True)

        spans = zip(accumulate(self.sizes), self.sizes, strict=True)
        return replace(self, loads=[partial(piece, *span) for span in spans])

    def filter(self, keep: pl.Series) -> "Column":
        masks = self.holding(keep)
        loads = self.map(pl.Series.filter, masks).loads
        sizes = [int(mask.sum()) for mask in masks]
        left = [at for at, size in enumerate(sizes) if size] or [0]
        return replace(self, loads=[loads[at] for at in left], sizes=[sizes[at] for at in left])

    def marks(self, test: Step, *others: "Column") -> pl.Series:
        """Where the test holds. At one bit a row, this is small enough to be joined."""
        return self.map(test, *others).joined().fill_null(False)

    def any(self, test: Step, *others: "Column") -> bool:
        return any(piece.any() for piece in self.map(test, *others))

    def all(self, test: Step, *others: "Column") -> bool:
        """A null passes."""
        return all(piece.all() for piece in self.map(test, *others))

    def first(self, count: int) -> pl.Series:
        """The first so many values that are not null."""
        found = pl.Series(dtype=self.dtype)
        for piece in self:
            if len(found.append(piece.drop_nulls().head(count - len(found)))) == count:
                break
        return found

    def unique(self) -> pl.Series:
        found = pl.Series(dtype=self.dtype)
        for piece in self:
            found = found.append(piece.unique()).unique()
        return found


@dataclass(frozen=True, eq=False)
class Rows:
    """Columns that are cut into pieces at the same rows."""

    columns: dict[str, Column]

    @classmethod
    def of(cls, frames: pl.DataFrame | Iterable[pl.DataFrame]) -> "Rows":
        """From one frame, or from pieces with the same columns."""
        if isinstance(frames, pl.DataFrame):
            return cls({each.name: Column.of(each) for each in frames})
        return cls.kept(frames, Spool())

    @classmethod
    def kept(cls, frames: Iterable[pl.DataFrame], spool: Spool) -> "Rows":
        loads, sizes = dict[str, list[Load]](), list[int]()
        for frame in frames:
            sizes.append(frame.height)
            schema = frame.schema
            for piece in frame:
                loads.setdefault(piece.name, []).append(spool.keep(piece))
        columns = {name: Column(own, sizes, spool, name) for name, own in loads.items()}
        return cls({name: column.known_as(schema[name]) for name, column in columns.items()})

    @classmethod
    def stacked(cls, parts: Sequence["Rows"]) -> "Rows":
        """One part after another. A column takes a type that fits all, and is null where absent."""
        shapes = dict.fromkeys(tuple((k, v.dtype) for k, v in x.columns.items()) for x in parts)
        schema = pl.concat([pl.Schema(x).to_frame() for x in shapes], how="diagonal_relaxed").schema
        if not (parts := [part for part in parts if len(part)]):
            return cls({})
        firsts = [next(iter(part.columns.values())) for part in parts]
        sizes, columns = [size for first in firsts for size in first.sizes], {}
        for name, dtype in schema.items():
            loads: list[Load] = []
            for part, first in zip(parts, firsts, strict=True):
                own = part.columns[name] if name in part.columns else first.filled(None, dtype)
                cast = partial(pl.Series.cast, dtype=dtype)
                loads += (own if own.dtype == dtype else own.map(cast)).loads
            column = Column(loads, sizes, firsts[0].spool, name)
            columns[name] = column.regrouped(min(rows_in_a_piece(len(schema)), FEW_ROWS))
        return cls(columns)

    def __len__(self) -> int:
        return next(map(len, self.columns.values()), 0)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for pieces in zip(*self.columns.values(), strict=True):
            yield pl.DataFrame(list(map(pl.Series.alias, pieces, self.columns)))

    def slices(self, length: int) -> Iterator[pl.DataFrame]:
        """So many rows at a time, wherever the pieces end."""
        waiting, rows = [], 0
        for frame in self:
            waiting.append(frame)
            if (rows := rows + frame.height) >= length:
                ready, rows = pl.concat(waiting), rows % length
                yield from ready.head(ready.height - rows).iter_slices(length)
                waiting = [ready.tail(rows)]
        if rows:
            yield pl.concat(waiting)

    def joined(self) -> pl.DataFrame:
        return pl.DataFrame([column.joined().alias(name) for name, column in self.columns.items()])
