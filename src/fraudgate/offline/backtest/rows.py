"""The transactions that a backtest replays, and the labels that it reveals."""

from datetime import datetime

import numpy as np
import polars as pl

from fraudgate.io.input_file import InputFile
from fraudgate.learning.outcomes import DAY_SECONDS
from fraudgate.types import Floats

_DELAY_SPREAD = 0.7  # of the logarithm
_SEED = 740_219_583  # a common seed would tie the delays to data that was simulated with it


def backtest_rows(table: InputFile, scores: Floats, median_delay_days: float) -> pl.DataFrame:
    """A file in the columns of `ROW_SCHEMA`, with its ids."""
    values = table.segment_values()
    rows = pl.select(
        id=table.ids(),
        time=table.times(),
        amount=table.amounts(),
        score=scores,
        value=pl.lit(None, pl.String) if values is None else values,
        label=table.labels(),
        final=table.flags("final") if table.has("final") else False,
        source=table.texts("source") if table.has("source") else pl.lit(None, pl.String),
    )
    if table.has(table.fields.label_time):
        return rows.with_columns(label_time=table.label_times())
    return with_simulated_reports(rows, median_delay_days)


def caveats(table: InputFile, rows: pl.DataFrame, start: datetime, delay_days: float) -> list[str]:
    """What the backtest had to assume about a file."""
    later = rows.filter(pl.col("time") >= start)
    counts = {
        "Rows with no label, left out of the history or costed as good": rows["label"].null_count(),
        "Frauds with no label time, which are never reported": (
            later.filter("label")["label_time"].null_count()
        ),
        "Rows that repeat an earlier id, and count again": len(rows) - rows["id"].n_unique(),
    }
    found = [f"{what}: {count:,}." for what, count in counts.items() if count]
    if not table.has(table.fields.label_time):
        found.append(
            f"The file has no {table.fields.label_time!r} column, so fraud reports are simulated "
            f"with a median delay of {delay_days:g} days."
        )
    return found


def with_simulated_reports(rows: pl.DataFrame, median_days: float) -> pl.DataFrame:
    """Report each fraud after a lognormal delay."""
    random = np.random.default_rng(_SEED)
    delays = random.lognormal(np.log(median_days), _DELAY_SPREAD, len(rows))
    # Delays are dealt out in time order, so that no row's depends on the rows after it.
    turn = pl.col("time").rank("ordinal") - 1
    delay = pl.duration(seconds=pl.lit((delays * DAY_SECONDS).astype(np.int64)).gather(turn))
    return rows.with_columns(label_time=pl.when("label").then(pl.col("time") + delay))


def labels_of(rows: pl.DataFrame) -> pl.DataFrame:
    """The labels that ever arrive, each with the position of its `row`."""
    given = (name for name in ("final", "source") if name in rows)
    labels = rows.with_row_index("row").select("row", "label", "label_time", *given)
    return labels.drop_nulls(["label", "label_time"])
