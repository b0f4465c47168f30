"""Commands that watch and run the live system."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fraudgate_stream.cli import dead_letters, proposals, thresholds, tokens
from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from
from fraudgate_stream.cli.operator_options import (
    AuthorOption,
    BasedOnOption,
    ReasonOption,
    editor,
    either,
    report_change,
)

app = typer.Typer()
model = typer.Typer(help="Swap the model.", no_args_is_help=True)
app.add_typer(thresholds.app, name="thresholds")
app.add_typer(model, name="model")
app.add_typer(proposals.app, name="proposals")
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(tokens.app, name="tokens")


@model.command()
def publish(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What `train --out` wrote.")],
    keep: Annotated[bool, typer.Option("--keep-overrides", help="Keep active overrides.")] = False,
    drop: Annotated[bool, typer.Option("--drop-overrides", help="Clear them.")] = False,
    reason: ReasonOption = "",
    based_on: BasedOnOption = None,
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Switch model and thresholds together, once every screener has checked the model."""
    choice: Any = either(keep=keep, drop=drop)
    report_change(editor(config, author, based_on).publish_folder(folder, reason, choice), as_json)


@app.command()
def explain(id: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show one transaction's decision, and why it was made."""
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.operations.explain import explain
    from fraudgate_stream.operations.printing import print_explanation
    from fraudgate_stream.policy_store.policies import PolicyStore

    settings = settings_from(config)
    explanation = explain(settings, PolicyStore(settings), Archive(settings.archive), id)
    (print_json if as_json else print_explanation)(explanation)


@app.command()
def status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show the health of the whole system. Exits with 1 when something needs attention."""
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.operations.printing import print_status
    from fraudgate_stream.operations.status import system_status
    from fraudgate_stream.policy_store.policies import PolicyStore

    settings = settings_from(config)
    status = system_status(settings, PolicyStore(settings), Archive(settings.archive))
    (print_json if as_json else print_status)(status)
    raise typer.Exit(0 if status.ok else 1)


@app.command()
def console(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 8400.")] = None,
    config: ConfigOption = None,
) -> None:
    """Serve the web console and the HTTP API, until stopped."""
    from fraudgate_stream.console.process import serve_console

    serve_console(settings_from(config), port)
