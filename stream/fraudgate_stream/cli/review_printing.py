"""The review queue and its cases, written for a terminal."""

from typing import TYPE_CHECKING

from fraudgate.formatting import score
from fraudgate_stream.cli.printing import (
    format_time,
    print_case_state,
    print_inputs,
    print_queue,
    print_rows,
    say,
)

if TYPE_CHECKING:
    from fraudgate_stream.operations.review_context import CaseContext
    from fraudgate_stream.operations.reviews import Listing


def print_listing(listing: "Listing") -> None:
    print_rows(
        ("Transaction", "Amount", "Score", "Rule", "Due", "Held by"),
        (
            (
                case.id,
                _amount(case.decision["amount"]),
                _score(case.decision["fraud_probability"]),
                case.decision["rule"],
                format_time(case.due_at),
                case.claimed_by,
            )
            for case in listing.cases
        ),
    )
    print_queue(listing)


def print_context(context: "CaseContext") -> None:
    decision, rule = context.case.decision, context.rule
    print_case_state(context.case)
    facts = {
        "Amount": _amount(decision["amount"]),
        "Score": _score(decision["fraud_probability"]),
        "Threshold": score(decision["threshold"]),
        "Segment": decision["segment"],
        "Rule": f"{decision['rule']}: {rule.when} ({rule.reason})" if rule else decision["rule"],
        "Time": format_time(decision["time"]),
        "Enforced": None if decision["enforced"] else "no, this is advisory",
    }
    print_rows((), [fact for fact in facts.items() if fact[1] is not None])
    print_inputs(context.profiles or {})
    for name, payments in context.recent.items():
        say(f"Other payments of this {name}:" + ("" if payments else " none."))
        print_rows(
            ("Time", "Transaction", "Amount", "Score", "Decision", "Label", "Source"),
            (
                (
                    *(format_time(x["time"]), x["id"], _amount(x["amount"])),
                    *(_score(x["fraud_probability"]), x["action"], x["label"], x["source"]),
                )
                for x in payments
            ),
        )
    for note in context.notes:
        say(note)


def _amount(amount: float | None) -> str | None:
    return None if amount is None else f"{amount:,.2f}"


def _score(value: float | None) -> str | None:
    return None if value is None else score(value)
