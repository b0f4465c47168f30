"""What past decisions lost and saved: known losses from labels, and estimates apart from them."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
from pydantic import Field

from fraudgate.learning.calibration import DegenerateFitError
from fraudgate.learning.estimates import Estimates
from fraudgate.learning.outcomes import ANSWERED, BY_RULE, IS_RULED, REVIEWED, ROW_SCHEMA, Outcomes
from fraudgate.learning.risk import Estimate, Risk, Terms
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import UnitCosts
from fraudgate.learning.traffic import Traffic, sums
from fraudgate.learning.window import NoTrafficError
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, Segmentation, join_segment
from fraudgate.types import Document, Floats

LEDGER_KEYS = ("day", "policy_version", "model", "value", "band", "blocked", "enforced", "route")
_WEEK = 7
_EPOCH = date(1970, 1, 1)
_STOPPED = pl.col("blocked") & pl.col("enforced")


class Pricing(NamedTuple):
    costs: CostMatrix
    segmentation: Segmentation
    review_cost: float = 0

    def of(self, cells: pl.DataFrame) -> UnitCosts:
        """The costs of each cell's mean payment, which is placed in a band by its amount."""
        amounts, bands = (cells["amount"] / cells["count"]).to_numpy(), self.segmentation.bands
        values = cells["value"].fill_null(ANY)
        names = [join_segment(value, band) for value in values.unique().sort() for band in bands]
        value = values.rank("dense").to_numpy().astype(np.int64) - 1
        segment = value * len(bands) + self.segmentation.band_of(amounts)
        return UnitCosts.of(self.costs, names, segment, amounts)


class Policies(Protocol):
    """The policies that made the decisions, by version."""

    def pricing(self, version: int) -> Pricing: ...
    def policy(self, version: int) -> Policy: ...


class Money(Document):
    """The scored payments of a day or a period. A payment with no fraud label counts as good."""

    decisions: int
    amount: float
    flagged: int = Field(description="Blocks, whether or not they were enforced")
    flag_rate: float
    stopped: int = Field(description="Enforced blocks")
    amount_stopped: float
    stopped_by_rules: int = Field(description="Of those. They are left out of the estimates")
    amount_stopped_by_rules: float
    reviews: int = Field(description="One that ended in a block counts as stopped too")
    reviews_answered: int = Field(description="The others timed out, or are still open")
    cost_of_reviews: float = Field(description="Of those that were answered")
    frauds_missed: int = Field(description="Known frauds that went through, even if flagged")
    fraud_amount_missed: float
    cost_of_misses: float
    realised_cost: float = Field(description="Known: what the payments that went through cost")
    surge_stopped: int = Field(description="Enforced blocks above their segment's usual volume")
    surge_amount_stopped: float
    estimates: dict[str, Estimate]


class Statement(NamedTuple):
    total: Money | None
    days: dict[date, Money]
    costs: list[tuple[date, date, CostMatrix]]  # with the first and last day that they priced
    notes: list[str]


def count_ledger(rows: pl.DataFrame, segmentation: Segmentation) -> pl.DataFrame:
    """Exact sums of the scored rows of `ROW_SCHEMA`, which also have their `policy_version`."""
    amount, count = pl.col("amount"), pl.col("weight").cast(pl.Float64)
    fraud = count * pl.col("label").fill_null(False)
    band = sum(((amount >= edge).cast(pl.Int16) for edge in segmentation.band_edges), pl.lit(0))
    return merge_ledgers(
        rows.drop_nulls(["amount", "score"]).with_columns(
            day=pl.col("time").dt.epoch("d"),
            band=band.cast(pl.Int16),
            route=pl.col("route") if "route" in rows else pl.lit(0, pl.Int8),
            count=count,
            amount=count * amount,
            fraud=fraud,
            fraud_amount=fraud * amount,
        )
    )


def empty_ledger() -> pl.DataFrame:
    rows = ROW_SCHEMA.to_frame().with_columns(policy_version=pl.lit(None, pl.Int64))
    return count_ledger(rows, Segmentation())


def merge_ledgers(*ledgers: pl.DataFrame) -> pl.DataFrame:
    """One row per key. Rows counted again with a weight of -1 cancel out."""
    figures = pl.col("count", "amount", "fraud", "fraud_amount").sum()
    return pl.concat(ledgers).group_by(LEDGER_KEYS).agg(figures).filter(pl.col("count") != 0)


