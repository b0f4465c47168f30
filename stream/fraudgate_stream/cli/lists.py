"""`fraudgate lists`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate_stream.cli.common import (
    AuthorOption,
    ConfigOption,
    LimitOption,
    ReasonOption,
    Reply,
    author_or_user,
    command,
    settings_from,
)

if TYPE_CHECKING:
    from fraudgate_stream.operations.lists import ListEdit, ListEditor
    from fraudgate_stream.settings import Settings

app = typer.Typer(help="Keep lists of values for rules to name.", no_args_is_help=True)
NameArgument = Annotated[str, typer.Argument(help="A rule names it as @NAME.")]
ValuesArgument = Annotated[list[str], typer.Argument(metavar="VALUE...")]
ExpiresOption = Annotated[
    str | None, typer.Option(help="Such as 30m, 4h or 7d, or a time with its zone. Default: never.")
]


def _editor(author: AuthorOption = None, config: ConfigOption = None) -> "ListEditor":
    from fraudgate_stream.operations.lists import ListEditor

    return ListEditor(settings_from(config), author_or_user(author))


def _edited(edit: "ListEdit") -> Reply:
    from fraudgate_stream.cli.list_printing import print_edit

    return Reply(edit, print_edit)


@command(app, given=_editor)
def add(
    editor: "ListEditor",
    name: NameArgument,
    values: ValuesArgument,
    expires: ExpiresOption = None,
    reason: ReasonOption = "",
) -> Reply:
    """Add values, and make the list if need be. A value that is there takes the new expiry."""
    return _edited(editor.add(name, values, reason, expires))


@command(app, given=_editor)
def remove(
    editor: "ListEditor", name: NameArgument, values: ValuesArgument, reason: ReasonOption = ""
) -> Reply:
    """Take values off a list."""
    return _edited(editor.remove(name, values, reason))


@command(app, "import", given=_editor)
def import_file(
    editor: "ListEditor",
    name: NameArgument,
    file: Annotated[Path, typer.Argument(help="One value a line, or any file with --column.")],
    column: Annotated[str | None, typer.Option(help="The column that has the values.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Remove the values that the file lacks.")
    ] = False,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="The list may shrink by half.")
    ] = False,
    expires: ExpiresOption = None,
    reason: ReasonOption = "",
) -> Reply:
    """Add a file's values, and make the list if need be."""
    return _edited(editor.import_file(name, file, column, replace, reason, expires, confirm))


@command(app, given=_editor)
def delete(editor: "ListEditor", name: NameArgument, reason: ReasonOption = "") -> Reply:
    """Delete a list that no rule names. Its history stays."""
    return _edited(editor.delete(name, reason))


@command(app)
def show(
    settings: "Settings",
    name: NameArgument,
    values: Annotated[
        list[str] | None, typer.Argument(metavar="[VALUE]...", help="Look up only these.")
    ] = None,
    limit: LimitOption = 20,
) -> Reply:
    """Show a list's values with their expiry, or look some up."""
    from fraudgate_stream.cli.list_printing import print_contents
    from fraudgate_stream.operations.lists import show_list

    contents = show_list(settings, name, values or (), limit)
    return Reply(contents, lambda each: print_contents(each, len(values or ())))


@command(app, "list")
def list_all(settings: "Settings") -> Reply:
    """List the lists, with their sizes and the rules that name them."""
    from fraudgate_stream.cli.list_printing import print_summaries
    from fraudgate_stream.operations.lists import all_lists

    return Reply(all_lists(settings), print_summaries)


@command(app)
def history(
    settings: "Settings",
    name: Annotated[str | None, typer.Argument(help="Default: every list.")] = None,
    limit: LimitOption = 20,
) -> Reply:
    """Show who changed a list, when, why and by how many values."""
    from fraudgate_stream.cli.list_printing import print_edits
    from fraudgate_stream.operations.lists import list_history

    return Reply(list_history(settings, name, limit), print_edits)
