"""A file's cells by column name, and the errors that point at one of them."""

import copy
import difflib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import polars as pl

from fraudgate.errors import BadRows, FraudgateError
from fraudgate.io import cells
from fraudgate.io.delimited import FORMULA, SINGLE_QUOTED
from fraudgate.io.formats import Contents
from fraudgate.io.frames import flattened
from fraudgate.io.pieces import Column
from fraudgate.records import values

LISTED_COLUMNS = 12
SHOWN_CHARACTERS = 60
NULLS_IN_CSV = ["", "NULL", "null", "\\N"]  # how databases export a gap
NO_VALUE = "gives no value, and every row needs one"


class Table:
    """Nested fields are columns with dotted names. A column in `roles` takes that spelling."""

    def __init__(self, path: Path, contents: Contents, roles: dict[str, str]) -> None:
        self.path = path
        rows, self.row_numbers, self._separator, self.format = contents
        self._columns = dict(rows.columns)
        self._readings: dict[Any, Column] = {}
        # Columns that were made here. One from an array has that array's name, and the way in.
        self.derived: dict[str, tuple[str, ...]] = {}
        self.set_aside = pl.Series(dtype=self.row_numbers.dtype)  # the numbers of those rows
        self._role_of = roles
        for name in roles:
            if found := self._find(name):
                self._columns = {name if k == found else k: v for k, v in self._columns.items()}
                self.derived |= {name: self.derived[found]} if found in self.derived else {}

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    def has(self, name: str | None) -> bool:
        return name is not None and self._find(name) is not None

    def column(self, name: str) -> Column:
        """The cells as the file holds them."""
        if found := self._find(name):
            return self._columns[found].named(found)
        closest = difflib.get_close_matches(name, self.columns, LISTED_COLUMNS, cutoff=0)
        more = ", ..." if len(self.columns) > LISTED_COLUMNS else ""
        role = self._role_of.get(name)
        fix = f"; name the right one as [fields] {role} in the configuration" if role else ""
        listed = ", ".join(repr(column[:SHOWN_CHARACTERS]) for column in closest)
        raise FraudgateError(f"{self.path} has no column {name!r} (it has {listed}{more}){fix}")

    def where(self, keep: pl.Series) -> Self:
        """The rows for which `keep` is true, under their original row numbers."""
        if keep.all(ignore_nulls=False):
            return self
        return self._changed(lambda column: column.filter(keep))

    def without(self, row_numbers: pl.Series) -> Self:
        is_listed = self.row_numbers.marks(lambda own: own.is_in(row_numbers.implode()))
        kept = self._changed(lambda column: column.filter(~is_listed))
        kept.set_aside = pl.concat([self.set_aside, row_numbers])
        return kept

    def in_one_piece(self) -> Self:
        """For a sample that is read many times."""
        return self._changed(Column.in_one_piece)

    def with_column(self, name: str, column: Column) -> Self:
        return self.with_columns({name: column})

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        changed = self._changed(lambda same: same)
        changed._readings = {
            key: reading
            for key, reading in self._readings.items()
            if self._match(key if isinstance(key, str) else key[0]) not in columns
        }
        for name, column in columns.items():
            changed._add(name, column)
        return changed

    def require_objects_above(self, name: str) -> None:
        """As in an event, `device` must be an object if `device.type` is wanted."""
        for above in (name[:at] for at, char in enumerate(name) if char == "."):
            column = self._columns.get(above)
            if self.format == "jsonl" and column is not None and column.dtype != pl.List:
                self.refuse(above, column.marks(pl.Series.is_not_null), "is not an object")

    def place(self, index: int) -> str:
        return f"{self.path}, row {self.row_numbers[index]}"

    def refuse(self, name: str, is_bad: pl.Series, problem: str) -> None:
        """Raise for the marked rows, quoting the first one's cell in the named column."""
        if is_bad.any():
            raise self._bad_rows(name, is_bad, problem)

    def _bad_rows(self, name: str, is_bad: pl.Series, problem: str) -> BadRows:
        value = self.column(name)[first := is_bad.arg_max() or 0]
        shown = (
            "a blank" if value is None or str(value) == "" else repr(str(value)[:SHOWN_CHARACTERS])
        )
        message = f"{self.place(first)}, column {name!r}: {shown} {problem}"
        return BadRows(message, self.row_numbers.filter(is_bad).joined())

    def _read(
        self, name: str, convert: Callable[..., Column], *options: Any, required: bool = False
    ) -> Column:
        """The column, converted once for each set of options."""
        if (key := (name, convert, options)) not in self._readings:
            try:
                self._readings[key] = convert(self._tidied(name), *options).named(name)
            except cells.BadCell as error:
                bad = self._bad_rows(name, error.is_bad, error.problem)
                # A doubt is about the whole column, so no row can be set aside for it.
                raise FraudgateError(str(bad)) if error.is_ambiguous else bad from None
        if required:
            self.refuse(name, self._readings[key].marks(pl.Series.is_null), NO_VALUE)
        return self._readings[key]

    def _tidied(self, name: str) -> Column:
        """Without what CSV puts around a value."""
        if not self._separator or self.column(name).dtype != pl.String:
            return self.column(name)
        if name not in self._readings:
            self._readings[name] = _bare(self.column(name))
        return self._readings[name]

    def _changed(self, change: Callable[[Column], Column]) -> Self:
        changed = copy.copy(self)
        changed._columns = {name: change(column) for name, column in self._columns.items()}
        changed.row_numbers, changed._readings = change(self.row_numbers), {}
        return changed

    def _add(self, name: str, column: Column, origin: tuple[str, ...] = ()) -> None:
        self._columns[name] = column
        self.derived = self.derived | {name: origin}

    def _add_element(self, name: str) -> None:
        """Make the columns that a name such as `items.0.amount` asks for."""
        step = re.fullmatch(r"(.+)\.(\d{1,3})(?:\..+)?", name)
        if step and (found := self._find(step[1])) and self._columns[found].dtype == pl.List:

            def fields(arrays: pl.Series) -> pl.DataFrame:
                element = arrays.list.get(int(step[2]), null_on_oob=True)
                return flattened(element.alias(f"{found}.{step[2]}").to_frame())

            arrays = self._columns[found]
            for field in fields(pl.Series(dtype=arrays.dtype)).columns:
                if not self._match(field):
                    origin = (
                        *(self.derived.get(found) or [found]),
                        *field[len(found) + 1 :].split("."),
                    )
                    self._add(field, arrays.map(lambda x, field=field: fields(x)[field]), origin)

    def _find(self, name: str) -> str | None:
        if not (found := self._match(name)):
            self._add_element(name)
        return found or self._match(name)

    def _match(self, name: str) -> str | None:
        if name in self._columns:
            return name
        try:
            return values.match_names((name,), (*self._columns,))[0]
        except values.Ambiguous as error:
            raise FraudgateError(f"{self.path}: {error}") from None


def _trimmed(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return text.set(text.is_in(NULLS_IN_CSV).fill_null(False), None)


def _bare(text: Column) -> Column:
    if not text.any(lambda each: each.str.starts_with("'") | _trimmed(each).ne_missing(each)):
        return text
    if not (text := text.map(_trimmed)).any(lambda each: each.str.starts_with("'")):
        return text
    if text.all(cells.matching(SINGLE_QUOTED)):
        return text.map(lambda each: each.str.extract(SINGLE_QUOTED)).stored()
    return text.map(lambda each: each.str.replace(f"^'({FORMULA})", "$1")).stored()
