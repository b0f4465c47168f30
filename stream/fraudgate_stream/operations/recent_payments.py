"""The other payments of a payment's card, merchant or device, found by the keys' hashes."""

from typing import Any

import polars as pl

from fraudgate.profiles.rows import UNITS_PER_AMOUNT, KeyHasher, payment_numbers
from fraudgate.records.decisions import Decision
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.profile_rows import stacked
from fraudgate_stream.archive.rows import earliest_first, one_per_payment, with_payments
from fraudgate_stream.operations.profiles import ProfileRecord
from fraudgate_stream.settings import Settings

PAYMENTS_SHOWN = 8  # for each key
_PAYMENT = ["number", "time"]


def recent_payments(
    settings: Settings, archive: Archive, record: ProfileRecord, decision: Decision
) -> dict[str, list[dict[str, Any]]]:
    """By profile, newest first. One that was imported, or is not archived yet, has no id."""
    own, hasher = record.rows_of(decision), KeyHasher(settings.profiles, record.secret)
    hashes, latest = dict(own.select("field", "hash").rows()), {}
    for name, profile in settings.profiles.items():
        if key := hashes.get(field := hasher.field(profile.key)):
            has_key = (pl.col("field") == field) & (pl.col("hash") == key)
            is_own = (pl.col("number") == own["number"][0]) & (pl.col("time") == own["time"][0])
            # A redelivered payment has two rows.
            newest = pl.all().top_k_by(["time", "place"], 2 * PAYMENTS_SHOWN)
            rows = record.rows(has_key & ~is_own, newest).sort("time", "place", descending=True)
            latest[name] = rows.unique(_PAYMENT, maintain_order=True).head(PAYMENTS_SHOWN)
    outcomes = _outcomes(archive, stacked(latest.values())["key"])
    # An imported fraud has no label in the archive.
    frauds = record.reported_frauds().with_columns(reported=pl.lit("fraud"))
    shown = ("id", "time", "amount", "fraud_probability", "action", "enforced", "label", "source")
    return {
        name: rows.join(outcomes, _PAYMENT, "left", maintain_order="left")
        .join(frauds, _PAYMENT, "left", maintain_order="left")
        .with_columns(
            amount=pl.col("value") / UNITS_PER_AMOUNT, label=pl.coalesce("label", "reported")
        )
        .select(shown)
        .to_dicts()
        for name, rows in latest.items()
    }


def _outcomes(archive: Archive, keys: pl.Series) -> pl.DataFrame:
    """The decision and the label that count, with the number and time that a profile's row has."""
    with archive.errors():
        decisions, labels = (
            table.scan(table.files()).filter(pl.col("key").is_in(keys.implode())).collect()
            for table in (archive.decisions, archive.labels)
        )
    decisions, labels = with_payments(decisions, labels.unique())
    label = pl.when("is_fraud").then(pl.lit("fraud")).otherwise(pl.lit("good"))
    labels = one_per_payment(labels).select("id", "payment", "source", label=label)
    decisions = earliest_first(decisions)
    decisions = decisions.with_columns(
        pl.col("time").dt.truncate("1s"), number=payment_numbers(decisions["id"].to_list())
    )
    return decisions.unique(_PAYMENT, keep="first").join(labels, ["id", "payment"], "left")