def statement(
    ledger: pl.DataFrame,
    outcomes: Outcomes,
    segmentation: Segmentation,
    policies: Policies,
    settings: RecalibrateSettings,
) -> Statement:
    """The ledger's days, each payment at the costs of the policy that decided it.

    `outcomes` should reach back a window before the ledger, for the calibration of its first days.
    """
    if ledger.is_empty():
        return Statement(None, {}, [], [])
    versions = ledger["policy_version"].unique().sort(descending=True)
    pricings = list(dict.fromkeys(map(policies.pricing, versions[::-1])))
    positions = [pricings.index(policies.pricing(version)) for version in versions]
    ledger = ledger.with_columns(
        pricing=pl.col("policy_version").replace_strict(versions, positions)
    )
    weeks = list(_weekly_risks(ledger, outcomes, segmentation, policies, settings))
    cells = _spread_over_pricings(pl.concat(cells for cells, _ in weeks), ledger)

    days = ledger["day"].unique().sort().to_numpy()
    known: dict[str, Floats] = {}
    terms: dict[str, Floats] = {}
    for position, pricing in enumerate(pricings):
        rows, risks = (frame.filter(pricing=position) for frame in (ledger, cells))
        _add_by_day(known, days, rows, _known(rows, pricing))
        if risks.height:
            _add_by_day(known, days, risks, _surge(risks))
            _add_by_day(terms, days, risks, _estimated(risks, pricing))

    def money(chosen: slice) -> Money:
        figures = {name: each[chosen].sum() for name, each in known.items()}
        figures |= {name: round(figures[name]) for name in _COUNTS}
        return Money(
            flag_rate=figures["flagged"] / figures["decisions"],
            estimates={name: Terms(*t[chosen].sum(axis=0)).estimate() for name, t in terms.items()},
            **figures,
        )

    spans = ledger.group_by("pricing").agg(first=pl.min("day"), last=pl.max("day")).sort("pricing")
    return Statement(
        money(slice(None)),
        {as_date(day): money(slice(at, at + 1)) for at, day in enumerate(days.tolist())},
        [(as_date(first), as_date(last), pricings[at].costs) for at, first, last in spans.rows()],
        [note for _, note in weeks if note],
    )


def as_date(day: int) -> date:
    return _EPOCH + timedelta(day)


def as_day(day: date) -> int:
    return (day - _EPOCH).days


_COUNTS = [name for name, field in Money.model_fields.items() if field.annotation is int]


def _known(rows: pl.DataFrame, pricing: Pricing) -> Mapping[str, Floats]:
    count, amount, fraud, fraud_amount, blocked = (
        rows[name].to_numpy() for name in ("count", "amount", "fraud", "fraud_amount", "blocked")
    )
    stopped = blocked & rows["enforced"].to_numpy()
    by_rule = stopped & (rows["route"] == BY_RULE).to_numpy()
    reviews, answered = (count * (rows["route"].to_numpy() & x > 0) for x in (REVIEWED, ANSWERED))
    missed, allowed = fraud * ~stopped, (count - fraud) * ~stopped
    # Costs are linear in the amount, so the mean payment of each kind prices all of them exactly.
    frauds, goods = (
        pricing.of(
            rows.with_columns(amount=np.where(n, total, amount), count=np.where(n, n, count))
        )
        for n, total in ((fraud, fraud_amount), (count - fraud, amount - fraud_amount))
    )
    return {
        "decisions": count,
        "amount": amount,
        "flagged": count * blocked,
        "stopped": count * stopped,
        "amount_stopped": amount * stopped,
        "stopped_by_rules": count * by_rule,
        "amount_stopped_by_rules": amount * by_rule,
        "reviews": reviews,
        "reviews_answered": answered,
        "cost_of_reviews": answered * pricing.review_cost,
        "frauds_missed": missed,
        "fraud_amount_missed": fraud_amount * ~stopped,
        "cost_of_misses": missed * frauds.fn,
        "realised_cost": missed * frauds.fn + allowed * goods.tn,
    }


def _surge(cells: pl.DataFrame) -> Mapping[str, Floats]:
    count = (cells["share"] * cells["surge"] * cells["stopped"]).to_numpy()
    amount = (cells["amount"] / cells["count"]).to_numpy()
    return {"surge_stopped": count, "surge_amount_stopped": count * amount}


def _estimated(cells: pl.DataFrame, pricing: Pricing) -> Mapping[str, Floats]:
    share, count, unknown, probability, error, stopped = (
        cells[name].cast(pl.Float64).to_numpy()
        for name in ("share", "count", "unknown", "probability", "error", "stopped")
    )
    risk = Risk(share * (count - unknown), share * unknown, probability, error)
    costs, amount = pricing.of(cells), cells["amount"].to_numpy() / count
    # Where blocks were advisory, those of any other threshold would have been so too.
    beyond_half = stopped - (cells["over_half"] * cells["enforced"]).to_numpy()
    fee = pricing.review_cost * cells["answered"].to_numpy()

    def saving(blocked: Floats) -> Floats:
        return risk.terms(blocked * costs.gain - fee, -blocked * costs.harm - fee)

    return {
        "fraud_stopped": risk.terms(stopped * amount, 0),
        "good_declined": risk.terms(0, stopped * amount),
        "false_alarms": risk.terms(0, stopped),
        "cost_of_flags": risk.terms(
            stopped * (costs.fn - costs.gain), stopped * (costs.tn + costs.harm)
        ),
        "saving_against_no_screening": saving(stopped),
        "saving_against_half": saving(beyond_half),
    }


