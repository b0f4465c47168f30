"""A run, for a person at a terminal."""

from collections.abc import Iterator

from fraudgate.errors import printable_lines
from fraudgate.formatting import money, percent, score
from fraudgate.learning.run import Proposal
from fraudgate.policy.policy import Policy
from fraudgate_stream.archive.runs import RecordedRun

MOST_SEGMENTS = 12


def describe_run(run: RecordedRun, policy: Policy) -> str:
    """`policy` is the one that the run started from."""
    reason = run.reason.removeprefix("warming up: ")
    lines = [f"{_headline(run)}: {reason}", ""]
    lines += [f"  {name:10} {text}" for name, text in _facts(run)]
    if shown := run.move or run.proposal:
        lines += ["", *_changes(policy, shown.policy, "New" if run.move else "Proposed")]
    lines += [f"\nalert: {alert.message}" for alert in run.alerts if alert.message not in reason]
    if run.needs_operator and not run.dry_run:
        lines.append("\nA proposal waits for an operator; see `fraudgate proposals show`.")
    return printable_lines("\n".join(lines))


def _headline(run: RecordedRun) -> str:
    if run.status != "published":
        return run.status.replace("_", " ").capitalize()
    return "Would publish" if run.dry_run else f"Published version {run.published_version}"


def _facts(run: RecordedRun) -> Iterator[tuple[str, str]]:
    counts, evidence = run.counts, run.evidence
    yield "Policy", f"version {run.policy_version}"
    labels = f"{counts.labelled:,} labelled, {counts.unmatched_labels:,} labels unmatched"
    yield "Archive", f"{counts.decisions:,} decisions, {labels}"
    if run.transaction_time:
        seen = f"{evidence.transactions:,} transactions, {evidence.fraud_labels:,} fraud labels"
        yield "Window", f"{seen}, up to {run.transaction_time:%Y-%m-%d %H:%M} UTC"
    if evidence.report_delay_days is not None:
        yield "Delay", f"half of fraud is reported within {evidence.report_delay_days:.1f} days"
    if run.move:
        yield "Move", _effect(run.move)
    if run.proposal and (run.needs_operator or not run.move):
        yield "Proposal", _effect(run.proposal)


def _effect(proposal: Proposal) -> str:
    saving = proposal.saving
    return (
        f"saves an estimated {money(saving.per_day)} a day (90% interval {money(saving.low)} "
        f"to {money(saving.high)}) and flags {percent(proposal.flag_rate)}"
    )


def _changes(old: Policy, new: Policy, title: str) -> Iterator[str]:
    """The thresholds that move the most."""
    cuts = {
        segment: (old.learned_threshold(segment), new.learned_threshold(segment))
        for segment in (*new.thresholds, *old.thresholds)
    }
    moved = [segment for segment, (before, after) in cuts.items() if before != after]
    moved.sort(key=lambda segment: min(cuts[segment]) - min(max(cuts[segment]), 1))
    width = max(map(len, ["Segment", *moved[:MOST_SEGMENTS]]))
    yield f"  {'Segment':{width}} {'Before':>13} {title:>13}"
    for segment in moved[:MOST_SEGMENTS]:
        before, after = map(score, cuts[segment])
        yield f"  {segment:{width}} {before:>13} {after:>13}"
    if len(moved) > MOST_SEGMENTS:
        yield f"  and {len(moved) - MOST_SEGMENTS:,} more; --json lists them all"
