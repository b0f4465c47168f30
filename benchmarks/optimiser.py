"""The exact optimiser against scikit-learn: python -m benchmarks.optimiser [ROWS ...]

Each contender gets the same labels and ready scores, and returns a threshold.
"""

import argparse
import statistics
import time

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer, roc_curve
from sklearn.model_selection import TunedThresholdClassifierCV

from fraudgate import CostMatrix, expected_cost, optimal_threshold_by_cost

COST = CostMatrix()
FRAUD_RATE = 0.02


class ReadyScores(ClassifierMixin, BaseEstimator):
    """Hands back its input, so that the tuner is not charged for any model."""

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        return X


def flat_cost(y, flagged):
    caught = np.count_nonzero(y & flagged)
    missed, false_alarms = np.count_nonzero(y) - caught, np.count_nonzero(flagged) - caught
    return COST.cost_fn * missed + COST.cost_fp * false_alarms


def contenders(y, scores):
    probabilities = np.column_stack((1 - scores, scores))
    tuner = TunedThresholdClassifierCV(
        ReadyScores().fit(probabilities, y),
        scoring=make_scorer(flat_cost, greater_is_better=False),
        cv="prefit",
        refit=False,
    )

    def roc_sweep():
        false_alarm_rate, recall, thresholds = roc_curve(y, scores)
        frauds = np.count_nonzero(y)
        missed, false_alarms = frauds * (1 - recall), (len(y) - frauds) * false_alarm_rate
        return thresholds[np.argmin(COST.cost_fn * missed + COST.cost_fp * false_alarms)]

    return {
        "fraudgate": lambda: optimal_threshold_by_cost(y, scores, COST).threshold,
        "roc_curve sweep": roc_sweep,
        "TunedThresholdClassifierCV": lambda: tuner.fit(probabilities, y).best_threshold_,
    }


def timed(function):
    wall, cpu = time.perf_counter(), time.process_time()
    threshold = function()
    return time.perf_counter() - wall, time.process_time() - cpu, threshold


def compare(rows):
    random = np.random.default_rng(0)
    y = (random.random(rows) < FRAUD_RATE).astype(np.int64)
    scores = 1 / (1 + np.exp(-random.normal(4.0 * y - 4, 1.5)))
    title = f"{rows:,} rows"
    print(f"\n{title:28}   first ms  median ms     CPU ms  x wall   x CPU        cost")
    ours = None
    for name, function in contenders(y, scores).items():
        runs = [timed(function) for _ in range(3 if rows > 100_000 else 51)]
        wall, cpu, threshold = map(statistics.median, zip(*runs, strict=True))
        ours = ours or (wall, cpu)
        print(
            f"{name:28}{runs[0][0] * 1e3:11.2f}{wall * 1e3:11.2f}{cpu * 1e3:11.2f}"
            f"{wall / ours[0]:8.1f}{cpu / ours[1]:8.1f}"
            f"{expected_cost(y, scores >= threshold, COST):12,.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000, 10_000_000])
    for rows in parser.parse_args().rows:
        compare(rows)
