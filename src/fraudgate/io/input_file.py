"""The one reader behind every command that takes a file."""

import difflib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io import cells
from fraudgate.io.delimited import FORMULA
from fraudgate.io.formats import read_sheet
from fraudgate.io.sheet import Sheet, loosely
from fraudgate.io.times import as_times, has_no_dates
from fraudgate.records.fields import Fields
from fraudgate.types import Floats

ROLES = ("id", "amount", "time", "segment", "score", "model", "label", "label_time")
LISTED_COLUMNS = 12
SHOWN_CHARACTERS = 60


def read_file(path: str | Path, fields: Fields | None = None) -> "InputFile":
    """Read CSV, JSON Lines (either may be gzipped) or Parquet."""
    fields = fields or Fields()
    names = [name for role in ROLES if (name := getattr(fields, role))]
    return InputFile(Path(path), read_sheet(Path(path), names), fields)


class InputFile:
    """A file's rows. Each accessor checks its column, and names the first cell that is wrong.

    Nested fields are columns with dotted names. Names match in any letter case or spacing.
    """

    def __init__(self, path: Path, sheet: Sheet, fields: Fields) -> None:
        self.path = path
        self.fields = fields
        self._sheet = sheet
        self._role_of: dict[str, str] = {}
        for role in ROLES:
            name = getattr(fields, role)
            if name and (found := self._find(name)):
                self._role_of[name] = role
                self._sheet = self._sheet._replace(frame=self._sheet.frame.rename({found: name}))

    def __len__(self) -> int:
        return self._sheet.frame.height

    @property
    def columns(self) -> list[str]:
        return self._sheet.frame.columns

    def has(self, name: str | None) -> bool:
        return name is not None and self._find(name) is not None

    def where(self, keep: pl.Series) -> "InputFile":
        """The rows for which `keep` is true, under their original row numbers."""
        frame, row_numbers, separator = self._sheet
        kept = Sheet(frame.filter(keep), row_numbers.filter(keep), separator)
        return InputFile(self.path, kept, self.fields)

    def ids(self) -> pl.Series:
        ids = self._read(self.fields.id, cells.as_name, required=True)
        is_rounded = ids.str.contains(r"^\d\.\d+[eE]\+\d+$")
        self.refuse(self.fields.id, is_rounded, "was rounded by a spreadsheet; export ids as text")
        return ids

    def amounts(self) -> Floats:
        name = self.fields.amount
        amounts = self.numbers(name, required=True)
        self.refuse(name, (amounts < 0) | amounts.is_infinite(), "is negative or infinite")
        return amounts.to_numpy()

    def scores(self) -> Floats:
        scores = self.numbers(self.fields.score, required=True)
        self.refuse(self.fields.score, ~scores.is_between(0, 1), "is not between 0 and 1")
        return scores.to_numpy()

    def labels(self, required: bool = False) -> pl.Series:
        """True for fraud, and null where blank."""
        return self._read(self.fields.label, cells.as_flags, required)

    def times(self) -> pl.Series:
        return self.datetimes(self.fields.time, required=True)

    def optional_times(self) -> pl.Series | None:
        """Null where blank, and None if the file does not say on which days its rows fell."""
        name = self.fields.time
        if not self.has(name) or has_no_dates(self.column(name)):
            return None
        times = self.datetimes(name)
        return None if times.null_count() == len(times) else times

    def label_times(self) -> pl.Series:
        """When each label became known; null where blank."""
        return self.datetimes(self.fields.label_time)

    def segment_values(self) -> pl.Series | None:
        """None if no segment field is configured."""
        return self._read(self.fields.segment, cells.as_name) if self.fields.segment else None

    def numbers(self, name: str, required: bool = False) -> pl.Series:
        # Semicolons mark a file from a place where 1.234 may well be a thousand and more.
        if name == self.fields.amount and self._sheet.separator == ";":
            self._read(name, cells.without_doubtful_points)
        return self._read(name, cells.as_numbers, required)

    def texts(self, name: str) -> pl.Series:
        convert = cells.as_name if name == self.fields.segment else cells.as_text
        return self._read(name, convert)

    def words(self, name: str, categories: Collection[str] = ()) -> pl.Series:
        """A model's text input. In CSV, `NULL` and its like are gaps unless they are categories."""
        text = self.texts(name)
        return cells.with_gaps(text, categories) if self._sheet.separator else text

    def flags(self, name: str) -> pl.Series:
        return self._read(name, cells.as_flags)

    def datetimes(self, name: str, required: bool = False) -> pl.Series:
        """UTC, in microseconds. Numbers count `time_unit` since 1970."""
        unit = self.fields.microseconds_per_time_unit
        return self._read(name, lambda column: as_times(column, unit), required)

    def typed(self, name: str) -> pl.Series:
        """A column in the type that the file gives it or, in CSV, that all its values have."""
        if name == self.fields.segment:
            return self.texts(name)
        return self._read(name, cells.as_written if self._sheet.separator else lambda same: same)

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
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                yield cells.as_numbers(column)
            elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
                yield column if role == "segment" else self.words(name)

    def place(self, index: int) -> str:
        return f"{self.path}, row {self._sheet.row_numbers[index]}"

    def refuse(self, name: str, is_bad: pl.Series, problem: str) -> None:
        """Raise for the first marked row, quoting its cell in the named column."""
        if is_bad.any():
            raise self._error_at(name, is_bad.arg_true()[0], problem)

    def _read(
        self, name: str, convert: Callable[[pl.Series], pl.Series], required: bool = False
    ) -> pl.Series:
        column = self.column(name).alias("cell")  # polars reads some names as patterns
        if self._sheet.separator:
            column = column.str.strip_chars().replace("", None)
            if column.str.starts_with("'").any():
                column = column.str.replace(f"^'({FORMULA})", "$1")
        try:
            values = convert(column).alias(name)
        except cells.BadCell as error:
            raise self._error_at(name, error.index, error.problem) from None
        if required:
            self.refuse(name, values.is_null(), "gives no value, and every row needs one")
        return values

    def _error_at(self, name: str, index: int, problem: str) -> FraudgateError:
        value = self.column(name)[index]
        shown = "a blank" if value is None else repr(str(value)[:SHOWN_CHARACTERS])
        return FraudgateError(f"{self.place(index)}, column {name!r}: {shown} {problem}")

    def _find(self, name: str) -> str | None:
        if name in self._sheet.frame:
            return name
        found = [column for column in self.columns if loosely(column) == loosely(name)]
        if len(found) > 1:
            raise FraudgateError(f"{self.path}: both {found[0]!r} and {found[1]!r} may be {name!r}")
        return found[0] if found else None

    def column(self, name: str) -> pl.Series:
        if found := self._find(name):
            return self._sheet.frame[found]
        closest = difflib.get_close_matches(name, self.columns, LISTED_COLUMNS, cutoff=0)
        more = ", ..." if len(self.columns) > LISTED_COLUMNS else ""
        roles = [role for role in ROLES if getattr(self.fields, role) == name]
        fix = f"; name the right one as [fields] {roles[0]} in the configuration" if roles else ""
        listed = ", ".join(repr(column[:SHOWN_CHARACTERS]) for column in closest)
        raise FraudgateError(f"{self.path} has no column {name!r} (it has {listed}{more}){fix}")
