"""Options shared by the commands that change the policy."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate_stream.cli.common import print_json, settings_from

if TYPE_CHECKING:
    from fraudgate_stream.operations.editor import Change
    from fraudgate_stream.operations.thresholds import Thresholds

ReasonOption = Annotated[str, typer.Option("--reason", help="Why, for the history.")]
AuthorOption = Annotated[
    str | None, typer.Option("--author", help="The name in the history. Default: your user name.")
]
BasedOnOption = Annotated[
    int | None, typer.Option("--based-on", min=0, help="Refuse unless this version is in force.")
]
LimitOption = Annotated[int, typer.Option("--limit", min=1, max=10_000, help="How many to show.")]


def author_or_user(author: str | None) -> str:
    try:
        return author or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def editor(
    config: Path | None, author: str | None, based_on: int | None, dry_run: bool = False
) -> "Thresholds":
    from fraudgate_stream.operations.thresholds import Thresholds

    return Thresholds(settings_from(config), author_or_user(author), based_on, dry_run)


def either(**flags: bool) -> str | None:
    """The name of the flag that was given, of several that exclude each other."""
    given = [name for name, is_given in flags.items() if is_given]
    if len(given) > 1:
        raise typer.BadParameter(f"choose one of {' and '.join(given).replace('_', '-')}")
    return given[0] if given else None


def report_change(change: "Change", as_json: bool) -> None:
    from fraudgate_stream.operations.printing import print_change

    (print_json if as_json else print_change)(change)
