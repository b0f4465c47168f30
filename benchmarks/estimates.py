"""The estimates of `report` and `preview` against the truth: python -m benchmarks.estimates FOLDER

FOLDER is as for benchmarks.backtest. A preview is made each week, with the labels then known, and
again with a label feed that is 15 days behind. It is "right" within 20% or within its interval.
"""

import argparse
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.backtest import DATA, SCENARIOS, load
from benchmarks.scenarios import LABEL, REPORTED, TIME
from fraudgate.learning.estimates import Estimates
from fraudgate.learning.money import Pricing, count_ledger, statement
from fraudgate.learning.outcomes import count_outcomes
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.offline.backtest import backtest, decide_rows
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import tune
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy

SETTINGS = RecalibrateSettings()
COSTS = {"default": CostMatrix("amount", "0.1 * amount + 5"), "flat": CostMatrix("amount", 5)}
BLOCKED = pl.col("blocked")
TRUTH = {
    "fraud_stopped": pl.col("amount").filter(BLOCKED, LABEL).sum(),
    "good_declined": pl.col("amount").filter(BLOCKED, ~LABEL).sum(),
    "false_alarms": (BLOCKED & ~LABEL).sum(),
}
IN_PREVIEW = {"false_alarms": "false_positives"}


class Replay:
    """A backtest's decisions and policies, with the labels that an archive would have had."""

    def __init__(self, scenario, costs):
        blank, self.start = Policy(default=None, costs=costs), scenario.start
        result = backtest(scenario.rows, self.start, blank, SETTINGS, Limits())
        first = tune(Scored.of(scenario.rows.filter(self.start > TIME)), blank)
        self.policies = [first, *filter(None, (run.policy_to_publish for run in result.runs))]
        self.rows = scenario.rows.filter(self.start <= TIME).with_columns(
            blocked=result.decisions["is_fraud"],
            policy_version=result.decisions["policy_version"],
            model=pl.lit(None, pl.String),
            enforced=True,
            weight=1.0,
        )
        self.end = self.rows["time"].max()

    def policy(self, version):
        return self.policies[version]

    def pricing(self, version):
        return Pricing(self.policy(version).costs, self.policy(version).segmentation)

    def archived(self, until, labels_behind=0):
        is_known = ~BLOCKED & (until - timedelta(labels_behind) >= REPORTED)
        rows = self.rows.filter(until >= TIME).with_columns(
            pl.when(is_known).then(pl.col("label", "label_time"))
        )
        segmentation = self.policy(0).segmentation
        return count_ledger(rows, segmentation), count_outcomes(rows, segmentation), segmentation

    def report(self):
        """Each figure's truth, estimate, low and high, over the whole replay."""
        total = statement(*self.archived(self.end), self, SETTINGS).total
        truth = self.rows.select(**TRUTH).row(0, named=True)
        return {name: (truth[name], *dict(total.estimates[name]).values()) for name in TRUTH}

    def preview(self, until, labels_behind=0):
        """The same per day, for the policy then in force on the week before."""
        rows = self.rows.filter(until >= TIME)
        policy = self.policy(rows["policy_version"].max())
        estimates = Estimates(self.archived(until, labels_behind)[1], policy, SETTINGS)
        effect, window = estimates.effect(policy, until), estimates.window
        week = rows.filter(TIME.dt.epoch("d") >= int(window.recent.day.min()))
        week = week.with_columns(blocked=decide_rows(week, policy, until).blocked)
        figures = {}
        for name, truth in week.select(**TRUTH).row(0, named=True).items():
            field = f"{IN_PREVIEW.get(name, name)}_per_day"
            figures[name] = (
                truth / window.recent_days,
                getattr(effect, field),
                *effect.intervals[field],
            )
        return figures


def is_right(truth, estimate, low, high):
    return abs(estimate - truth) <= 0.2 * truth or low <= truth <= high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--costs", nargs="+", choices=COSTS, default=COSTS)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=["No drift"])
    options = parser.parse_args()
    for data in options.data:
        base = load(options.folder / DATA[data][0], DATA[data][1])
        for costs in options.costs:
            for name in options.scenarios:
                print(f"\n{data}, {costs} costs, {name}")
                describe(Replay(SCENARIOS[name](base), COSTS[costs]))


def describe(replay):
    days = range(14, (replay.end - replay.start).days, 7)
    times = [replay.start + timedelta(day + 0.5) for day in days]
    previews = {behind: [replay.preview(time, behind) for time in times] for behind in (0, 15)}
    for name, (truth, estimate, low, high) in replay.report().items():
        error, low, high = (figure / truth - 1 for figure in (estimate, low, high))
        line = f"  {name:14} report {error:+5.0%} ({low:+5.0%} to {high:+5.0%})"
        for behind, weeks in previews.items():
            figures = [week[name] for week in weeks]
            median = np.median([abs(each[1] / max(each[0], 1e-9) - 1) for each in figures])
            right = sum(is_right(*each) for each in figures)
            line += f"; {behind} days behind: median {median:4.0%}, {right}/{len(weeks)} right"
        print(line, flush=True)


if __name__ == "__main__":
    main()
