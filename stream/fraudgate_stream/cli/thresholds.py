"""Commands that read and change the live policy."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate_stream.cli.common import (
    ConfigOption,
    LimitOption,
    ReasonOption,
    Reply,
    author_or_user,
    command,
    editor_from,
    editor_of_latest,
    either,
    published,
    settings_from,
)

if TYPE_CHECKING:
    from fraudgate_stream.operations.thresholds import Thresholds
    from fraudgate_stream.policy_store.policies import PolicyStore
    from fraudgate_stream.settings import Settings

app = typer.Typer(help="Read and change the live policy.", no_args_is_help=True)

SegmentArgument = Annotated[str, typer.Argument(help="Such as travel/100-250, travel or '*/*'.")]
AtMostOption = Annotated[
    bool, typer.Option("--at-most", help="A ceiling: lower learned thresholds stay.")
]
NewOption = Annotated[bool, typer.Option("--new", help="The segment is new, not mistyped.")]
CostOption = Annotated[str | None, typer.Option(help='A number, or such as "amount + 15".')]
CostSegmentOption = Annotated[str | None, typer.Option(help="Change this segment's costs only.")]


def _given(**costs: str | None) -> dict[str, str]:
    return {name: cost for name, cost in costs.items() if cost is not None}


def _store(config: ConfigOption = None) -> "PolicyStore":
    from fraudgate_stream.policy_store.policies import PolicyStore

    return PolicyStore(settings_from(config))


def _threshold(text: str) -> float | None:
    try:
        return None if text.lower() in ("none", "null") else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a number from 0 to 1, or none") from None


@command(app, given=_store)
def show(
    store: "PolicyStore",
    version: Annotated[int | None, typer.Argument(help="Default: the one in force.")] = None,
) -> Reply:
    """Show the policy."""
    from fraudgate_stream.cli.printing import print_policy

    return Reply(store.require(version), print_policy)


# So that a negative value is refused as a value, not as an option.
@command(app, "set", context_settings={"ignore_unknown_options": True}, given=editor_from)
def set_override(
    editor: "Thresholds",
    segment: SegmentArgument,
    value: Annotated[str, typer.Argument(help="From 0 to 1, or none to flag nothing.")],
    reason: ReasonOption,
    expires: Annotated[str | None, typer.Option(help="Such as 30m, 4h, 7d or a time.")] = None,
    at_most: AtMostOption = False,
    exact: Annotated[bool, typer.Option("--exact", help="Even where this loosens.")] = False,
    new: NewOption = False,
) -> Reply:
    """Override a segment's threshold, until it is cleared or expires."""
    mode = either(at_most=at_most, exact=exact)
    return published(editor.set(segment, _threshold(value), reason, mode, expires, new))


@command(app, given=editor_from)
def clear(editor: "Thresholds", segment: SegmentArgument, reason: ReasonOption = "") -> Reply:
    """Remove an override."""
    return published(editor.clear(segment, reason))


@command(app, given=editor_from)
def publish(
    editor: "Thresholds",
    file: Annotated[Path, typer.Argument(help="A threshold.json, in full or short form.")],
    reason: ReasonOption = "",
) -> Reply:
    """Replace the learned thresholds. Overrides stay."""
    return published(editor.publish(editor.read_file(file), reason or f"Publish {file.name}"))


