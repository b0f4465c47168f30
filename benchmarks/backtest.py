"""The feedback loop against a table never updated: python -m benchmarks.backtest FOLDER

FOLDER holds ieee_scored.parquet and handbook_scored.parquet, with the columns id, time, amount,
score, is_fraud, label_time, part ("history" or "live") and, for IEEE-CIS, category.
"""

import argparse
from pathlib import Path

import polars as pl

from benchmarks.scenarios import Scenario
from fraudgate.io.input_file import read_file
from fraudgate.offline.backtest import LOOP, NEVER_UPDATED, backtest_rows
from fraudgate.offline.scoring import score_file
from fraudgate.policy.policy import Policy
from fraudgate.records.fields import Fields

DATA = {
    "IEEE-CIS": ("ieee_scored.parquet", None),
    "IEEE-CIS by category": ("ieee_scored.parquet", "category"),
    "Handbook": ("handbook_scored.parquet", None),
}


def one_segment(base):
    """The commonest category or, where there is none, amounts from 50 to 100."""
    value = base.rows["value"].mode()[0]
    return pl.col("value") == value if value else pl.col("amount").is_between(50, 100, "left")


SCENARIOS = {
    "No drift": lambda base: base,
    "Drift +2": lambda base: base.drift(2),
    "Drift -2": lambda base: base.drift(-2),
    "One segment +2": lambda base: base.drift(2, one_segment(base)),
    "One segment -2": lambda base: base.drift(-2, one_segment(base)),
    "Gradual +2": lambda base: base.gradual_drift(2),
    "Gradual -2": lambda base: base.gradual_drift(-2),
    "Logits halved": lambda base: base.rescored(lambda logit: logit / 2),
    "Fraud tripled": lambda base: base.more_fraud(3),
    "Five-day attack": lambda base: base.attack(),
    "Median delay 30 days": lambda base: base.slower_reports(3),
    "Median delay 45 days": lambda base: base.slower_reports(4.5),
    "80% of reports lost": lambda base: base.lost_reports(0.8),
    "30-day stall": lambda base: base.stall(30),
    "Stall, slow catch-up": lambda base: base.stall(30, catch_up_days=10),
    "Early good labels": lambda base: base.early_good_labels(),
}


def load(path, segment):
    table = read_file(path, Fields(segment=segment))
    rows = backtest_rows(table, score_file(table, Policy(default=None), None), median_delay_days=10)
    start = rows.filter(table.texts("part") == "live")["time"].dt.truncate("1d").min()
    return Scenario(rows, start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    options = parser.parse_args()
    for data in options.data:
        file, segment = DATA[data]
        base = load(options.folder / file, segment)
        print(f"{data:22} {'never updated':>13} {'loop':>10} {'change':>7}  runs")
        for name in options.scenarios:
            result = SCENARIOS[name](base).run()
            never, loop = (result.totals[policy].cost for policy in (NEVER_UPDATED, LOOP))
            statuses = ", ".join(f"{count} {status}" for status, count in result.statuses.items())
            figures = f"{never:13,.0f} {loop:10,.0f} {loop / never - 1:+7.1%}"
            print(f"{name:22} {figures}  {statuses}", flush=True)


if __name__ == "__main__":
    main()
