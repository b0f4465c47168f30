"""Rows as the JSON messages of the transactions and labels topics."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import InputFile
from fraudgate.io.times import UTC_TIME, as_iso


class Messages(NamedTuple):
    keys: list[bytes]
    values: list[bytes]


def to_messages(frame: pl.DataFrame, key: str = "id") -> Messages:
    """A JSON object a row, nested as the dotted column names say, with null for each gap."""
    plain = frame.with_columns(
        as_iso(pl.selectors.datetime()),
        (pl.selectors.float() | pl.selectors.decimal()).cast(pl.Float64).fill_nan(None),
    )
    paths = {tuple(name.split(".")): pl.nth(at) for at, name in enumerate(frame.columns)}
    values = plain.select(_nested(paths).struct.json_encode().cast(pl.Binary)).to_series()
    return Messages(frame[key].cast(pl.String).cast(pl.Binary).to_list(), values.to_list())


def _nested(columns: dict[tuple[str, ...], pl.Expr]) -> pl.Expr:
    branches: dict[str, dict[tuple[str, ...], pl.Expr]] = defaultdict(dict)
    for path, column in columns.items():
        branches[path[0]][path[1:]] = column
    members = []
    for name, branch in branches.items():
        if () in branch and len(branch) > 1:
            raise FraudgateError(
                f"a dot nests one field in another, so {name!r} cannot stand beside "
                f"{'.'.join((name, *max(branch)))!r}; rename one of those columns"
            )
        members.append((branch[()] if () in branch else _nested(branch)).alias(name))
    return pl.struct(members)


def transaction_rows(table: InputFile) -> pl.DataFrame:
    """A file as its events would have arrived, which is before their labels were known.

    The screener judges each transaction, so one with a gap or a negative amount is sent too.
    """
    fields = table.fields
    columns = [table.ids()]
    for name in table.columns:
        if name in (fields.id, fields.label, fields.label_time):
            continue
        if name == fields.time:
            column = _event_times(table)
        elif name in (fields.amount, fields.score):
            column = table.numbers(name)
        elif (column := table.typed(name)).dtype == pl.Binary:
            column = column.bin.encode("base64")
        if column.dtype.is_float():
            table.refuse(name, column.is_infinite(), "is infinite, which JSON cannot hold")
        columns.append(column)
    return pl.DataFrame(columns)


def _event_times(table: InputFile) -> pl.Series:
    """Epoch numbers stay as they are, since a model may read them. Other spellings become ISO."""
    name = table.fields.time
    times, written = table.datetimes(name), table.typed(name)
    if written.dtype.is_numeric():
        as_epoch = written.cast(pl.Float64) * table.fields.microseconds_per_time_unit
        if ((as_epoch - times.dt.epoch("us")).abs() < 1000).all():
            return written
    return times


def label_rows(
    table: InputFile,
    source: str | None = None,
    final: bool = False,
    known_at: datetime | None = None,
) -> pl.DataFrame:
    """The rows that have a label. The options stand in wherever the file gives no value."""
    fields = table.fields
    if fields.label_time == fields.time:
        raise FraudgateError(
            "[fields] label_time must name when a label became known, not the transaction's time"
        )
    table = table.where(table.labels().is_not_null())
    rows = pl.select(
        id=table.ids(),
        is_fraud=table.labels(),
        label_time=table.label_times() if table.has(fields.label_time) else pl.lit(None, UTC_TIME),
        source=table.texts("source") if table.has("source") else pl.lit(None, pl.String),
        final=table.flags("final") if table.has("final") else pl.lit(None, pl.Boolean),
    )
    defaults = {"label_time": known_at, "source": source, "final": final or None}
    rows = rows.with_columns(
        pl.col(name).fill_null(pl.lit(value, rows.schema[name])) for name, value in defaults.items()
    )
    return rows.drop(name for name in defaults if rows[name].null_count() == rows.height)