def _add_by_day(
    totals: dict[str, Floats], days: Floats, rows: pl.DataFrame, figures: Mapping[str, Floats]
) -> None:
    day = days.searchsorted(rows["day"].to_numpy())
    for name, values in figures.items():
        by_day = np.apply_along_axis(lambda each: sums(day, each, len(days)), 0, values)
        totals[name] = totals.get(name, 0) + by_day


def _spread_over_pricings(cells: pl.DataFrame, ledger: pl.DataFrame) -> pl.DataFrame:
    """Cells do not know their policy, so a day with two sets of costs is shared by its counts."""
    keys = ["day", "model", "stopped"]
    counts = ledger.group_by("day", "model", "pricing", "enforced", stopped=_STOPPED).agg(
        share=pl.sum("count")
    )
    shares = counts.with_columns(pl.col("share") / pl.sum("share").over(keys))
    return cells.join(shares, on=keys, nulls_equal=True)


def _weekly_risks(
    ledger: pl.DataFrame,
    outcomes: Outcomes,
    segmentation: Segmentation,
    policies: Policies,
    settings: RecalibrateSettings,
) -> Iterator[tuple[pl.DataFrame, str | None]]:
    """Each model's week is judged by a fit to the window that ends with it, with today's labels."""
    week = (pl.max("day") - pl.col("day")) // _WEEK
    weeks = ledger.group_by("model", week=week).agg(
        first=pl.min("day"), last=pl.max("day"), version=pl.max("policy_version")
    )
    for model, _, first, last, version in weeks.sort("first", "model").rows():
        policy = policies.policy(version).replace(model=model)
        if policy.segmentation.band_edges != segmentation.band_edges:
            policy = Policy(default=None, model=model, segmentation=segmentation)
        cells = outcomes.cells.filter(pl.col("model").eq_missing(model), pl.col("day") <= last)
        hours = outcomes.hours.filter(pl.col("hour") // 24 <= last)
        span = f"From {as_date(first)} to {as_date(last)}"
        try:
            estimates = Estimates(Outcomes(cells, outcomes.fraud_reports, hours), policy, settings)
        except (NoTrafficError, DegenerateFitError):
            estimates = None
        judged = (
            _judged(estimates) if estimates else _cells(Traffic.of(cells, segmentation)).clear()
        )
        # No window has what rules decided, or a stray day after a gap or before the traffic began.
        is_stray = IS_RULED | ~pl.col("day").is_in(judged["day"].implode())
        strays = cells.filter(pl.col("day") >= first, is_stray)
        if strays.height:
            judged = pl.concat([judged, _cells(Traffic.of(strays, segmentation))])
        note = None
        if estimates is None or estimates.curve is None:
            note = f"{span} there is no calibration, so blocks may be all fraud or all good."
        elif estimates.stale:
            note = (
                f"{span} labels are stale, so the approved calibration is used: {estimates.stale}."
            )
        week_cells = judged.filter(pl.col("day").is_between(first, last))
        yield week_cells.with_columns(model=pl.lit(model, pl.String)), note


def _judged(estimates: Estimates) -> pl.DataFrame:
    risk, traffic = estimates.risk, estimates.as_scored
    after_verdict = estimates.window.policy.review.risk_after(risk.probability, ~traffic.observed)
    probability = np.where(traffic.route & ANSWERED, after_verdict, risk.probability)
    return _cells(traffic).with_columns(
        unknown=risk.unknown, surge=estimates.surge, probability=probability, error=risk.error
    )


def _cells(traffic: Traffic) -> pl.DataFrame:
    """Of unknown risk."""
    grid = traffic.grid
    return pl.select(
        day=pl.Series(traffic.day, dtype=pl.Int32),
        value=pl.Series(grid.values).gather(grid.value_of[traffic.segment]),
        stopped=~traffic.observed,
        answered=traffic.route & ANSWERED > 0,
        over_half=traffic.flagged(np.zeros(len(grid))),
        count=traffic.count,
        amount=traffic.amount,
        unknown=traffic.count,
        surge=0.0,
        probability=0.0,
        error=0.0,
    )
