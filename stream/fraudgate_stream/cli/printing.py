"""The results of operations and recalibrations, written for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fraudgate.errors import printable, printable_lines
from fraudgate.formatting import money, percent, score
from fraudgate.policy.costs import CELLS, CostMatrix
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import EVERYTHING
from fraudgate_stream.operations.difference import (
    Difference,
    describe_band,
    describe_override,
    mode_name,
)
from fraudgate_stream.operations.editor import Change
from fraudgate_stream.operations.overrides import active_overrides

if TYPE_CHECKING:  # these import the archive, which would slow `thresholds set`
    from fraudgate.learning.run import Proposal
    from fraudgate_stream.archive.runs import RecordedRun
    from fraudgate_stream.operations.dead_letters import Letters
    from fraudgate_stream.operations.explain import Explanation
    from fraudgate_stream.operations.history import Version
    from fraudgate_stream.operations.profiles import KeyProfile
    from fraudgate_stream.operations.reviews import CaseView, QueueSummary
    from fraudgate_stream.operations.status import Status
    from fraudgate_stream.operations.tokens import Holder

MOVES_SHOWN = 24
RUN_SEGMENTS_SHOWN = 12


def say(text: str) -> None:
    print(printable(text))


def format_time(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z" if time else ""


def print_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [["" if cell is None else printable(cell) for cell in row] for row in rows]
    if lines:
        lines = [list(header), *lines] if header else lines
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  " + "  ".join(map(str.ljust, line, widths)).rstrip())
        print()


def print_costs(costs: CostMatrix) -> None:
    rows = {EVERYTHING: asdict(costs), **costs.segments}
    print_rows(("Costs", *CELLS), ((name, *map(cells.get, CELLS)) for name, cells in rows.items()))


def print_policy(policy: Policy) -> None:
    now, bands = datetime.now(UTC), policy.segmentation.bands
    created = format_time(policy.created_at)
    say(f"Version {policy.version}, {created}, {policy.author}: {policy.reason}")
    facts = [
        ("Model", policy.model or "none: events carry their scores"),
        ("Default", score(policy.default)),
        ("Worker", "paused until `thresholds resume`" if policy.paused else "may publish"),
    ]
    facts += [] if policy.enforced is None else [("Mode", mode_name(policy.enforced))]
    facts += [("Reviews", str(policy.review))] if policy.uses_review else []
    print_rows((), facts)
    print_costs(policy.costs)
    rules = policy.active_rules(now).items()
    print_rows(("Rule", "Does", "Author", "Reason"), ((k, v, v.author, v.reason) for k, v in rules))
    overrides = active_overrides(policy, now).items()
    print_rows(
        ("Override", "Threshold", "Author", "Reason"),
        ((name, describe_override(o), o.author, o.reason) for name, o in overrides),
    )
    print_rows(
        ("In force", *bands),
        (
            (value, *(score(policy.threshold_for(f"{value}/{band}", now)) for band in bands))
            for value in ("*", *policy.segment_values)
        ),
    )
    print_rows(
        ("Reviewed", *bands),
        (
            (value, *(describe_band(policy, f"{value}/{band}", now) for band in bands))
            for value in ("*", *policy.segment_values)
            if policy.review_bands
        ),
    )


def print_difference(difference: Difference, limit: int | None = MOVES_SHOWN) -> None:
    print_rows(
        ("Setting", "Before", "After"),
        ((a.name, a.before or "none", a.after or "none") for a in difference.amendments),
    )
    shown = difference.moves[:limit]
    print_rows(
        ("Segment", "Before", "After", ""),
        (
            (m.segment, score(m.before), score(m.after), "tighter" if m.tightens else "looser")
            for m in shown
        ),
    )
    print_rows(
        ("Review band", "Before", "After"),
        ((a.name, a.before or "none", a.after or "none") for a in difference.review_bands[:limit]),
    )
    if not shown:
        say("No segment's threshold changes.")
    elif hidden := len(difference.moves) - len(shown):
        say(f"{hidden:,} more segments change; --json lists them all.")


def print_change(change: Change) -> None:
    say(f"Published version {change.version}.")
    if change.before:
        print_difference(change.difference)
    for screener in change.screeners:
        if (screener.version or 0) < (change.version or 0):
            say(f"{screener.screener} has not adopted it yet; see `fraudgate status`.")
        else:
            delay = f" in {screener.adoption_ms:.0f} ms" if screener.adoption_ms else ""
            say(f"{screener.screener} adopted it{delay}.")
    for note in change.notes if change.screeners else [*change.notes, "No screener is running."]:
        say(note)


def print_key_profile(found: "KeyProfile") -> None:
    say(f"Profile {found.profile}, as of {format_time(found.at)}:")
    print_inputs(found.inputs)


def print_inputs(inputs: dict[str, float | None]) -> None:
    known = ((name, value) for name, value in inputs.items() if value is not None)
    print_rows((), [(name, f"{value:,.4f}".rstrip("0").rstrip(".")) for name, value in known])


def print_explanation(explanation: "Explanation") -> None:
    payments = [decision["payment"] for decision in explanation.decisions]
    is_reused = max(payments) > 1
    for position, decision in enumerate(explanation.decisions):
        name = explanation.id + f", payment {decision['payment']}" * is_reused
        is_repeat = decision["payment"] in payments[:position]
        action = decision["action"] + ("" if decision["enforced"] else " (advisory)")
        say(f"{name}: {action}" + " (redelivered; the first counts)" * is_repeat)
        policy = decision["policy"]
        origin = f", {policy.author}: {policy.reason}" if policy else ""
        facts = {
            "Score": decision["fraud_probability"],
            "Threshold": decision["threshold"] if decision["threshold"] is not None else "none",
            "From": policy and policy.rule,
            "In shadow": decision["shadow_rules"],
            "Segment": decision["segment"],
            "Amount": decision["amount"],
            "Policy": f"version {decision['policy_version']}{origin}",
            "Model": decision["model"],
            "Time": format_time(decision["time"]),
            "Decided": format_time(decision["decided_at"]),
        }
        print_rows((), [fact for fact in facts.items() if fact[1] is not None])
    if explanation.case:
        print_case_state(explanation.case)
    print_inputs(explanation.profiles or {})
    print_rows(
        ("Label", "Known at", "Source", "Final", "Payment" * is_reused),
        (
            (
                "fraud" if x["is_fraud"] else "good",
                format_time(x["label_time"]),
                x["source"],
                x["final"],
                (x["payment"] or "unknown") if is_reused else None,
            )
            for x in explanation.labels
        ),
    )
    for note in explanation.notes if explanation.labels else [*explanation.notes, "No label yet."]:
        say(note)


def print_case_state(case: "CaseView") -> None:
    if verdict := case.verdict:
        say(f"{case.id} {verdict} at {format_time(verdict.at)}.")
        if verdict.note:
            say(f"Note: {verdict.note}")
        if not verdict.delivered:
            say("The verdict is recorded, and a collector will send it.")
        return
    if case.claimed_by:
        say(f"{case.id} is held by {case.claimed_by} until {format_time(case.claimed_until)}.")
    else:
        say(f"{case.id} waits for a reviewer.")
    say(f"Unless answered by {format_time(case.due_at)}, it is {case.default_action}ed.")


def print_queue(queue: "QueueSummary") -> None:
    rest = (
        f", with {money(queue.at_stake)} at stake. Held: {queue.claimed:,}. "
        f"The first is due at {format_time(queue.next_due_at)}"
    )
    say(f"Open cases: {queue.open:,}{rest if queue.open else ''}.")


def print_run(run: "RecordedRun") -> None:
    say(f"Run of {format_time(run.at)} on version {run.policy_version}: {run.reason}")
    evidence = run.evidence
    facts = [
        ("Transactions", f"{evidence.transactions:,}"),
        ("Fraud labels", f"{evidence.fraud_labels:,}"),
    ]
    if evidence.report_delay_days:
        facts.append(("Median report delay", f"{evidence.report_delay_days:.1f} days"))
    if evidence.expected_reports:
        facts.append(("Reports", f"{evidence.reports} of {evidence.expected_reports:.0f} expected"))
    if run.proposal:
        saving = run.proposal.saving
        interval = f"90% interval {money(saving.low)} to {money(saving.high)}"
        facts.append(("Estimated saving a day", f"{money(saving.per_day)} ({interval})"))
        facts.append(("Flag rate", percent(run.proposal.flag_rate)))
    print_rows((), facts)


def print_status(status: "Status") -> None:
    say("All is well." if status.ok else "Needs attention:")
    print_rows((), [(problem,) for problem in status.problems])
    if policy := status.policy:
        say(f"Policy version {policy.version}, {policy.author}: {policy.reason}")
        say(
            f"Mode: {policy.mode}. Active overrides: {policy.active_overrides}. "
            f"Active rules: {policy.active_rules}. Model: {policy.model or 'none'}."
        )
    print_rows(
        ("Process", "Version", "Adopted in", "Per second", "p99", "Dead letters"),
        (
            (
                process.name,
                process.policy_version,
                process.adoption_ms and f"{process.adoption_ms:,.0f} ms",
                f"{process.per_second:,.0f}"
                if process.role in ("screen", "serve", "collect")
                else None,
                process.latency_p99_ms and f"{process.latency_p99_ms:,.0f} ms",
                ", ".join(f"{cause} {count:,}" for cause, count in process.dead_letters.items()),
            )
            for process in status.members
        ),
    )
    if status.lag:
        say("Waiting: " + ", ".join(f"{count:,} for {role}" for role, count in status.lag.items()))
    if status.reviews:
        print_queue(status.reviews)
    for warning in status.warnings:
        say(f"Warning: {warning}.")
    for note in status.notes:
        say(f"Note: {note}.")


def print_history(versions: list["Version"]) -> None:
    has_mode = any(version.enforced is not None for version in versions)
    print_rows(
        ("Version", "Time", "Author", "Tighter", "Looser", "Mode" * has_mode, "Reason"),
        (
            (
                *(v.version, format_time(v.created_at), v.author, v.tightened, v.loosened),
                None if v.enforced is None else mode_name(v.enforced),
                v.reason,
            )
            for v in versions
        ),
    )
    if not versions:
        say("The journal holds no such version.")


def print_letters(listing: "Letters") -> None:
    print_rows(
        ("Time", "Source", "State", "Reason"),
        (
            (format_time(x.time), f"{x.topic}:{x.partition}:{x.offset}", x.state, x.reason)
            for x in listing.letters
        ),
    )
    say(f"Dead letters since the last resend: {listing.pending:,}.")


def print_holders(holders: list["Holder"]) -> None:
    print_rows(
        ("Name", "Role", "Created", "By"),
        ((h.name, h.role, format_time(h.created_at), h.created_by) for h in holders),
    )
    if not holders:
        say("There are no tokens; `fraudgate tokens create NAME --role operator` makes one.")


def describe_run(run: "RecordedRun", policy: Policy) -> str:
    """`policy` is the one that the run started from."""
    reason = run.reason.removeprefix("warming up: ")
    lines = [f"{_run_headline(run)}: {reason}", ""]
    lines += [f"  {name:10} {text}" for name, text in _run_facts(run)]
    if shown := run.move or run.proposal:
        lines += ["", *_changes(policy, shown.policy, "New" if run.move else "Proposed")]
    lines += [f"\nalert: {alert.message}" for alert in run.alerts if alert.message not in reason]
    if run.needs_operator and not run.dry_run:
        lines.append("\nA proposal waits for an operator; see `fraudgate proposals show`.")
    return printable_lines("\n".join(lines))


def _run_headline(run: "RecordedRun") -> str:
    if run.status != "published":
        return run.status.replace("_", " ").capitalize()
    return "Would publish" if run.dry_run else f"Published version {run.published_version}"


def _run_facts(run: "RecordedRun") -> Iterator[tuple[str, str]]:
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


def _effect(proposal: "Proposal") -> str:
    saving = proposal.saving
    return (
        f"saves an estimated {money(saving.per_day)} a day (90% interval {money(saving.low)} "
        f"to {money(saving.high)}) and flags {percent(proposal.flag_rate)}"
    )


def _changes(old: Policy, new: Policy, title: str) -> Iterator[str]:
    """The thresholds that move the most."""
    thresholds = {
        segment: (old.learned_threshold(segment), new.learned_threshold(segment))
        for segment in (*new.thresholds, *old.thresholds)
    }
    moved = [segment for segment, (before, after) in thresholds.items() if before != after]
    moved.sort(key=lambda segment: min(thresholds[segment]) - min(max(thresholds[segment]), 1))
    width = max(map(len, ["Segment", *moved[:RUN_SEGMENTS_SHOWN]]))
    yield f"  {'Segment':{width}} {'Before':>13} {title:>13}"
    for segment in moved[:RUN_SEGMENTS_SHOWN]:
        before, after = map(score, thresholds[segment])
        yield f"  {segment:{width}} {before:>13} {after:>13}"
    if len(moved) > RUN_SEGMENTS_SHOWN:
        yield f"  and {len(moved) - RUN_SEGMENTS_SHOWN:,} more; --json lists them all"
