"""`fraudgate rules`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fraudgate_stream.cli.common import (
    ReasonOption,
    Reply,
    command,
    editor_from,
    editor_of_latest,
    published,
)

if TYPE_CHECKING:
    from fraudgate_stream.operations.thresholds import Thresholds

app = typer.Typer(help="Allow, block or review the payments that match.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="Decisions carry this name.")]
WhenOption = Annotated[str, typer.Option(help="A SQL condition, such as \"card.bin = '499999'\".")]
ActionOption = Annotated[
    Literal["allow", "block", "review"] | None, typer.Option(help="What to do with a match.")
]
ThresholdOption = Annotated[
    float | None, typer.Option(help="In place of an action: block a match from this score.")
]
ShadowOption = Annotated[bool, typer.Option("--shadow", help="Count matches; change nothing.")]
ExpiresOption = Annotated[str | None, typer.Option(help="Such as 30m, 4h, 7d or a time.")]


@command(app, given=editor_from)
def add(
    editor: "Thresholds",
    name: NameArgument,
    when: WhenOption,
    reason: ReasonOption,
    action: ActionOption = None,
    threshold: ThresholdOption = None,
    shadow: ShadowOption = False,
    expires: ExpiresOption = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Publish without trying it on recent traffic.")
    ] = False,
) -> Reply:
    """Publish a rule, in the place of any that has its name."""
    from fraudgate_stream.operations.rules import Draft, add_rule

    draft = Draft(name, when, action, threshold, shadow, expires)
    return published(add_rule(editor, draft, reason, confirm))


@command(app, given=editor_of_latest)
def preview(
    editor: "Thresholds",
    when: WhenOption,
    name: NameArgument = "new-rule",
    action: ActionOption = None,
    threshold: ThresholdOption = None,
    shadow: ShadowOption = False,
    expires: ExpiresOption = None,
    reason: Annotated[str, typer.Option(hidden=True)] = "",  # so that it takes what `add` does
) -> Reply:
    """Show what a rule would do to the latest payments, and publish nothing."""
    from fraudgate_stream.cli.rule_printing import print_rule_preview
    from fraudgate_stream.operations.rules import Draft, preview_rule

    draft = Draft(name, when, action, threshold, shadow, expires)
    return Reply(preview_rule(editor, draft), print_rule_preview)


@command(app, "list", given=editor_of_latest)
def show_all(editor: "Thresholds") -> Reply:
    """List the rules, each with its hits and its estimated gain or loss."""
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.cli.rule_printing import print_rule_listing
    from fraudgate_stream.operations.rule_effects import list_rules

    settings, policy = editor.settings, editor.store.require()
    return Reply(list_rules(settings, policy, Archive(settings.archive)), print_rule_listing)


@command(app, given=editor_from)
def remove(editor: "Thresholds", name: NameArgument, reason: ReasonOption = "") -> Reply:
    """Remove a rule."""
    from fraudgate_stream.operations.rules import remove_rule

    return published(remove_rule(editor, name, reason))
