"""Money over a period, for the console and for `fraudgate report`."""

from datetime import UTC, date, datetime
from pathlib import Path

from fraudgate.errors import FraudgateError
from fraudgate.learning.money import as_date, as_day
from fraudgate.offline.reports.money import MoneyReport, write_report
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.operations.files import check_outputs
from fraudgate_stream.operations.past_policies import PastPolicies
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings


def money_report(settings: Settings, first: date, last: date, out: Path) -> MoneyReport:
    """Write the page for the days from `first` to `last`, both included, and return its figures."""
    if first > last:
        raise FraudgateError(f"the period starts on {first}, after it ends on {last}")
    check_outputs([], [out])
    store, days = PolicyStore(settings), range(as_day(first), as_day(last) + 1)
    live = store.require()
    with_window = range(days.start - settings.recalibrate.window_days, days.stop)
    summary = Archive(settings.archive).period(live, with_window)
    money = PastPolicies(store).statement(summary, days, live)
    if money.total is None:
        hours = summary.outcomes.hours["hour"].to_numpy() // 24
        span = [as_date(int(day)) for day in (hours.min(), hours.max())] if len(hours) else None
        held = f"; it has them from {span[0]} to {span[1]}" if span else ""
        raise FraudgateError(f"the archive has no scored decisions from {first} to {last}{held}")
    if missing := len(days) - len(money.days):
        money.notes.append(f"The archive has no decisions on {missing:,} of these days.")
    report = MoneyReport.of(money, first, last, settings.limits, datetime.now(UTC))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_report(out, report)
    return report
