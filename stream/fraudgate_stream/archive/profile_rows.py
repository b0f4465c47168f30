"""The archive's copy of the profiles' rows, by which a label finds its payment's keys."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from fraudgate.io.frames import UTC_TIME
from fraudgate.profiles.rows import HASHES, NEVER, PAYMENT, TIME, VALUE, ProfileRows
from fraudgate.types import Ints
from fraudgate_stream.archive.rows import with_payments

# A row for each hashed field of each payment. `place` is where the payment stands in the log.
PROFILE_ROWS = pl.Schema(
    {"key": pl.Int32(), "time": UTC_TIME}
    | dict.fromkeys(("number", "value", "field", "hash", "place"), pl.Int64())
)
_SECONDS = pl.col("time").dt.epoch("s")
_PAYMENT = ("number", "time")


def as_table_rows(rows: ProfileRows, places: Ints) -> pl.DataFrame:
    table = rows.table
    payments = pl.DataFrame(
        {
            "key": (table[:, PAYMENT] >> 32).astype(np.int32),
            "time": pl.Series(table[:, TIME] * 1_000_000).cast(UTC_TIME),
            "number": table[:, PAYMENT],
            "value": table[:, VALUE],
        }
    )
    return pl.concat(
        payments.with_columns(field=pl.lit(field, pl.Int64), hash=table[:, at], place=places)
        for at, field in enumerate(rows.fields, HASHES)
    )


def as_profile_rows(rows: pl.DataFrame) -> ProfileRows:
    """In the order of their places. A payment that is there twice gets the fields of both."""
    fields = rows["field"].unique().sort().to_list()
    hashes = [
        pl.col("hash").filter(field=pl.lit(field, pl.Int64)).first().fill_null(0).alias(str(field))
        for field in fields
    ]
    payments = rows.sort("place", maintain_order=True).group_by(_PAYMENT, maintain_order=True)
    wide = payments.agg(pl.first("value"), *hashes).with_columns(_SECONDS)
    return ProfileRows(tuple(fields), wide.to_numpy(order="c").astype(np.int64))


def stacked(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([PROFILE_ROWS.to_frame(), *parts])


def frauds_to_publish(
    payments: pl.DataFrame, labels: pl.DataFrame, published: pl.DataFrame
) -> ProfileRows | None:
    """The rows by which the published frauds would agree with the labels.

    `labels` have the `number` of their id. `published` holds each fraud's latest rows. Imported
    frauds have no label, so what is published counts as one.
    """
    known = _intervals(payments, labels, published)
    rows = pl.concat([payments, published]).join(known, _PAYMENT)
    if rows.is_empty():
        return None
    wanted = as_profile_rows(rows)
    in_order = rows.sort("place", maintain_order=True).unique(
        _PAYMENT, keep="first", maintain_order=True
    )
    wanted = wanted.as_frauds(in_order["since"].to_numpy(), in_order["until"].to_numpy())
    listed = as_table_rows(wanted, np.arange(len(wanted))).filter(pl.col("hash") != 0)
    changed = listed.join(published, [*_PAYMENT, "value", "field"], "anti")["place"].unique()
    return wanted.pick(changed.sort().to_numpy()) if len(changed) else None


def _intervals(
    payments: pl.DataFrame, labels: pl.DataFrame, published: pl.DataFrame
) -> pl.DataFrame:
    """When each payment last became known as a fraud, and when it stopped being one."""
    decided = payments.unique(_PAYMENT).select(
        "key", "time", id="number", amount="value", fraud_probability=0.0, is_fraud=False
    )
    decided, labels = with_payments(decided, labels.select("is_fraud", "label_time", id="number"))
    # A payment that was sent again with a later time is one fraud.
    firsts = decided.group_by("id", "payment").agg(pl.min("time"))
    labels = labels.join(firsts, ["id", "payment"]).select(
        "time", "is_fraud", number="id", at=pl.col("label_time").dt.epoch("s").fill_null(0)
    )
    unlabelled = published.join(labels.filter("is_fraud"), _PAYMENT, "anti").unique(_PAYMENT)
    since, until = pl.col("value") // 2**32 % 2**32, pl.col("value") % 2**32
    imported = [
        unlabelled.select("time", is_fraud=is_fraud, number="number", at=at)
        for is_fraud, at in ((True, since), (False, until))
    ]
    at, is_fraud = pl.col("at").clip(0, NEVER), pl.col("is_fraud")
    last_fraud = at.filter(is_fraud).max()  # in a tie, fraud wins
    last_cleared = at.filter(~is_fraud & (at <= last_fraud)).max().fill_null(0)
    return (
        pl.concat([labels, *imported])
        .group_by(_PAYMENT)
        .agg(
            since=at.filter(is_fraud & (at >= last_cleared)).min(),
            until=at.filter(~is_fraud & (at > last_fraud)).min().fill_null(NEVER),
        )
        .drop_nulls("since")
    )
