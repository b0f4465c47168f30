"""A file's contents before any column has been given a meaning."""

import re
from typing import NamedTuple

import polars as pl


class Sheet(NamedTuple):
    frame: pl.DataFrame
    row_numbers: pl.Series  # as the user's spreadsheet or editor counts them
    separator: str | None = None  # only CSV has one, and then every column is text


def loosely(name: str) -> str:
    """A column name without its letter case or spacing: `Is Fraud` matches `is_fraud`."""
    return re.sub(r"[\s_-]+", "", name).casefold()