@command(app)
def preview(
    settings: "Settings",
    target: Annotated[str | None, typer.Argument(metavar="SEGMENT|FILE")] = None,
    value: Annotated[str | None, typer.Argument(help="The segment's new threshold.")] = None,
    at_most: AtMostOption = False,
    exact: Annotated[bool, typer.Option("--exact", help="The default here.")] = False,
    new: NewOption = False,
    clear: Annotated[bool, typer.Option("--clear", help="Clear the segment's override.")] = False,
    rollback: Annotated[int | None, typer.Option(help="Go back to this version.")] = None,
    cost_fn: CostOption = None,
    cost_fp: CostOption = None,
    cost_tn: CostOption = None,
    cost_tp: CostOption = None,
    segment: CostSegmentOption = None,
) -> Reply:
    """Show what a change would do to recent traffic, and publish nothing."""
    from fraudgate_stream.cli.money import print_preview
    from fraudgate_stream.operations.analysis import Analysis
    from fraudgate_stream.operations.thresholds import Thresholds

    mode = either(at_most=at_most, exact=exact)
    editor = Thresholds(settings, author_or_user(None), dry_run=True)
    cells = _given(cost_fn=cost_fn, cost_fp=cost_fp, cost_tn=cost_tn, cost_tp=cost_tp)
    changes_costs = bool(cells or (segment and clear))
    either(costs=changes_costs, rollback=rollback is not None, target=bool(target))
    if changes_costs:
        change = editor.costs(cells, segment)
    elif segment:
        raise typer.BadParameter("--segment goes with a cost, or with --clear")
    elif rollback is not None:
        change = editor.rollback(rollback)
    elif target and value:
        change = editor.set(target, _threshold(value), "", mode, new=new)
    elif target and clear:
        change = editor.clear(target)
    elif target:
        change = editor.publish(editor.read_file(Path(target)))
    else:
        raise typer.BadParameter(
            "give SEGMENT VALUE, SEGMENT --clear, FILE, a cost or --rollback VERSION"
        )
    return Reply(Analysis(settings).preview(change), print_preview)


@command(app, given=_store)
def history(
    store: "PolicyStore",
    limit: LimitOption = 20,
    before: Annotated[int | None, typer.Option(help="Only versions below this one.")] = None,
) -> Reply:
    """List the versions, newest first."""
    from fraudgate_stream.cli.printing import print_history
    from fraudgate_stream.operations.history import history

    return Reply(history(store, limit, before), print_history)


@command(app, given=_store)
def diff(
    store: "PolicyStore",
    old: Annotated[int | None, typer.Argument(help="Default: the one before NEW.")] = None,
    new: Annotated[int | None, typer.Argument(help="Default: the one in force.")] = None,
) -> Reply:
    """Show what changed between two versions."""
    from fraudgate_stream.cli.printing import print_difference
    from fraudgate_stream.operations.history import diff

    return Reply(diff(store, old, new), partial(print_difference, limit=None))


@command(app, given=editor_from)
def rollback(
    editor: "Thresholds",
    version: Annotated[int | None, typer.Argument(help="Default: the one before.")] = None,
    reason: ReasonOption = "",
) -> Reply:
    """Publish an earlier version again, model included, and pause the worker."""
    return published(editor.rollback(version, reason))


@command(app, given=editor_of_latest)
def resume(editor: "Thresholds", reason: ReasonOption = "") -> Reply:
    """Let the worker publish again after a rollback."""
    return published(editor.resume(reason))


@command(app, given=editor_from)
def costs(
    editor: "Thresholds",
    cost_fn: CostOption = None,
    cost_fp: CostOption = None,
    cost_tn: CostOption = None,
    cost_tp: CostOption = None,
    segment: CostSegmentOption = None,
    clear: Annotated[bool, typer.Option("--clear", help="Drop the segment's own costs.")] = False,
    reason: ReasonOption = "",
) -> Reply:
    """Change the costs that the worker minimises. With no cost given, show them."""
    from fraudgate_stream.cli.printing import print_costs

    cells = _given(cost_fn=cost_fn, cost_fp=cost_fp, cost_tn=cost_tn, cost_tp=cost_tp)
    if either(clear=clear, costs=bool(cells)):
        return published(editor.costs(cells, segment, reason))
    return Reply(editor.store.require().costs, print_costs)


@command(app, given=_store)
def restore(store: "PolicyStore") -> Reply:
    """Put the journal's newest policy back into a wiped, stale or corrupt Redis."""
    policy = store.restore()
    return Reply(policy, f"Version {policy.version} is in force.")
