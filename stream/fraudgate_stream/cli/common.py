"""Options and output shared by the commands."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fraudgate_stream.operations.editor import Change
    from fraudgate_stream.operations.thresholds import Thresholds
    from fraudgate_stream.settings import Settings

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", envvar="FRAUDGATE_CONFIG", help="The TOML configuration file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ReasonOption = Annotated[str, typer.Option("--reason", help="Why, for the history.")]
AuthorOption = Annotated[
    str | None, typer.Option("--author", help="The name in the history. Default: your user name.")
]
BasedOnOption = Annotated[
    int | None, typer.Option("--based-on", min=0, help="Refuse unless this version is in force.")
]
LimitOption = Annotated[int, typer.Option("--limit", min=1, max=10_000, help="How many to show.")]


def settings_from(config: Path | None) -> "Settings":
    from fraudgate_stream.settings import load_settings

    return load_settings(config)


def print_json(result: object) -> None:
    """Print models, dataclasses and plain data alike. Infinity, which JSON lacks, is null."""
    from pydantic_core import to_json

    print(to_json(result, indent=2, inf_nan_mode="null").decode())


def author_or_user(author: str | None) -> str:
    try:
        return author or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def editor(
    config: Path | None,
    author: str | None = None,
    based_on: int | None = None,
    dry_run: bool = False,
) -> "Thresholds":
    from fraudgate_stream.operations.thresholds import Thresholds

    return Thresholds(settings_from(config), author_or_user(author), based_on, dry_run)


def either(**flags: bool) -> str | None:
    """The name of the flag that was given, of several that exclude each other."""
    given = [name for name, is_given in flags.items() if is_given]
    if len(given) > 1:
        raise typer.BadParameter(f"choose one of {' and '.join(given).replace('_', '-')}")
    return given[0] if given else None


def show_change(change: "Change", as_json: bool) -> None:
    from fraudgate_stream.cli.printing import print_change

    (print_json if as_json else print_change)(change)
