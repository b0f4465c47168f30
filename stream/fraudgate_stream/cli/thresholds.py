"""Commands that read and change the live policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fraudgate_stream.cli.common import (
    AuthorOption,
    BasedOnOption,
    ConfigOption,
    JsonOption,
    LimitOption,
    ReasonOption,
    editor,
    either,
    print_json,
    settings_from,
    show_change,
)

if TYPE_CHECKING:
    from fraudgate_stream.policy_store.policies import PolicyStore

app = typer.Typer(help="Read and change the live policy.", no_args_is_help=True)

SegmentArgument = Annotated[str, typer.Argument(help="Such as travel/100-250, travel or '*/*'.")]
AtMostOption = Annotated[
    bool, typer.Option("--at-most", help="A ceiling: lower learned thresholds stay.")
]
NewOption = Annotated[bool, typer.Option("--new", help="The segment is new, not mistyped.")]
CostOption = Annotated[str | None, typer.Option(help='A number, or such as "amount + 15".')]


def _store(config: Path | None) -> "PolicyStore":
    from fraudgate_stream.policy_store.policies import PolicyStore

    return PolicyStore(settings_from(config))


def _threshold(text: str) -> float | None:
    try:
        return None if text.lower() in ("none", "null") else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a number from 0 to 1, or none") from None


@app.command()
def show(
    version: Annotated[int | None, typer.Argument(help="Default: the one in force.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the policy."""
    from fraudgate_stream.cli.printing import print_policy

    (print_json if as_json else print_policy)(_store(config).require(version))


# So that a negative value is refused as a value, not as an option.
@app.command("set", context_settings={"ignore_unknown_options": True})
def set_override(
    segment: SegmentArgument,
    value: Annotated[str, typer.Argument(help="From 0 to 1, or none to flag nothing.")],
    reason: ReasonOption,
    expires: Annotated[str | None, typer.Option(help="Such as 30m, 4h, 7d or a time.")] = None,
    at_most: AtMostOption = False,
    exact: Annotated[bool, typer.Option("--exact", help="Even where this loosens.")] = False,
    new: NewOption = False,
    based_on: BasedOnOption = None,
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Override a segment's threshold, until it is cleared or expires."""
    mode: Any = either(at_most=at_most, exact=exact)
    thresholds = editor(config, author, based_on)
    show_change(thresholds.set(segment, _threshold(value), reason, mode, expires, new), as_json)


@app.command()
def clear(
    segment: SegmentArgument,
    reason: ReasonOption = "",
    based_on: BasedOnOption = None,
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove an override."""
    show_change(editor(config, author, based_on).clear(segment, reason), as_json)


@app.command()
def publish(
    file: Annotated[Path, typer.Argument(help="A threshold.json, in full or short form.")],
    reason: ReasonOption = "",
    based_on: BasedOnOption = None,
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace the learned thresholds. Overrides stay."""
    thresholds = editor(config, author, based_on)
    offered = thresholds.read_file(file)
    show_change(thresholds.publish(offered, reason or f"Publish {file.name}"), as_json)


@app.command()
def preview(
    target: Annotated[str | None, typer.Argument(metavar="SEGMENT|FILE")] = None,
    value: Annotated[str | None, typer.Argument(help="The segment's new threshold.")] = None,
    at_most: AtMostOption = False,
    exact: Annotated[bool, typer.Option("--exact", help="The default here.")] = False,
    new: NewOption = False,
    clear: Annotated[bool, typer.Option("--clear", help="Clear the segment's override.")] = False,
    rollback: Annotated[int | None, typer.Option(help="Go back to this version.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a change would do to recent traffic, and publish nothing."""
    from fraudgate_stream.cli.printing import print_preview
    from fraudgate_stream.operations.analysis import Analysis

    mode: Any = either(at_most=at_most, exact=exact)
    thresholds = editor(config, dry_run=True)
    if rollback is not None:
        change = thresholds.rollback(rollback)
    elif target and value:
        change = thresholds.set(target, _threshold(value), "", mode, new=new)
    elif target and clear:
        change = thresholds.clear(target)
    elif target:
        change = thresholds.publish(thresholds.read_file(Path(target)))
    else:
        raise typer.BadParameter("give SEGMENT VALUE, SEGMENT --clear, FILE or --rollback VERSION")
    (print_json if as_json else print_preview)(Analysis(thresholds.settings).preview(change))


@app.command()
def history(
    limit: LimitOption = 20,
    before: Annotated[int | None, typer.Option(help="Only versions below this one.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions, newest first."""
    from fraudgate_stream.cli.printing import print_history
    from fraudgate_stream.operations.history import history

    (print_json if as_json else print_history)(history(_store(config), limit, before))


@app.command()
def diff(
    old: Annotated[int | None, typer.Argument(help="Default: the one before NEW.")] = None,
    new: Annotated[int | None, typer.Argument(help="Default: the one in force.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two versions."""
    from fraudgate_stream.cli.printing import print_difference
    from fraudgate_stream.operations.history import diff

    difference = diff(_store(config), old, new)
    print_json(difference) if as_json else print_difference(difference, limit=None)


@app.command()
def rollback(
    version: Annotated[int | None, typer.Argument(help="Default: the one before.")] = None,
    reason: ReasonOption = "",
    based_on: BasedOnOption = None,
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish an earlier version again, model included, and pause the worker."""
    show_change(editor(config, author, based_on).rollback(version, reason), as_json)


@app.command()
def resume(
    reason: ReasonOption = "",
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let the worker publish again after a rollback."""
    show_change(editor(config, author).resume(reason), as_json)


@app.command()
def costs(
    cost_fn: CostOption = None,
    cost_fp: CostOption = None,
    cost_tn: CostOption = None,
    cost_tp: CostOption = None,
    segment: Annotated[str | None, typer.Option(help="Change this segment's costs only.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Drop the segment's own costs.")] = False,
    reason: ReasonOption = "",
    based_on: BasedOnOption = None,
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change the costs that the worker minimises. With no cost given, show them."""
    from fraudgate_stream.cli.printing import print_costs

    given = {"cost_fn": cost_fn, "cost_fp": cost_fp, "cost_tn": cost_tn, "cost_tp": cost_tp}
    cells = {name: cost for name, cost in given.items() if cost is not None}
    thresholds = editor(config, author, based_on)
    if either(clear=clear, costs=bool(cells)):
        show_change(thresholds.costs(cells, segment, reason), as_json)
    else:
        (print_json if as_json else print_costs)(thresholds.store.require().costs)


@app.command()
def restore(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Put the journal's newest policy back into a wiped, stale or corrupt Redis."""
    policy = _store(config).restore()
    print_json(policy) if as_json else print(f"Version {policy.version} is in force.")
