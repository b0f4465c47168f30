"""Pricing archived decisions by the policies that made them."""

from functools import lru_cache

import polars as pl

from fraudgate.learning.money import Pricing, Statement, statement
from fraudgate.policy.policy import Policy
from fraudgate_stream.archive.summary import Summary
from fraudgate_stream.policy_store.policies import PolicyStore

PAGE = 50


def _pricing(policy: Policy) -> Pricing:
    return Pricing(policy.costs, policy.segmentation, policy.review.cost)


class PastPolicies:
    """A version never changes, so its costs are read from the journal once."""

    def __init__(self, store: PolicyStore) -> None:
        self._store = store
        self._pricings: dict[int, Pricing] = {}
        self._lost: dict[int, Policy] = {}  # the stand-in for each version that the journal lacks
        self._get = lru_cache(maxsize=16)(store.get)

    def statement(self, summary: Summary, days: range, live: Policy) -> Statement:
        ledger = summary.ledger.filter(pl.col("day").is_between(days.start, days.stop - 1))
        versions = ledger["policy_version"].unique().sort(descending=True).to_list()
        for version in versions:
            self._read(version, live)
        settings = self._store.settings.recalibrate
        money = statement(ledger, summary.credible, summary.segmentation, self, settings)
        if lost := sorted(self._lost.keys() & versions):
            money.notes.append(
                f"The journal lacks {len(lost):,} of the policy versions, from {lost[0]} to "
                f"{lost[-1]}, so their decisions are priced at later costs."
            )
        return money

    def pricing(self, version: int) -> Pricing:
        return self._pricings[version]

    def policy(self, version: int) -> Policy:
        return self._lost.get(version) or self._get(version)

    def _read(self, version: int, live: Policy) -> None:
        if version not in self._pricings:
            for policy in self._store.history(PAGE, before=version + 1):
                self._pricings[policy.version] = _pricing(policy)
        if version not in self._pricings:
            self._lost[version] = live
            self._pricings[version] = _pricing(live)
