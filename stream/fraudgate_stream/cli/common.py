"""Options and output shared by the commands."""

import getpass
import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from fraudgate_stream.operations.editor import Change
    from fraudgate_stream.operations.thresholds import Thresholds
    from fraudgate_stream.settings import Settings

Result = TypeVar("Result")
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


def settings_from(config: ConfigOption = None) -> "Settings":
    from fraudgate_stream.settings import load_settings

    return load_settings(config)


def editor_from(
    based_on: BasedOnOption = None, author: AuthorOption = None, config: ConfigOption = None
) -> "Thresholds":
    from fraudgate_stream.operations.thresholds import Thresholds

    return Thresholds(settings_from(config), author_or_user(author), based_on)


def editor_of_latest(author: AuthorOption = None, config: ConfigOption = None) -> "Thresholds":
    return editor_from(None, author, config)


class Reply:
    """A command's result, and the text for it or the function that prints that."""

    def __init__(
        self, result: Result, text: str | Callable[[Result], None], ok: bool = True
    ) -> None:
        self.result = result
        self.print_text = partial(print, text) if isinstance(text, str) else partial(text, result)
        self.ok = ok

    def show(self, as_json: JsonOption = False) -> None:
        """The result may hold models, dataclasses or plain data. Infinity is null in JSON."""
        from pydantic_core import to_json

        if as_json:
            print(to_json(self.result, indent=2, inf_nan_mode="null", ensure_ascii=True).decode())
        else:
            self.print_text()
        if not self.ok:
            raise typer.Exit(1)


def command(
    group: typer.Typer, name: str = "", given: Callable[..., object] = settings_from, **options: Any
) -> Callable[[Callable[..., Reply | None]], None]:
    """Add a command, whose first argument is what `given` makes from its own options.

    A command that returns a `Reply` also takes --json.
    """

    def add(function: Callable[..., Reply | None]) -> None:
        signature, shared = inspect.signature(function), inspect.signature(given).parameters
        _, *parameters = *signature.parameters.values(), *shared.values()
        if signature.return_annotation is not None:
            parameters.append(inspect.signature(Reply.show).parameters["as_json"])

        def run(as_json: bool = False, **arguments: Any) -> None:
            first = given(**{option: arguments.pop(option) for option in shared})
            if reply := function(first, **arguments):
                reply.show(as_json)

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {}  # Typer would prefer them to the signature
        group.command(name or function.__name__, help=function.__doc__, **options)(run)

    return add


def author_or_user(author: str | None) -> str:
    try:
        return author or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def either(**flags: bool) -> Any:
    """The name of the flag that was given, of several that exclude each other."""
    given = [name for name, is_given in flags.items() if is_given]
    if len(given) > 1:
        raise typer.BadParameter(f"choose one of {' and '.join(given).replace('_', '-')}")
    return given[0] if given else None


def published(change: "Change") -> Reply:
    from fraudgate_stream.cli.printing import print_change

    return Reply(change, print_change)
