"""The transactions that a backtest replays, and the labels that it reveals."""

from datetime import datetime

import numpy as np
import polars as pl

from fraudgate.io.input_file import InputFile
from fraudgate.learning.outcomes import DAY_SECONDS

_DELAY_SPREAD = 0.7  # of the logarithm
_SEED = 740_219_583  # a common seed would tie the delays to data that was simulated with it


def backtest_rows(file: InputFile, scored: pl.DataFrame, median_delay_days: float) -> pl.DataFrame:
    """The scored rows, in the columns of `ROW_SCHEMA`, with their ids."""
    if scored["time"].has_nulls():
        file.times()  # says which row has none
    rows = scored.hstack(file.label_records().rename({"is_fraud": "label"}))
    has_times = file.has(file.fields.label_time)
    return rows if has_times else with_simulated_reports(rows, median_delay_days)


def caveats(file: InputFile, rows: pl.DataFrame, start: datetime, delay_days: float) -> list[str]:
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
    if not file.has(file.fields.label_time):
        found.append(
            f"The file has no {file.fields.label_time!r} column, so fraud reports are simulated "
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
