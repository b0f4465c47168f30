"""When each fraud would have been reported, for files that do not say."""

import numpy as np
import polars as pl

from fraudgate.learning.outcomes import DAY_SECONDS

_DELAY_SPREAD = 0.7  # of the logarithm
_SEED = 740_219_583  # a common seed would tie the delays to data that was simulated with it


def with_simulated_reports(rows: pl.DataFrame, median_days: float) -> pl.DataFrame:
    """Report each fraud after a lognormal delay."""
    random = np.random.default_rng(_SEED)
    delays = random.lognormal(np.log(median_days), _DELAY_SPREAD, len(rows))
    # Delays are dealt out in time order, so that no row's depends on the rows after it.
    turn = pl.col("time").rank("ordinal") - 1
    delay = pl.duration(seconds=pl.lit((delays * DAY_SECONDS).astype(np.int64)).gather(turn))
    return rows.with_columns(label_time=pl.when("label").then(pl.col("time") + delay))
