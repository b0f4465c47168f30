"""Commands that watch and run the live system."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fraudgate_stream.cli import thresholds
from fraudgate_stream.cli.common import (
    AuthorOption,
    BasedOnOption,
    ConfigOption,
    JsonOption,
    LimitOption,
    ReasonOption,
    author_or_user,
    editor,
    either,
    print_json,
    settings_from,
    show_change,
)

if TYPE_CHECKING:
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.policy_store.policies import PolicyStore
    from fraudgate_stream.settings import Settings

app = typer.Typer()
model = typer.Typer(help="Swap the model.", no_args_is_help=True)
proposals = typer.Typer(help="Accept or reject the worker's proposals.", no_args_is_help=True)
dead_letters = typer.Typer(
    help="List dead letters, and send them through again.", no_args_is_help=True
)
tokens = typer.Typer(help="Give and take access to the console and the API.", no_args_is_help=True)
app.add_typer(thresholds.app, name="thresholds")
app.add_typer(model, name="model")
app.add_typer(proposals, name="proposals")
app.add_typer(dead_letters, name="dead-letters")
app.add_typer(tokens, name="tokens")

IdArgument = Annotated[str, typer.Argument(help="As `proposals show` gives it.")]


def _open(config: Path | None) -> tuple["Settings", "PolicyStore", "Archive"]:
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.policy_store.policies import PolicyStore

    settings = settings_from(config)
    return settings, PolicyStore(settings), Archive(settings.archive)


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
    show_change(editor(config, author, based_on).publish_folder(folder, reason, choice), as_json)


@app.command()
def explain(id: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show one transaction's decision, and why it was made."""
    from fraudgate_stream.cli.printing import print_explanation
    from fraudgate_stream.operations.explain import explain

    (print_json if as_json else print_explanation)(explain(*_open(config), id))


@app.command()
def status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show the health of the whole system. Exits with 1 when something needs attention."""
    from fraudgate_stream.cli.printing import print_status
    from fraudgate_stream.operations.status import system_status

    status = system_status(*_open(config))
    (print_json if as_json else print_status)(status)
    raise typer.Exit(0 if status.ok else 1)


@app.command()
def console(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 8400.")] = None,
    config: ConfigOption = None,
) -> None:
    """Serve the web console and the HTTP API, until stopped."""
    from fraudgate_stream.console.app import serve_console

    serve_console(settings_from(config), port)


@proposals.command()
def show(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show the proposal that waits for an answer, with its evidence."""
    from fraudgate_stream.cli.printing import print_difference, print_run
    from fraudgate_stream.operations.proposals import SHORT_ID, Proposals

    queue = Proposals(*_open(config))
    run = queue.waiting()
    if as_json:
        print_json(run)
    elif run is None:
        print("No proposal waits for an answer.")
    else:
        print_run(run)
        print_difference(queue.accept(editor(config, dry_run=True), run.id).difference)
        print(f"Answer with `fraudgate proposals accept {run.id[:SHORT_ID]}`, or `reject`.")


@proposals.command()
def accept(
    id: IdArgument,
    reason: ReasonOption = "",
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish a proposal's thresholds. Overrides stay."""
    from fraudgate_stream.operations.proposals import Proposals

    show_change(Proposals(*_open(config)).accept(editor(config, author), id, reason), as_json)


@proposals.command()
def reject(
    id: IdArgument,
    reason: ReasonOption = "",
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Close a proposal without publishing it."""
    from fraudgate_stream.operations.proposals import Proposals

    Proposals(*_open(config)).reject(id, author_or_user(author), reason)
    print_json({"rejected": id}) if as_json else print("Rejected. The policy stays as it is.")


@dead_letters.command("list")
def list_letters(
    limit: LimitOption = 20, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List the newest dead letters. With --json, the start of each message is there too."""
    from fraudgate_stream.cli.printing import print_letters
    from fraudgate_stream.operations.dead_letters import DeadLetterQueue

    (print_json if as_json else print_letters)(DeadLetterQueue(settings_from(config)).latest(limit))


@dead_letters.command()
def resend(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Send each dead letter that has not been sent yet back to its topic."""
    from fraudgate_stream.operations.dead_letters import DeadLetterQueue

    resent = DeadLetterQueue(settings_from(config)).resend()
    skipped = "".join(f" Skipped as {why}: {count:,}." for why, count in resent.skipped.items())
    print_json(resent) if as_json else print(f"Sent again: {resent.sent:,}.{skipped}")


@tokens.command()
def create(
    name: Annotated[str, typer.Argument(help="The holder's name in the history.")],
    role: Annotated[Literal["viewer", "operator"], typer.Option(help="Its rights.")] = "viewer",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a token. It is shown once, and only its hash is kept."""
    from fraudgate_stream.operations.tokens import Tokens, sign_in_link

    settings = settings_from(config)
    token = Tokens(settings).create(name, role, author_or_user(None))
    link = sign_in_link(settings.console, token)
    if as_json:
        print_json({"name": name, "role": role, "token": token, "link": link})
    else:
        print(f"Token for {name} ({role}), shown only now:\n  {token}\nSign in at:\n  {link}")


@tokens.command("list")
def list_tokens(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List who has a token."""
    from fraudgate_stream.cli.printing import print_holders
    from fraudgate_stream.operations.tokens import Tokens

    (print_json if as_json else print_holders)(Tokens(settings_from(config)).holders())


@tokens.command()
def revoke(name: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Delete a token, which stops working at once."""
    from fraudgate_stream.operations.tokens import Tokens

    Tokens(settings_from(config)).revoke(name)
    print_json({"revoked": name}) if as_json else print(f"Revoked the token of {name}.")
