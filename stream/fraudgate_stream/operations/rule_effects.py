"""What a rule would do to the latest traffic, and what each rule in force has done."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from fraudgate.learning.rule_effect import RuleEffect, rule_effect
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import DECIDING, NO_RULE, SHADOW, TIGHTENING, Rule
from fraudgate.records.decisions import DecisionBatch
from fraudgate.rules.conditions import fields_named
from fraudgate.rules.matcher import column_key
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.rows import LABELS, WAS_BLOCKED, labelled, with_keys
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.operations.recent_traffic import redecide
from fraudgate_stream.settings import Settings

HISTORY_DAYS = 30
MOST_ROWS = 500_000  # of hits that are priced; past this, a sample stands for them


class Trial(BaseModel):
    """A rule on the latest payments in Kafka, as if it were not in shadow."""

    payments: int
    first_time: datetime
    last_time: datetime
    absent_fields: list[str] = Field(description="No payment has a usable value for these")
    effect: RuleEffect
    notes: list[str]


class RuleRecord(BaseModel):
    name: str
    rule: Rule
    expired: bool
    hits: int | None = Field(description="Decisions that name it. Null if the archive is away")
    last_hit: datetime | None = None
    effect: RuleEffect | None = Field(None, description="Of this rule alone, on today's thresholds")


class RuleListing(BaseModel):
    days: int = Field(HISTORY_DAYS, description="How far back hits are counted")
    rules: list[RuleRecord]
    notes: list[str]


def try_rule(settings: Settings, live: Policy, name: str, rule: Rule, limit: int) -> Trial | None:
    """None if there is no traffic to try it on."""
    others = {key: each for key, each in live.rules.items() if key != name and not each.shadow}
    policies = [
        live.replace(rules=others | {name: rule.model_copy(update={"shadow": in_shadow})})
        for in_shadow in (True, False)
    ]
    fields = fields_named(rule.when)

    def describe(batches: list[DecisionBatch]) -> pl.DataFrame:
        before, after = batches
        columns = before.transactions.columns
        has = {f"has {field}": _has_value(columns, field, len(before.scores)) for field in fields}
        matched = columns["matches"][:, SHADOW] != 0
        return pl.DataFrame(
            has | {"before": before.actions, "after": after.actions, "hit": matched}
        )

    if (rows := redecide(settings, policies, limit, describe)) is None:
        return None
    hits, notes, archive = with_keys(rows.filter("hit")), [], Archive(settings.archive)
    try:
        hits = _with_outcomes(hits, archive)
    except Unavailable as error:
        hits = _with_outcomes(hits, None)
        notes.append(f"The estimates know of no labels: {error}")
    first, last = rows.select(first=pl.min("time"), last=pl.max("time")).row(0)
    return Trial(
        payments=len(rows),
        first_time=first,
        last_time=last,
        absent_fields=[field for field in fields if not rows[f"has {field}"].any()],
        effect=rule_effect(hits, live, settings.recalibrate.report_delay_days, _present(rows)),
        notes=notes,
    )


def _has_value(columns: dict[str, Any], field: str, rows: int) -> np.ndarray:
    """As a number and as text, wherever the rules read it as such."""
    keys = {column_key(field, is_number) for is_number in (True, False)} & columns.keys()
    read = (pl.Series(columns[key], nan_to_null=True).is_not_null().to_numpy() for key in keys)
    return np.asarray(np.any([np.zeros(rows, bool), *read], axis=0))


def _present(decisions: pl.DataFrame) -> datetime:
    """In transaction time, so that replayed history works."""
    newest: datetime = decisions["time"].sort()[len(decisions) * 999 // 1000]
    return min(newest, datetime.now(UTC))


def _with_outcomes(decisions: pl.DataFrame, archive: Archive | None) -> pl.DataFrame:
    """In the columns that `rule_effect` takes, but for the actions."""
    labels = LABELS.to_frame()
    if archive:
        with archive.errors():
            is_wanted = pl.col("key").is_in(decisions["key"].implode())
            labels = archive.labels.scan(archive.labels.files()).filter(is_wanted).collect()
    if "offset" not in decisions:
        decisions = decisions.with_columns(offset=pl.lit(None, pl.Int64))
    decisions, labels = labelled(decisions, labels)
    labels = labels.select("id", "payment", "final", label="is_fraud")
    return decisions.join(labels, ["id", "payment"], "left").with_columns(
        score="fraud_probability",
        value=pl.col("segment").str.replace("/[^/]*$", ""),
        went_through=~(WAS_BLOCKED & pl.col("enforced")),
    )


def list_rules(settings: Settings, policy: Policy, archive: Archive) -> RuleListing:
    now = datetime.now(UTC)
    records = {
        name: RuleRecord(name=name, rule=rule, expired=not rule.holds_at(now), hits=None)
        for name, rule in policy.rules.items()
    }
    notes = []
    try:
        if records:
            _add_hits(records, settings, policy, archive, now)
    except Unavailable as error:
        notes.append(f"Hits cannot be counted: {error}")
    return RuleListing(rules=list(records.values()), notes=notes)


def _add_hits(
    records: dict[str, RuleRecord],
    settings: Settings,
    policy: Policy,
    archive: Archive,
    now: datetime,
) -> None:
    names = pl.concat_str("rule", "shadow_rules", separator=",", ignore_nulls=True).str.split(",")
    is_hit = pl.col("rule").is_not_null() | pl.col("shadow_rules").is_not_null()
    with archive.errors():
        decisions = archive.decisions.scan(archive.decisions.files())
        recent = decisions.filter(pl.col("decided_at") >= now - timedelta(HISTORY_DAYS))
        pairs = recent.filter(is_hit).group_by("rule", "shadow_rules")
        counts = pairs.agg(pl.len(), pl.max("decided_at")).with_columns(name=names).explode("name")
        totals = counts.group_by("name").agg(pl.sum("len"), pl.max("decided_at")).collect()
        # Keys are spread evenly, so those below a bound are a fair sample of each rule's hits.
        shares = {name: min(1, MOST_ROWS / len(totals) / n) for name, n, _ in totals.rows()}
        bounds = {name: int(share * 2**32) - 2**31 for name, share in shares.items()}
        hits = recent.filter(is_hit).with_columns(name=names).explode("name")
        bound = pl.col("name").replace_strict(bounds, default=None, return_dtype=pl.Int64)
        sample = hits.filter(pl.col("key") < bound).collect(engine="streaming")
    last_hits = dict(totals.select("name", "decided_at").rows())
    named = sample.select("id", "name").unique()
    rows = _with_outcomes(sample.drop("name"), archive).join(named, "id")
    for name, record in records.items():
        own, weight = rows.filter(name=name), 1 / shares.get(name, 1)
        record.hits, record.last_hit = round(weight * len(own)), last_hits.get(name)
        if len(own := own.filter(pl.col("model") == policy.model) if policy.model else own):
            own = own.with_columns(**_actions(own, policy, record.rule, now))
            delay = settings.recalibrate.report_delay_days
            record.effect = rule_effect(own, policy, delay, _present(rows), weight)


def _actions(
    hits: pl.DataFrame, policy: Policy, rule: Rule, now: datetime
) -> dict[str, np.ndarray]:
    """Before and after this rule, with no other."""
    decider = Decider(policy.replace(rules={"it": rule.model_copy(update={"shadow": False})}))
    matches = np.full((len(hits), SHADOW + 1), NO_RULE)
    matches[:, DECIDING if rule.action else TIGHTENING] = 0
    payments = hits["score"].to_numpy(), hits["amount"].to_numpy(), hits["value"].to_list(), now
    return {
        "before": decider.decide(*payments).action,
        "after": decider.decide(*payments, matches).action,
    }
