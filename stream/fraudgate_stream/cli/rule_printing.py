"""Rules' previews and records, written for a terminal."""

from fraudgate.formatting import money, percent
from fraudgate.learning.risk import Estimate
from fraudgate_stream.cli.printing import format_time, print_rows, say
from fraudgate_stream.operations.rule_effects import RuleListing
from fraudgate_stream.operations.rules import RulePreview

FEW_LABELS = (
    "Too few labels say what the matches are. Estimates then rest on their scores alone, and the "
    "range runs from all good to all fraud."
)


def _cells(estimate: Estimate) -> tuple[str, str]:
    value = "unknown" if estimate.value is None else money(estimate.value)
    return value, f"{money(estimate.low)} to {money(estimate.high)}"


def print_rule_preview(preview: RulePreview) -> None:
    say(f"Preview against version {preview.based_on}. Nothing is published.")
    if trial := preview.trial:
        effect, span = trial.effect, map(format_time, (trial.first_time, trial.last_time))
        say(f"On the latest {trial.payments:,} payments, from {' to '.join(span)}:")
        rows = [
            ("Matches", f"{effect.matches:,}", percent(effect.matches / trial.payments)),
            ("Of those, known frauds", f"{effect.known_frauds:,}", ""),
            ("Decisions changed", f"{effect.changed:,}", f"worth {money(effect.amount_changed)}"),
            ("Fraud money stopped (estimate)", *_cells(effect.fraud_stopped)),
            ("Good money declined (estimate)", *_cells(effect.good_declined)),
            ("Gain (estimate)", *_cells(effect.gain)),
        ]
        print_rows((), rows)
        if effect.changed and not effect.has_evidence:
            say(FEW_LABELS)
        say(f"Costs: {preview.costs}.")
    for note in preview.notes:
        say(note)
    for doubt in preview.doubts:
        say(f"`rules add` will need --confirm: {doubt}.")


def print_rule_listing(listing: RuleListing) -> None:
    print_rows(
        ("Rule", "Does", "Author", "Reason"),
        (
            (x.name, f"{'expired: ' * x.expired}{x.rule}", x.rule.author, x.rule.reason)
            for x in listing.rules
        ),
    )
    print_rows(
        (f"In {listing.days} days", "Hits", "Last hit", "Changed", "Gain (estimate)", "Range"),
        (
            (
                x.name,
                f"{x.hits:,}",
                format_time(x.last_hit),
                *((f"{x.effect.changed:,}", *_cells(x.effect.gain)) if x.effect else ("",) * 3),
            )
            for x in listing.rules
            if x.hits is not None
        ),
    )
    unsure = [
        x.name for x in listing.rules if x.effect and x.effect.changed and not x.effect.has_evidence
    ]
    for line in [f"For {', '.join(unsure)}: {FEW_LABELS}"] * bool(unsure) + listing.notes:
        say(line)
    if not listing.rules:
        say("There are no rules; `fraudgate rules add` makes one.")
