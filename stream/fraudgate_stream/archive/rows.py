"""The rows of the archive, and which of an id's rows counts."""

import zlib

import numpy as np
import polars as pl

from fraudgate.io.frames import frame_schema
from fraudgate.records.decisions import Decision, Label

DECISIONS = pl.Schema({"key": pl.Int32(), **frame_schema(Decision)})
LABELS = pl.Schema({"key": pl.Int32(), **frame_schema(Label)})


def with_keys(rows: pl.DataFrame) -> pl.DataFrame:
    """Add each id's CRC-32, which spreads ids evenly. It finds rows; the id tells them apart."""
    checksums = map(zlib.crc32, rows["id"].cast(pl.Binary).to_list())
    return rows.with_columns(key=np.fromiter(checksums, np.uint32, rows.height).view(np.int32))


def earliest_first(decisions: pl.DataFrame) -> pl.DataFrame:
    # Every column takes part, so that the order of arrival never does.
    leading = ("decided_at", "policy_version")
    return decisions.sort(*leading, *(name for name in DECISIONS if name not in leading))


def latest_first(labels: pl.DataFrame) -> pl.DataFrame:
    """A label with no time is older than any with one. In a tie fraud wins, and then `final`."""
    return labels.sort(
        "label_time", "is_fraud", "final", "source", descending=True, nulls_last=True
    )


def one_per_id(rows: pl.DataFrame) -> pl.DataFrame:
    """The decisions, or the labels, that count."""
    keys = np.sort(rows["key"].to_numpy())
    shared = pl.Series(keys[1:][keys[1:] == keys[:-1]])
    if shared.is_empty():
        return rows
    is_contested = rows["key"].is_in(shared.implode())
    in_order = earliest_first if "decided_at" in rows.columns else latest_first
    winners = in_order(rows.filter(is_contested)).unique("id", keep="first")
    return pl.concat([rows.filter(~is_contested), winners])
