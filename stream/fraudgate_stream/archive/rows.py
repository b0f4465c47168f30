"""The rows of the archive: which payment each belongs to, and which of a payment's rows counts."""

import zlib
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from fraudgate.io.frames import frame_schema
from fraudgate.records.decisions import REVIEW_SOURCE, Decision, Label

DECISIONS = pl.Schema({"key": pl.Int32(), **frame_schema(Decision), "offset": pl.Int64()})
LABELS = pl.Schema({"key": pl.Int32(), **frame_schema(Label)})
# A payment that is sent again may have a later time. Past these gaps, its id has been reused.
REUSE_AFTER = timedelta(days=21)
REUSE_WITH_OTHER_AMOUNT_AFTER = timedelta(hours=1)
LONG_AGO = datetime.min.replace(tzinfo=UTC)
_WITHOUT_REVIEW = (pl.col("fraud_probability") >= pl.col("threshold")).fill_null(False)
WAS_BLOCKED = (
    pl.when(action="review")
    .then(pl.col("declined").fill_null(_WITHOUT_REVIEW))
    .otherwise(pl.col("action") == "block")
)
_PAYMENT, _LABEL_TIME = pl.col("payment"), pl.col("label_time")
_FIRST = pl.lit(1, pl.UInt32)


def with_keys(rows: pl.DataFrame) -> pl.DataFrame:
    """Add each id's CRC-32, which spreads ids evenly. It finds rows; the id tells them apart."""
    checksums = map(zlib.crc32, rows["id"].cast(pl.Binary).to_list())
    return rows.with_columns(key=np.fromiter(checksums, np.uint32, rows.height).view(np.int32))


def with_payments(
    decisions: pl.DataFrame, labels: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `payment`, which numbers each id's payments from 1, in time order.

    Give all the decisions of each id. A label that could be for any of them gets null.
    """
    alone, contested = _split_by_shared_keys(decisions)
    gap, is_other_amount = pl.col("time").diff(), pl.col("amount").diff() != 0
    is_reuse = (gap > REUSE_AFTER) | ((gap > REUSE_WITH_OTHER_AMOUNT_AFTER) & is_other_amount)
    contested = contested.sort("id", "time", "amount")
    reuses = (is_reuse & (pl.col("id") == pl.col("id").shift())).fill_null(False)
    numbered = contested.with_columns(payment=reuses).with_columns(
        _PAYMENT.cum_sum().over("id") + _FIRST
    )
    reused = numbered.filter(_PAYMENT.max().over("id") > 1)
    decisions = pl.concat([alone.with_columns(payment=_FIRST), numbered])
    return decisions, _labels_with_payments(labels, reused)


def _labels_with_payments(labels: pl.DataFrame, reused: pl.DataFrame) -> pl.DataFrame:
    """A label is for the last payment that was made before it was known, or else the first."""
    if reused.is_empty():
        return labels.with_columns(payment=_FIRST)
    # A refund may bear the id of its payment. It is let through unscored, and takes no label.
    screened, since = pl.col("screened"), pl.col("since")
    was_screened = pl.col("fraud_probability").is_not_null() | pl.col("is_fraud")
    payments = (
        reused.group_by("id", "payment")
        .agg(since=pl.min("time"), screened=was_screened.any())
        .filter(screened | ~screened.any().over("id"))
        .select(
            "id",
            "payment",
            since=pl.when(since > since.min().over("id")).then(since).otherwise(LONG_AGO),
            is_only=pl.len().over("id") == 1,
        )
    )
    is_date = _LABEL_TIME.dt.truncate("1d") == _LABEL_TIME
    end_of_day = _LABEL_TIME + timedelta(days=1, microseconds=-1)
    known = pl.when(is_date).then(end_of_day).otherwise(_LABEL_TIME).fill_null(LONG_AGO)
    is_reused = pl.col("id").is_in(payments["id"].implode())
    joined = (
        labels.filter(is_reused)
        .with_columns(since=known)
        .sort("since")
        .join_asof(payments.sort("since"), on="since", by="id", check_sortedness=False)
        .select(
            *labels.columns, pl.when(_LABEL_TIME.is_not_null() | pl.col("is_only")).then(_PAYMENT)
        )
    )
    return pl.concat([labels.filter(~is_reused).with_columns(payment=_FIRST), joined])


def earliest_first(decisions: pl.DataFrame) -> pl.DataFrame:
    # Every column takes part, so that the order of arrival never does.
    leading = ("decided_at", "policy_version", "offset")
    return decisions.sort(*leading, *(name for name in DECISIONS if name not in leading))


def latest_first(labels: pl.DataFrame) -> pl.DataFrame:
    """A label with no time is older than any with one. In a tie fraud wins, and then `final`."""
    return labels.sort(
        "label_time", "is_fraud", "final", "source", descending=True, nulls_last=True
    )


def one_per_payment(rows: pl.DataFrame) -> pl.DataFrame:
    """The decisions, or the labels, that count."""
    alone, contested = _split_by_shared_keys(rows)
    in_order = earliest_first if "decided_at" in rows.columns else latest_first
    return pl.concat([alone, in_order(contested).unique(["id", "payment"], keep="first")])


def labelled(decisions: pl.DataFrame, labels: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The decisions and the labels that count. A review gains whether it was `declined`.

    A reviewer may be wrong, so any other label comes before a verdict. A verdict on a payment that
    was not held counts for nothing.
    """
    decisions, labels = with_payments(decisions, labels)
    decisions, payment = one_per_payment(decisions), ["id", "payment"]
    reviews = decisions.filter(action="review")
    if reviews.is_empty():
        return decisions.with_columns(declined=pl.lit(None, pl.Boolean)), one_per_payment(labels)
    verdicts = labels.filter(source=REVIEW_SOURCE).join(reviews, payment, "semi")
    others = one_per_payment(labels.join(verdicts, [*payment, "source"], "anti"))
    verdicts = one_per_payment(verdicts).join(reviews.filter("enforced"), payment, "semi")
    decisions = decisions.join(verdicts.select(*payment, declined="is_fraud"), payment, "left")
    return decisions, pl.concat([others, verdicts.join(others, payment, "anti")])


def _split_by_shared_keys(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Most rows are the only one with their key, and need no sorting."""
    keys = np.sort(rows["key"].to_numpy())
    shared = pl.Series(keys[1:][keys[1:] == keys[:-1]])
    if shared.is_empty():
        return rows, rows.clear()
    is_contested = rows["key"].is_in(shared.implode())
    return rows.filter(~is_contested), rows.filter(is_contested)
