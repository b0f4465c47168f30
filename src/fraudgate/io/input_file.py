"""The one reader behind every command that takes a file."""

import copy
import difflib
import re
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate.errors import BadRows, FraudgateError
from fraudgate.io import cells
from fraudgate.io.delimited import FORMULA, SINGLE_QUOTED
from fraudgate.io.formats import Contents, read_contents
from fraudgate.io.frames import as_iso, flattened, frame_schema
from fraudgate.records import values
from fraudgate.records.batch import (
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
LISTED_COLUMNS = 12
SHOWN_CHARACTERS = 60
NULLS_IN_CSV = ["", "NULL", "null", "\\N"]  # how databases export a gap
NO_VALUE = "gives no value, and every row needs one"


def read_file(path: str | Path, fields: Fields | None = None) -> "InputFile":
    """Read CSV, JSON, Parquet or a workbook; packed or not; or a folder of parts."""
    fields = fields or Fields()
    return InputFile(Path(path), read_contents(Path(path), fields.roles), fields)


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
        self._frame, self._row_numbers, self._separator, self.format = contents
        self.derived: set[str] = set()  # columns that were made here from the file's own
        self._role_of = fields.roles
        for name in self._role_of:
            if found := self._find(name):
                self._frame = self._frame.rename({found: name})
                self.derived |= {name} if found in self.derived else set()
        self.time_name = self._add_joined_time()

    def _add(self, name: str, column: pl.Series) -> None:
        self._frame = self._frame.with_columns(column.alias(name))
        self.derived = self.derived | {name}

    def _add_element(self, name: str) -> None:
        """Make the columns that a name such as `items.0.amount` asks for."""
        step = re.fullmatch(r"(.+)\.(\d{1,3})(?:\..+)?", name)
        if step and (found := self._find(step[1])) and self._frame[found].dtype == pl.List:
            element = self._frame[found].list.get(int(step[2]), null_on_oob=True)
            for column in flattened(element.alias(f"{found}.{step[2]}").to_frame()):
                if not self._match(column.name):
                    self._add(column.name, column)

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
        self._add(name, cells.joined_times([self._read(part, lambda x: x) for part in parts]))
        self._role_of[name] = "time"
        return name

    def _has_only_times_of_day(self, name: str) -> bool:
        return self.has(name) and self._read(name, lambda x: pl.Series([cells.has_no_dates(x)]))[0]

    def __len__(self) -> int:
        return self._frame.height

    @property
    def columns(self) -> list[str]:
        return self._frame.columns

    def has(self, name: str | None) -> bool:
        return name is not None and self._find(name) is not None

    def where(self, keep: pl.Series) -> "InputFile":
        """The rows for which `keep` is true, under their original row numbers."""
        kept = copy.copy(self)
        kept._frame, kept._row_numbers = self._frame.filter(keep), self._row_numbers.filter(keep)
        return kept

    def without(self, row_numbers: list[int]) -> "InputFile":
        return self.where(~self._row_numbers.is_in(row_numbers))

    def numbered(self) -> "InputFile":
        """Where no id is named or found, the rows' positions from 1 stand in for it."""
        if self.has(self.fields.id) or self.fields.id != Fields().id:
            return self
        numbered = copy.copy(self)
        numbered._add(self.fields.id, pl.int_range(1, len(self) + 1, eager=True).cast(pl.String))
        return numbered

    def batches(self, schema: Schema) -> Iterator[Batch]:
        """The rows as the engine takes them. A column that is absent must be optional."""
        for spec in schema.specs:
            if "." in spec.name:
                self.require_objects_above(self._find(spec.name) or "")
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

    def require_objects_above(self, name: str) -> None:
        """As in an event, `device` must be an object if `device.type` is wanted."""
        for above in (name[:at] for at, char in enumerate(name) if char == "."):
            if self.format == "jsonl" and self._frame.schema.get(above, pl.List) != pl.List:
                self.refuse(above, self._frame[above].is_not_null(), "is not an object")

    def _column_for(self, spec: FieldSpec, found: str | None) -> pl.Series:
        kind, name = spec.kind, found or spec.name
        is_absent = (found is None and spec.optional) or kind is TIME_PART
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
        if kind is TIME_TEXT and self.is_event_time(name):
            return cells.as_text(self.event_times(), spec.rule())
        return self._read(name, partial(cells.as_text, rule=spec.rule()))

    def refuse_rejected(self, rejected: dict[int, Rejection]) -> None:
        """Raise for the first rejected row, and all that were rejected for the same reason."""
        if not rejected:
            return
        _, reason, spec = rejected[first := min(rejected)]
        alike = sorted(index for index, why in rejected.items() if why.reason == reason)
        if spec is None:
            raise BadRows(f"{self.place(first)}: {reason}", self._row_numbers[alike].to_list())
        is_gap = not spec.kind.beyond_bounds or self.numbers(spec.name)[first] is None
        raise self._bad_rows(spec.name, alike, NO_VALUE if is_gap else spec.kind.beyond_bounds)

    def ids(self) -> pl.Series:
        ids = self._read(self.fields.id, cells.as_ids, required=True)
        # Data frames write a column of whole numbers this way once it has a gap.
        has_points = self._separator and ids.str.contains(r"^\d+\.0$").all()
        return ids.str.strip_suffix(".0") if has_points else ids

    def labels(self, required: bool = False) -> pl.Series:
        """True for fraud, and null where blank."""
        return self._read(self.fields.label, cells.as_flags, required)

    def all_fraud(self) -> "InputFile":
        """For a list of chargebacks, which has no label column."""
        if self.has(label := self.fields.label) and not self.labels().all():
            raise FraudgateError(
                f"{self.path} calls some rows good in column {label!r}; drop --fraud"
            )
        labelled = copy.copy(self)
        labelled._add(label, pl.repeat("1", len(self), eager=True))
        return labelled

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
        return self.datetimes(self.time_name, required=True)

    def optional_times(self) -> pl.Series | None:
        """Null where blank, and None if the file does not say on which days its rows fell."""
        if not self.has(name := self.time_name) or self._has_only_times_of_day(name):
            return None
        times = self.datetimes(name)
        return None if times.null_count() == len(times) else times

    def is_event_time(self, name: str) -> bool:
        """Whether this one column holds the whole time."""
        return self._find(name) == self.time_name and self.optional_times() is not None

    def event_times(self) -> pl.Series:
        """The times as events carry them. A model may read them, so ISO text and numbers stay."""
        times, written = self.datetimes(self.time_name), self.typed(self.time_name)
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
        is_text = self._role_of.get(name) in ("segment", "currency", "model") or not self._separator
        return self._read(name, (lambda same: same) if is_text else cells.as_written)

    def features(self, exclude: Collection[str] = ()) -> Iterator[pl.Series]:
        """The columns that a model may learn from, each as Float64 or String.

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
                yield self.texts(name, () if self._separator and not role else REAL_WORDS)
            elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
                yield cells.as_numbers(column)

    def place(self, index: int) -> str:
        return f"{self.path}, row {self._row_numbers[index]}"

    def refuse(self, name: str, is_bad: pl.Series, problem: str) -> None:
        """Raise for the marked rows, quoting the first one's cell in the named column."""
        if is_bad.any():
            raise self._bad_rows(name, is_bad.arg_true(), problem)

    def _read(
        self, name: str, convert: Callable[[pl.Series], pl.Series], required: bool = False
    ) -> pl.Series:
        column = self.column(name).alias("cell")  # polars reads some names as patterns
        if self._separator:
            column = column.str.strip_chars()
            column = column.set(column.is_in(NULLS_IN_CSV).fill_null(False), None)
            if column.str.starts_with("'").any():
                bare = column.str.extract(SINGLE_QUOTED)
                is_quoted = bare.null_count() == column.null_count()
                column = bare if is_quoted else column.str.replace(f"^'({FORMULA})", "$1")
        try:
            result = convert(column).alias(name)
        except cells.BadCell as error:
            bad = self._bad_rows(name, error.is_bad.arg_true(), error.problem)
            # A doubt is about the whole column, so no row can be set aside for it.
            raise FraudgateError(str(bad)) if error.is_ambiguous else bad from None
        if required:
            self.refuse(name, result.is_null(), NO_VALUE)
        return result

    def _bad_rows(self, name: str, indices: pl.Series | list[int], problem: str) -> BadRows:
        value = self.column(name)[first := indices[0]]
        shown = (
            "a blank" if value is None or str(value) == "" else repr(str(value)[:SHOWN_CHARACTERS])
        )
        message = f"{self.place(first)}, column {name!r}: {shown} {problem}"
        return BadRows(message, self._row_numbers[indices].to_list())

    def _find(self, name: str) -> str | None:
        if not (found := self._match(name)):
            self._add_element(name)
        return found or self._match(name)

    def _match(self, name: str) -> str | None:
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
        role = self._role_of.get(name)
        fix = f"; name the right one as [fields] {role} in the configuration" if role else ""
        listed = ", ".join(repr(column[:SHOWN_CHARACTERS]) for column in closest)
        raise FraudgateError(f"{self.path} has no column {name!r} (it has {listed}{more}){fix}")
