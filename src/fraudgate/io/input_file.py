"""The one reader behind every command that takes a file."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import polars as pl

from fraudgate.errors import BadRows, FraudgateError
from fraudgate.io import cells
from fraudgate.io.formats import Contents, read_contents
from fraudgate.io.frames import flattened, frame_schema
from fraudgate.io.pieces import Column, Rows
from fraudgate.io.table import NO_VALUE, Table
from fraudgate.records import values
from fraudgate.records.batch import (
    KEY,
    NUMBER,
    TIME_PART,
    TIME_TEXT,
    Batch,
    FieldSpec,
    Rejection,
    Schema,
)
from fraudgate.records.decisions import Label
from fraudgate.records.fields import Fields
from fraudgate.records.values import NO_TIME, REAL_WORDS, text_rule

BATCH_ROWS = 50_000


def read_file(path: str | Path, fields: Fields | None = None) -> "InputFile":
    """Read CSV, JSON, Parquet or a workbook; packed or not; or a folder of parts."""
    fields = fields or Fields()
    return InputFile(Path(path), read_contents(Path(path), fields.roles), fields)


def frame_as_file(frame: pl.DataFrame, fields: Fields) -> "InputFile":
    return InputFile(Path("the frame"), Contents.of(flattened(frame)), fields)


def parse_time(option: str, text: str, fields: Fields) -> datetime:
    """One time that a person typed, in any spelling that a file may use."""
    try:
        times = cells.as_times(Column.of(pl.Series([text])), fields.microseconds_per_time_unit)
    except cells.BadCell as error:
        raise FraudgateError(f"{option}: {text!r} {error.problem}") from None
    if not isinstance(time := times[0], datetime):
        raise FraudgateError(f"{option} needs a time, such as 2024-01-31T09:30:00Z")
    return time


class InputFile(Table):
    """A file's rows. Each accessor checks its whole column, and names the first cell that is wrong.

    It returns the column in pieces. Whoever needs it all in memory asks for it `joined()`.
    """

    def __init__(self, path: Path, contents: Contents, fields: Fields) -> None:
        super().__init__(path, contents, fields.roles)
        self.fields = fields
        self.time_name = self._add_joined_time()

    def _add_joined_time(self) -> str:
        """The name of the column with the whole time, which is made if it comes in parts."""
        parts = self.fields.time_fields
        if len(parts) == 1:
            date = self._find(re.sub("(?i)time", "date", parts[0]))
            if not (date and date != parts[0] and self._has_only_times_of_day(parts[0])):
                return parts[0]
            parts = (date, parts[0])
            self._role_of = {date: "time"} | self._role_of
        name = " + ".join(parts)
        self._add(name, cells.joined_times([self.texts(part) for part in parts]))
        self._role_of[name] = "time"
        return name

    def _has_only_times_of_day(self, name: str) -> bool:
        return self.has(name) and bool(self._read(name, _has_no_dates)[0])

    def numbered(self) -> "InputFile":
        """Where no id is named or found, the rows' positions from 1 stand in for it."""
        if self.has(self.fields.id) or self.fields.id != Fields().id:
            return self
        positions = self.row_numbers.positions()
        return self.with_column(self.fields.id, positions.map(lambda each: each.cast(pl.String)))

    def batches(self, schema: Schema) -> Iterator[Batch]:
        """The rows in order, as the engine takes them. A column that is absent must be optional."""
        for spec in schema.specs:
            if "." in spec.name and not spec.lenient:
                self.require_objects_above(self._find(spec.name) or "")
        try:
            names = schema.match(tuple(self.columns))
        except values.Ambiguous as error:
            raise FraudgateError(f"{self.path}: {error}") from None
        columns = map(self._column_for, schema.specs, names)
        frames = Rows({str(at): column for at, column in enumerate(columns)}).slices(BATCH_ROWS)
        for start, frame in zip(range(0, len(self), BATCH_ROWS), frames, strict=True):
            yield schema.batch(
                range(start, start + frame.height),
                [x.to_list() if x.dtype == pl.String else x.to_numpy() for x in frame],
            )

    def _column_for(self, spec: FieldSpec, found: str | None) -> Column:
        kind, name, rows = spec.kind, found or spec.name, self.row_numbers
        if spec.lenient and self.has(name):
            with suppress(FraudgateError):
                return self._column_for(spec._replace(lenient=False), name)
            dtype = pl.Float64 if kind.type == "number" else pl.String
            return self._read(name, cells.as_readable, spec.rule(), dtype)
        if kind.type == "time":
            if (times := self.optional_times()) is None:
                return rows.filled(NO_TIME, pl.Int64)
            return times.map(lambda each: each.dt.epoch("us").fill_null(NO_TIME))
        if (found is None and spec.optional) or kind is TIME_PART:
            return rows.filled(None, pl.Float64 if kind.type == "number" else pl.String)
        if kind.type == "number":
            return self.numbers(name, booleans=kind is NUMBER)
        if kind.type == "id":
            return self.ids()
        if kind is KEY:
            return self.keys(name, spec.known)
        if kind is TIME_TEXT and self.is_event_time(name):
            return cells.as_text(self.event_times(), spec.rule())
        return self._read(name, cells.as_text, spec.rule())

    def refuse_rejected(self, rejected: dict[int, Rejection]) -> None:
        """Raise for the first rejected row, and all that were rejected for the same reason."""
        if not rejected:
            return
        _, reason, spec = rejected[first := min(rejected)]
        alike = sorted(index for index, why in rejected.items() if why.reason == reason)
        is_alike = pl.repeat(False, len(self), eager=True).scatter(alike, True)
        if spec is None:
            numbers = self.row_numbers.filter(is_alike).joined()
            raise BadRows(f"{self.place(first)}: {reason}", numbers)
        is_gap = not spec.kind.beyond_bounds or self.numbers(spec.name)[first] is None
        self.refuse(spec.name, is_alike, NO_VALUE if is_gap else spec.kind.beyond_bounds)

    def ids(self) -> Column:
        ids = self._read(self.fields.id, cells.as_ids, required=True)
        # Data frames write a column of whole numbers this way once it has a gap.
        if self._separator and ids.all(cells.matching(r"^\d+\.0$")):
            return ids.map(lambda each: each.str.strip_suffix(".0"))
        return ids

    def keys(self, name: str, known: tuple[str, ...] = ()) -> Column:
        """Categories of which there are too many to read one by one."""
        self.require_objects_above(self._find(name) or "")
        return self._read(name, cells.as_keys, known)

    def labels(self, required: bool = False) -> Column:
        """True for fraud, and null where blank."""
        return self._read(self.fields.label, cells.as_flags, required=required)

    def all_fraud(self) -> "InputFile":
        """For a list of chargebacks, which has no label column."""
        if self.has(label := self.fields.label) and self.labels().any(pl.Series.not_):
            raise FraudgateError(
                f"{self.path} calls some rows good in column {label!r}; drop --fraud"
            )
        return self.with_column(label, self.row_numbers.filled("1", pl.String))

    def label_records(self) -> Rows:
        """The fields of a `Label` for each row. All but the id may be null."""
        labels = {"id": self.ids(), "is_fraud": self.labels()}
        if self.has(self.fields.label_time):
            labels["label_time"] = self.label_times()
        if self.has("source"):
            labels["source"] = self.texts("source")
        if self.has("final"):
            labels["final"] = self._read("final", cells.as_flags)
        blanks = {k: self.row_numbers.filled(None, v) for k, v in frame_schema(Label).items()}
        return Rows(blanks | labels)

    def times(self) -> Column:
        return self.datetimes(self.time_name, required=True)

    def optional_times(self) -> Column | None:
        """Null where blank, and None if the file does not say on which days its rows fell."""
        if not self.has(name := self.time_name) or self._has_only_times_of_day(name):
            return None
        times = self.datetimes(name)
        return None if times.all(pl.Series.is_null) else times

    def is_event_time(self, name: str) -> bool:
        """Whether this one column holds the whole time."""
        return self._find(name) == self.time_name and self.optional_times() is not None

    def event_times(self) -> Column:
        """The times as events carry them. A model may read them, so ISO text and numbers stay."""
        times, written = self.datetimes(self.time_name), self.typed(self.time_name)
        if written.dtype == pl.String:
            return written.map(_as_iso_where_it_is_not, times)
        if not written.dtype.is_numeric() or written.any(_spell_other_dates, times):
            return times
        return written

    def label_times(self) -> Column:
        """When each label became known; null where blank."""
        return self.datetimes(self.fields.label_time)

    def numbers(self, name: str, booleans: bool = True) -> Column:
        # Semicolons mark a file from a place where 1.234 may well be a thousand and more.
        if name == self.fields.amount and self._separator == ";":
            self._read(name, cells.without_doubtful_points)
        return self._read(name, cells.as_numbers, booleans, self._separator is not None)

    def texts(self, name: str, known: Collection[str] = ()) -> Column:
        """Categories. A word such as `NA` is a gap, unless it is `known`."""
        return self._read(name, cells.as_text, text_rule(known))

    def datetimes(self, name: str, required: bool = False) -> Column:
        unit = self.fields.microseconds_per_time_unit
        return self._read(name, cells.as_times, unit, required=required)

    def typed(self, name: str) -> Column:
        """A column in the type that the file gives it or, in CSV, that all its values have."""
        is_text = self._role_of.get(name) in ("segment", "currency", "model")
        if is_text or not self._separator or self.column(name).dtype != pl.String:
            return self._tidied(name).named(name)
        return self._read(name, cells.as_written)

    def features(self, exclude: Collection[str] = ()) -> Iterator[pl.Series]:
        """The whole columns that a model may learn from, each as Float64 or String.

        They are the amount, the currency, the segment fields, and any number, boolean or text that
        `[fields]` does not name.
        """
        for name in self.columns:
            role = self._role_of.get(name)
            if name in exclude or role not in (None, "amount", "currency", "segment"):
                continue
            column = self.numbers(name) if role == "amount" else self.typed(name)
            if role in ("segment", "currency") or column.dtype in (
                pl.String,
                pl.Categorical,
                pl.Enum,
            ):
                # Only CSV has no other way to write a gap.
                yield self.texts(name, () if self._separator and not role else REAL_WORDS).joined()
            elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
                yield cells.as_numbers(column).joined()


def _has_no_dates(column: Column) -> Column:
    return column.filled(cells.has_no_dates(column), pl.Boolean)


def _as_iso_where_it_is_not(written: pl.Series, times: pl.Series) -> pl.Series:
    is_iso = written.str.contains(values.ISO_TIME).fill_null(False)
    return written if is_iso.all() else written.zip_with(is_iso, cells.iso_text(times))


def _spell_other_dates(written: pl.Series, times: pl.Series) -> pl.Series:
    """Seconds that count from 0 may spell a date, which is how an event would be read."""
    doubtful = written.is_between(*values.COMPACT_DATES)
    pairs = zip(written.filter(doubtful), times.filter(doubtful), strict=True)
    return pl.Series([any(values.compact_date(x) not in (None, time) for x, time in pairs)])
