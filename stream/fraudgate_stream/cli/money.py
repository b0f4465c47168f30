"""Previews and reports of money, written for a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from fraudgate.formatting import money, percent
from fraudgate_stream.cli.printing import print_difference, print_rows, say
from fraudgate_stream.operations.analysis import Preview

if TYPE_CHECKING:  # this loads the templates, which a preview does not need
    from fraudgate.offline.reports.money import MoneyReport

EFFECTS = {
    "Flags": "flags_per_day",
    "Flag rate": "flag_rate",
    "Reviews": "reviews_per_day",
    "Fraud money stopped (estimate)": "fraud_stopped_per_day",
    "Good money declined (estimate)": "good_declined_per_day",
    "Good customers hit (estimate)": "false_positives_per_day",
    "Net cost (estimate)": "cost_per_day",
    "Surge: payments": "surge_per_day",
    "Surge: flags": "surge_flags_per_day",
    "Surge: money flagged": "surge_amount_flagged_per_day",
}


def print_preview(preview: Preview) -> None:
    say(f"Preview against version {preview.based_on}. Nothing is published.")
    print_effect(preview)


def print_effect(preview: Preview) -> None:
    print_difference(preview.difference)
    if (before := preview.effect_before) and (after := preview.effect_after):
        rows = []
        for name, figure in EFFECTS.items():
            was, becomes = getattr(before, figure), getattr(after, figure)
            write = percent if figure == "flag_rate" else money
            if was is None or becomes is None:
                rows.append((name, "too few labels", "", "", ""))
            elif figure == "reviews_per_day" and not (was or becomes):
                continue
            elif after.surge_per_day or not figure.startswith("surge"):
                change = "+" * (becomes > was) + write(becomes - was)
                interval = " to ".join(map(write, after.intervals.get(figure, ())))
                rows.append((name, write(was), write(becomes), change, interval))
        print_rows(("Per day", "Before", "After", "Change", "After, at 90%"), rows)
        if after.surge_per_day:
            say("A surge is traffic above a segment's usual volume. The estimates leave it out.")
    if len({move.tightens for move in preview.difference.moves}) > 1:
        say("This tightens some segments and loosens others.")
    for note in (*preview.notes, preview.caveat):
        say(note)


def print_report(report: "MoneyReport", written: Path) -> None:
    from fraudgate.offline.reports.money import ESTIMATES

    total = report.total
    say(f"From {report.first_day} to {report.last_day}:")
    known = [
        ("Scored", total.decisions, total.amount),
        ("Blocked", total.stopped, total.amount_stopped),
        ("Of those, in a surge", total.surge_stopped, total.surge_amount_stopped),
        ("Of those, by a rule", total.stopped_by_rules, total.amount_stopped_by_rules),
        ("Fraud that went through", total.frauds_missed, total.fraud_amount_missed),
    ]
    rows = [(name, f"{count:,}", money(amount)) for name, count, amount in known]
    rows.append(("Cost of what went through", "", money(total.realised_cost)))
    if total.reviews:
        answered = f"{total.reviews_answered:,} of {total.reviews:,}"
        rows.append(("Cost of the reviews answered", answered, money(total.cost_of_reviews)))
    print_rows(("Known", "Payments", "Money"), rows)
    print_rows(
        ("Estimated", "", "90% interval"),
        (
            (
                ESTIMATES[name],
                "unknown" if each.value is None else money(each.value),
                f"{money(each.low)} to {money(each.high)}",
            )
            for name, each in total.estimates.items()
        ),
    )
    for used in report.costs:
        say(f"From {used.first_day} to {used.last_day}, {used.costs}.")
    for line in (f"Limits configured now: {report.limits}.", *report.notes, f"Wrote {written}"):
        say(line)
