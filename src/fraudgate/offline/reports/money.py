"""The money of a period on one page, for a finance team."""

from datetime import date, datetime
from pathlib import Path
from typing import Any, Self

from markupsafe import Markup
from pydantic import Field

from fraudgate.learning.money import Money, Statement
from fraudgate.offline.reports.page import BLUE, GREEN, ORANGE, RED, chart, write_page
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.types import Document

ESTIMATES = {
    "fraud_stopped": "Fraud money stopped",
    "good_declined": "Good money declined",
    "false_alarms": "Good payments declined",
    "cost_of_flags": "Cost of blocking",
    "saving_against_no_screening": "Saving against no screening",
    "saving_against_half": "Saving against threshold 0.5",
}


class CostsUsed(Document):
    first_day: date
    last_day: date
    costs: CostMatrix


class MoneyReport(Document):
    first_day: date
    last_day: date
    made_at: datetime
    total: Money
    days: dict[date, Money]
    costs: list[CostsUsed]
    limits: Limits = Field(description="As configured now, since a policy does not record them")
    notes: list[str]

    @classmethod
    def of(cls, money: Statement, first: date, last: date, limits: Limits, now: datetime) -> Self:
        assert money.total
        costs = [CostsUsed(first_day=a, last_day=b, costs=costs) for a, b, costs in money.costs]
        return cls(
            first_day=first,
            last_day=last,
            made_at=now,
            total=money.total,
            days=money.days,
            costs=costs,
            limits=limits,
            notes=money.notes,
        )


def write_report(path: str | Path, report: MoneyReport) -> None:
    days = report.days.values()

    def estimate(name: str) -> list[float | None]:
        return [day.estimates[name].value for day in days]

    losses = {
        "Missed fraud (known)": ([day.cost_of_misses for day in days], RED),
        "Blocking (estimate)": (estimate("cost_of_flags"), BLUE),
    }
    blocks = {
        "Fraud (estimate)": (estimate("fraud_stopped"), GREEN),
        "Good (estimate)": (estimate("good_declined"), BLUE),
        "Surge (unknown)": ([day.surge_amount_stopped for day in days], ORANGE),
    }
    write_page(
        path,
        "money.html",
        title="Fraud losses and savings",
        warnings=report.notes,
        report=report,
        names=ESTIMATES,
        cost_chart=_bars(list(report.days), losses),
        block_chart=_bars(list(report.days), blocks),
    )


def _bars(days: list[date], series: dict[str, tuple[Any, str]]) -> Markup:
    traces = [
        {"name": name, "type": "bar", "x": days, "y": values, "marker": {"color": colour}}
        for name, (values, colour) in series.items()
        if any(values)
    ]
    axis = {"tickformat": ",.0f"}
    return chart(traces, barmode="stack", yaxis=axis, hovermode="x unified", showlegend=True)
