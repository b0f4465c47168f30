"""The feedback loop against a table never updated: python -m benchmarks.backtest FOLDER

FOLDER holds ieee_scored.parquet and handbook_scored.parquet, with the columns id, time, amount,
score, is_fraud, label_time, part ("history" or "live") and, for IEEE-CIS, category.

Each figure is the change in cost, in percent. A twentieth of the rows is drawn several times, and
shown as the mean and its standard error. The alerts that any run raised follow it.
"""

import argparse
import json
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.scenarios import FLAT, MARGIN, Scenario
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
    "Low-risk traffic leaves": lambda base: base.low_risk_leaves(),
    "Low-risk traffic joins": lambda base: base.low_risk_joins(),
    "Attack under a limit": lambda base: base.blocked_attack(max_flag_rate=0.25),
    "Another scale": lambda base: base.on_another_scale(lambda logit: 4 * logit - 20),
    "Mostly zeros, drift +2": lambda base: base.mostly_zeros().drift(2),
    "One amount of 1e308": lambda base: base.one_huge_amount(),
}
COSTS = {"flat": FLAT, "default": MARGIN}


def load(path, segment):
    table = read_file(path, Fields(segment=segment))
    rows = backtest_rows(table, score_file(table, Policy(default=None), None), median_delay_days=10)
    start = rows.filter(table.texts("part").joined() == "live")["time"].dt.truncate("1d").min()
    return Scenario(rows, start)


def measure(scenario, costs):
    result = scenario.run(costs)
    attack = result.decisions.filter(id="attack")["is_fraud"]
    return {
        "loop": result.totals[LOOP].cost,
        "never_updated": result.totals[NEVER_UPDATED].cost,
        "attack_blocked": attack.mean(),
        "statuses": result.statuses,
        "alerts": Counter(alert.kind for run in result.runs for alert in run.alerts),
    }


def describe(results):
    changes = [100 * (each["loop"] / each["never_updated"] - 1) for each in results]
    error = f" ± {np.std(changes, ddof=1) / len(changes) ** 0.5:.1f}" if changes[1:] else ""
    notes = sorted({kind for each in results for kind in each["alerts"]})
    if shares := [each["attack_blocked"] for each in results if each["attack_blocked"] is not None]:
        notes.append(f"at least {min(shares):.1%} of the attack blocked")
    return f"{np.mean(changes):+.1f}{error}".ljust(14) + ", ".join(notes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--costs", nargs="+", choices=COSTS, default=COSTS)
    parser.add_argument("--one-in", nargs="+", type=int, default=[1, 20], help="rows to keep")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--save", type=Path, help="add a line of JSON for each result, as it ends")
    options = parser.parse_args()
    for data in options.data:
        file, segment = DATA[data]
        whole = load(options.folder / file, segment)
        for one_in, costs in product(options.one_in, options.costs):
            bases = [whole.thinned(one_in, seed) for seed in range(min(options.seeds, one_in))]
            print(f"{data}, 1 row in {one_in}, {costs} costs")
            for name in options.scenarios:
                results = [measure(SCENARIOS[name](base), COSTS[costs]) for base in bases]
                print(f"  {name:26}{describe(results)}", flush=True)
                if options.save:
                    case = {"data": data, "one_in": one_in, "costs": costs, "scenario": name}
                    with options.save.open("a") as saved:
                        print(json.dumps(case | {"seeds": results}), file=saved)


if __name__ == "__main__":
    main()
