"""What reviews save, and how well the worker keeps their load: python -m benchmarks.review FOLDER

FOLDER is as for `benchmarks.backtest`. Every review is taken as answered, at the default rates.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.backtest import DATA, SCENARIOS, load
from fraudgate.offline.backtest import LOOP
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.review import Review

COSTS = CostMatrix("amount", "0.15 * amount + 5")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=DATA, default=["IEEE-CIS", "Handbook"])
    parser.add_argument(
        "--scenarios", nargs="+", choices=SCENARIOS, default=["No drift", "Drift +2"]
    )
    parser.add_argument("--per-day", type=float, default=60)
    options = parser.parse_args()
    for data in options.data:
        file, segment = DATA[data]
        whole = load(options.folder / file, segment)
        for name in options.scenarios:
            scenario = SCENARIOS[name](whole)
            without = scenario.run(COSTS).totals[LOOP].cost
            result = replace(scenario, review=Review(max_per_day=options.per_day)).run(COSTS)
            days = result.decisions.group_by(day=pl.col("time").dt.date())
            daily = days.agg(n=(pl.col("action") == "review").sum()).sort("day")["n"]
            weekly = daily.rolling_mean(7)
            print(
                f"{data}, {name}: {1 - result.totals[LOOP].cost / without:.1%} less than the loop "
                f"with no review ({without:,.0f}); {daily.mean():.1f} reviews a day, and from "
                f"{weekly.min():.0f} to {weekly.max():.0f} over any week; runs {result.statuses}",
                flush=True,
            )


if __name__ == "__main__":
    main()
