"""The money lost under the decisions that were emitted, and under two other ways to decide."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import polars as pl

from fraudgate.optimise.sweep import expected_cost
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import split_segment

LIVE, NEVER_RECALIBRATED, AT_HALF = "fraudgate", "never recalibrating", "threshold 0.5"


class Scoreboard:
    def __init__(self, first: Policy, attack_ids: Collection[str]) -> None:
        self._first, self._attack_ids = first, attack_ids
        self.card_tests = self.card_tests_stopped = 0
        self.lost = dict.fromkeys((LIVE, NEVER_RECALIBRATED, AT_HALF), 0.0)
        self.screened = self.blocked = self.frauds = self.frauds_stopped = 0

    def add(self, decided: pl.DataFrame, versions: Mapping[int, Policy]) -> None:
        self.screened += decided.height
        self.blocked += int(decided["is_fraud"].sum())
        self.frauds += int(decided["label"].sum())
        self.frauds_stopped += int((decided["label"] & decided["is_fraud"]).sum())
        card_tests = decided.filter(pl.col("id").is_in(self._attack_ids))
        self.card_tests += card_tests.height
        self.card_tests_stopped += int(card_tests["is_fraud"].sum())
        for (version,), rows in decided.group_by("policy_version"):
            self._add_costs(rows, versions[version])

    def _add_costs(self, rows: pl.DataFrame, policy: Policy) -> None:
        scores, amounts = rows["fraud_probability"].to_numpy(), rows["amount"].to_numpy()
        values = [split_segment(segment)[0] for segment in rows["segment"]]
        now = datetime.now(UTC)
        # The operator's changes apply to both, so that the difference is the worker's alone.
        never_recalibrated = Decider(self._first.replace(overrides=policy.overrides))
        flags = {
            LIVE: rows["is_fraud"].to_numpy(),
            NEVER_RECALIBRATED: never_recalibrated.decide(scores, amounts, values, now).blocked,
            AT_HALF: scores >= 0.5,
        }
        for name, flagged in flags.items():
            self.lost[name] += expected_cost(
                rows["label"],
                flagged,
                policy.costs,
                amounts=amounts,
                segments=values,
                segmentation=policy.segmentation,
            )
