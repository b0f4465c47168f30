"""The one reader behind every command that takes a file."""

import difflib
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io import cells
from fraudgate.io.delimited import FORMULA
from fraudgate.io.formats import Contents, read_contents
from fraudgate.io.frames import as_iso, frame_schema
from fraudgate.records import values
from fraudgate.records.batch import (
    AMOUNT,
    NUMBER,
    SCORE,
    TIME_TEXT,
    Batch,
    FieldSpec,
    Rejection,
    Schema,
)
from fraudgate.records.decisions import Label
from fraudgate.records.fields import Fields
from fraudgate.records.values import NO_TIME, REAL_WORDS, text_rule

ROLES = ("id", "amount", "time", "segment", "score", "model", "label", "label_time")
BATCH_ROWS = 50_000
LISTED_COLUMNS = 12
SHOWN_CHARACTERS = 60
NULLS_IN_CSV = ["", "NULL", "null", "\\N"]  # how databases export a gap
NO_VALUE = "gives no value, and every row needs one"


def read_file(path: str | Path, fields: Fields | None = None) -> "InputFile":
    """Read CSV, JSON Lines (either may be gzipped) or Parquet."""
    fields = fields or Fields()
    names = [name for role in ROLES if (name := getattr(fields, role))]
    return InputFile(Path(path), read_contents(Path(path), names), fields)


def parse_time(option: str, text: str, fields: Fields) -> datetime:
    """One time that a person typed, in any spelling that a file may use."""
    try:
        times = cells.as_times(pl.Series([text]), fields.microseconds_per_time_unit)
    except cells.BadCell as error:
        raise FraudgateError(f"{option}: {text!r} {error.problem}") from None
    if not isinstance(time := times[0], datetime):
        raise FraudgateError(f"{option} needs a time, such as 2024-01-31T09:30:00Z")
    return time


class InputFile:
    """A file's rows. Each accessor checks its column, and names the first cell that is wrong.

    Nested fields are columns with dotted names. A column that `[fields]` names takes that name.
    """

    def __init__(self, path: Path, contents: Contents, fields: Fields) -> None:
        self.path = path
        self.fields = fields
        self._frame, self._row_numbers, self._separator = contents
        self._role_of: dict[str, str] = {}
        for role in ROLES:
            name = getattr(fields, role)
            if name and (found := self._find(name)):
                self._role_of[name] = role
                self._frame = self._frame.rename({found: name})

    def __len__(self) -> int:
        return self._frame.height

    @property
    def columns(self) -> list[str]:
        return self._frame.columns

    def has(self, name: str | None) -> bool:
        return name is not None and self._find(name) is not None

    def where(self, keep: pl.Series) -> "InputFile":
        """The rows for which `keep` is true, under their original row numbers."""
        kept = Contents(self._frame.filter(keep), self._row_numbers.filter(keep), self._separator)
        return InputFile(self.path, kept, self.fields)

    def batches(self, schema: Schema) -> Iterator[Batch]:
        """The rows as the engine takes them. A column that is absent must be optional."""
        try:
            names = schema.match(tuple(self.columns))
        except values.Ambiguous as error:
            raise FraudgateError(f"{self.path}: {error}") from None
        columns = list(map(self._column_for, schema.specs, names))
        for start in range(0, len(self), BATCH_ROWS):
            rows = range(start, min(start + BATCH_ROWS, len(self)))
            parts = (column.slice(start, BATCH_ROWS) for column in columns)
            yield schema.batch(
                rows, [x.to_list() if x.dtype == pl.String else x.to_numpy() for x in parts]
            )

    def _column_for(self, spec: FieldSpec, found: str | None) -> pl.Series:
        kind, name = spec.kind, found or spec.name
        is_absent = found is None and spec.optional
        if kind.type == "time":
            times = self.optional_times()
            gaps = pl.Series(np.full(len(self), NO_TIME))
            return gaps if times is None else times.dt.epoch("us").fill_null(NO_TIME)
        if is_absent:
            dtype = pl.Float64 if kind.type == "number" else pl.String
            return pl.repeat(None, len(self), dtype=dtype, eager=True)
        if kind.type == "number":
            return self.numbers(name, booleans=kind is NUMBER)
        if kind.type == "id":
            return self.ids()
        if kind is TIME_TEXT and self.optional_times() is not None:
            return cells.as_text(self.event_times(), spec.rule())
        return self._read(name, partial(cells.as_text, rule=spec.rule()))

    def check(self, spec: FieldSpec) -> None:
        for batch in self.batches(Schema({spec.name: spec})):
            self.refuse_rejected(batch.rejected)

    def refuse_rejected(self, rejected: dict[int, Rejection]) -> None:
        """Raise for the first of a batch's rejected rows."""
        for index, (_, reason, spec) in sorted(rejected.items(), key=lambda item: item[0]):
            if spec is None:
                raise FraudgateError(f"{self.place(index)}: {reason}")
            is_gap = spec.kind not in (AMOUNT, SCORE) or self.numbers(spec.name)[index] is None
            raise self._error_at(spec.name, index, NO_VALUE if is_gap else spec.kind.beyond_bounds)

    def ids(self) -> pl.Series:
        ids = self._read(self.fields.id, cells.as_ids, required=True)
        # Data frames write a column of whole numbers this way once it has a gap.
        has_points = self._separator and ids.str.contains(r"^\d+\.0$").all()
        return ids.str.strip_suffix(".0") if has_points else ids

    def labels(self, required: bool = False) -> pl.Series:
        """True for fraud, and null where blank."""
        return self._read(self.fields.label, cells.as_flags, required)

    def label_records(self) -> pl.DataFrame:
        """The fields of a `Label` for each row. All but the id may be null."""
        labels = {"id": self.ids(), "is_fraud": self.labels()}
        if self.has(self.fields.label_time):
            labels["label_time"] = self.label_times()
        if self.has("source"):
            labels["source"] = self.texts("source")
        if self.has("final"):
            labels["final"] = self._read("final", cells.as_flags)
        return pl.DataFrame(labels).match_to_schema(frame_schema(Label), missing_columns="insert")

    def times(self) -> pl.Series:
        return self.datetimes(self.fields.time, required=True)

    def optional_times(self) -> pl.Series | None:
        """Null where blank, and None if the file does not say on which days its rows fell."""
        name = self.fields.time
        if not self.has(name) or self._read(name, lambda x: pl.Series([cells.has_no_dates(x)]))[0]:
            return None
        times = self.datetimes(name)
        return None if times.null_count() == len(times) else times

    def event_times(self) -> pl.Series:
        """The times as events carry them. A model may read them, so ISO text and numbers stay."""
        times, written = self.datetimes(self.fields.time), self.typed(self.fields.time)
        if written.dtype == pl.String:
            iso = pl.select(as_iso(pl.lit(times))).to_series().alias(written.name)
            return written.zip_with(written.str.contains(values.ISO_TIME).fill_null(False), iso)
        if not written.dtype.is_numeric():
            return times
        # Seconds that count from 0 may spell a date, which is how an event would be read.
        doubtful = written.is_between(*values.COMPACT_DATES)
        pairs = zip(written.filter(doubtful), times.filter(doubtful), strict=True)
        return written if all(values.compact_date(x) in (None, t) for x, t in pairs) else times

    def label_times(self) -> pl.Series:
        """When each label became known; null where blank."""
        return self.datetimes(self.fields.label_time)

    def numbers(self, name: str, booleans: bool = True) -> pl.Series:
        # Semicolons mark a file from a place where 1.234 may well be a thousand and more.
        if name == self.fields.amount and self._separator == ";":
            self._read(name, cells.without_doubtful_points)
        is_csv = self._separator is not None
        return self._read(name, partial(cells.as_numbers, booleans=booleans, is_csv=is_csv))

    def texts(self, name: str, known: Collection[str] = ()) -> pl.Series:
        """Categories. A word such as `NA` is a gap, unless it is `known`."""
        return self._read(name, partial(cells.as_text, rule=text_rule(known)))

    def datetimes(self, name: str, required: bool = False) -> pl.Series:
        unit = self.fields.microseconds_per_time_unit
        return self._read(name, lambda column: cells.as_times(column, unit), required)

    def typed(self, name: str) -> pl.Series:
        """A column in the type that the file gives it or, in CSV, that all its values have."""
        is_text = name in (self.fields.segment, self.fields.model) or not self._separator
        return self._read(name, (lambda same: same) if is_text else cells.as_written)

    def features(self, exclude: Collection[str] = ()) -> Iterator[pl.Series]:
        """The columns that a model may learn from, each as Float64 or String.

        They are the amount, the segment field, and any number, boolean or text that `[fields]`
        does not name.
        """
        for name in self.columns:
            role = self._role_of.get(name)
            if name in exclude or role not in (None, "amount", "segment"):
                continue
            column = self.numbers(name) if role == "amount" else self.typed(name)
            if role == "segment" or column.dtype in (pl.String, pl.Categorical, pl.Enum):
                # Only CSV has no other way to write a gap.
                yield self.texts(name, () if self._separator and not role else REAL_WORDS)
            elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
                yield cells.as_numbers(column)

    def place(self, index: int) -> str:
        return f"{self.path}, row {self._row_numbers[index]}"

    def refuse(self, name: str, is_bad: pl.Series, problem: str) -> None:
        """Raise for the first marked row, quoting its cell in the named column."""
        if is_bad.any():
            raise self._error_at(name, is_bad.arg_true()[0], problem)

    def _read(
        self, name: str, convert: Callable[[pl.Series], pl.Series], required: bool = False
    ) -> pl.Series:
        column = self.column(name).alias("cell")  # polars reads some names as patterns
        if self._separator:
            column = column.str.strip_chars()
            column = column.set(column.is_in(NULLS_IN_CSV).fill_null(False), None)
            if column.str.starts_with("'").any():
                column = column.str.replace(f"^'({FORMULA})", "$1")
        try:
            result = convert(column).alias(name)
        except cells.BadCell as error:
            raise self._error_at(name, error.index, error.problem) from None
        if required:
            self.refuse(name, result.is_null(), NO_VALUE)
        return result

    def _error_at(self, name: str, index: int, problem: str) -> FraudgateError:
        value = self.column(name)[index]
        shown = "a blank" if value is None else repr(str(value)[:SHOWN_CHARACTERS])
        return FraudgateError(f"{self.place(index)}, column {name!r}: {shown} {problem}")

    def _find(self, name: str) -> str | None:
        try:
            return name if name in self._frame else values.match_names((name,), (*self.columns,))[0]
        except values.Ambiguous as error:
            raise FraudgateError(f"{self.path}: {error}") from None

    def column(self, name: str) -> pl.Series:
        """The cells as the file holds them."""
        if found := self._find(name):
            return self._frame[found]
        closest = difflib.get_close_matches(name, self.columns, LISTED_COLUMNS, cutoff=0)
        more = ", ..." if len(self.columns) > LISTED_COLUMNS else ""
        roles = [role for role in ROLES if getattr(self.fields, role) == name]
        fix = f"; name the right one as [fields] {roles[0]} in the configuration" if roles else ""
        listed = ", ".join(repr(column[:SHOWN_CHARACTERS]) for column in closest)
        raise FraudgateError(f"{self.path} has no column {name!r} (it has {listed}{more}){fix}")
