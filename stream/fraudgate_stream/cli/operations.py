"""Commands that watch and run the live system."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fraudgate_stream.cli import lists, profiles, reviews, rules, thresholds
from fraudgate_stream.cli.common import (
    AuthorOption,
    LimitOption,
    ReasonOption,
    Reply,
    author_or_user,
    command,
    editor_from,
    editor_of_latest,
    either,
    published,
)

if TYPE_CHECKING:
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.operations.thresholds import Thresholds
    from fraudgate_stream.policy_store.policies import PolicyStore
    from fraudgate_stream.settings import Settings

app = typer.Typer()
model = typer.Typer(help="Swap the model.", no_args_is_help=True)
rates = typer.Typer(help="Read and change the exchange rates in force.", no_args_is_help=True)
proposals = typer.Typer(help="Accept or reject the worker's proposals.", no_args_is_help=True)
dead_letters = typer.Typer(
    help="List dead letters, and send them through again.", no_args_is_help=True
)
tokens = typer.Typer(help="Give and take access to the console and the API.", no_args_is_help=True)
app.add_typer(thresholds.app, name="thresholds")
app.add_typer(rules.app, name="rules")
app.add_typer(lists.app, name="lists")
app.add_typer(profiles.app, name="profiles")
app.add_typer(reviews.app, name="reviews")
app.add_typer(model, name="model")
app.add_typer(rates, name="rates")
app.add_typer(proposals, name="proposals")
app.add_typer(dead_letters, name="dead-letters")
app.add_typer(tokens, name="tokens")

DATE = ["%Y-%m-%d"]
IdArgument = Annotated[str, typer.Argument(help="As `proposals show` gives it.")]


def _open(settings: "Settings") -> tuple["PolicyStore", "Archive"]:
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.policy_store.policies import PolicyStore

    return PolicyStore(settings), Archive(settings.archive)


@command(model, given=editor_from)
def publish(
    editor: "Thresholds",
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What `train --out` wrote.")],
    keep: Annotated[
        bool, typer.Option("--keep-overrides", help="Keep overrides, and rules on the score.")
    ] = False,
    drop: Annotated[bool, typer.Option("--drop-overrides", help="Clear them.")] = False,
    reason: ReasonOption = "",
) -> Reply:
    """Switch model and thresholds together, once every screener has checked the model."""
    return published(editor.publish_folder(folder, reason, either(keep=keep, drop=drop)))


@command(rates, "show", given=editor_of_latest)
def show_rates(editor: "Thresholds") -> Reply:
    """Show what one unit of each currency is worth."""
    money = editor.store.require().money.under(editor.settings.money)
    lines = [f"1 {code} = {rate:g} {money.base}" for code, rate in sorted(money.rates.items())]
    return Reply(money, "\n".join(lines) or "There are no rates: amounts are in one currency.")


@command(rates, "set", given=editor_from)
def change_rate(
    editor: "Thresholds",
    currency: str,
    rate: Annotated[float, typer.Argument(help="What one unit is worth in the base currency.")],
    confirm: Annotated[bool, typer.Option("--confirm", help="A large move is meant.")] = False,
    reason: ReasonOption = "",
) -> Reply:
    """Change a currency's rate, or add a currency."""
    from fraudgate_stream.operations.rates import set_rate

    return published(set_rate(editor, currency, rate, reason, confirm))


@command(app, given=editor_from)
def mode(
    editor: "Thresholds",
    wanted: Annotated[
        Literal["advisory", "enforcing"] | None, typer.Argument(help="Default: show it.")
    ] = None,
    reason: ReasonOption = "",
) -> Reply:
    """Say whether blocks are acted on, or only advisory. This overrules the configuration."""
    from fraudgate_stream.operations.difference import mode_name

    if wanted:
        return published(editor.enforce(wanted == "enforcing", reason))
    enforced = editor.store.require().is_enforced(editor.settings.screen.enforced)
    return Reply({"enforced": enforced}, f"The mode is {mode_name(enforced)}.")


@command(app)
def explain(settings: "Settings", id: str) -> Reply:
    """Show one transaction's decision, and why it was made."""
    from fraudgate_stream.cli.printing import print_explanation
    from fraudgate_stream.operations.explain import explain

    return Reply(explain(*_open(settings), id), print_explanation)


@command(app)
def report(
    settings: "Settings",
    first: Annotated[datetime, typer.Option("--from", formats=DATE, help="The first day, in UTC.")],
    last: Annotated[datetime, typer.Option("--to", formats=DATE, help="The last day, included.")],
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("money.html"),
) -> Reply:
    """Write a page of the money lost, stopped and declined over a period."""
    from fraudgate_stream.cli.money import print_report
    from fraudgate_stream.operations.report import money_report

    result = money_report(settings, first.date(), last.date(), out)
    return Reply(result, lambda each: print_report(each, out))


@command(app)
def status(settings: "Settings") -> Reply:
    """Show the health of the whole system. Exits with 1 when something needs attention."""
    from fraudgate_stream.cli.printing import print_status
    from fraudgate_stream.operations.status import system_status

    status = system_status(*_open(settings))
    return Reply(status, print_status, status.ok)


@command(app)
def console(
    settings: "Settings",
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 8400.")] = None,
) -> None:
    """Serve the web console and the HTTP API, until stopped."""
    from fraudgate_stream.console.app import serve_console

    serve_console(settings, port)


@command(proposals)
def show(settings: "Settings") -> Reply:
    """Show the proposal that waits for an answer, with its evidence."""
    from fraudgate_stream.cli.money import print_effect
    from fraudgate_stream.cli.printing import print_run
    from fraudgate_stream.operations.analysis import Analysis
    from fraudgate_stream.operations.proposals import SHORT_ID, Proposals
    from fraudgate_stream.operations.thresholds import Thresholds

    queue = Proposals(*_open(settings))
    if (run := queue.waiting()) is None:
        return Reply(None, "No proposal waits for an answer.")
    editor = Thresholds(settings, author_or_user(None), dry_run=True)
    preview = Analysis(settings).preview(queue.accept(editor, run.id))

    def print_proposal(_: object) -> None:
        print_run(run)
        print_effect(preview)
        print(f"Answer with `fraudgate proposals accept {run.id[:SHORT_ID]}`, or `reject`.")

    return Reply(dict(run) | {"preview": preview}, print_proposal)


@command(proposals, given=editor_of_latest)
def accept(editor: "Thresholds", id: IdArgument, reason: ReasonOption = "") -> Reply:
    """Publish a proposal's thresholds. Overrides stay."""
    from fraudgate_stream.operations.proposals import Proposals

    return published(Proposals(*_open(editor.settings)).accept(editor, id, reason))


@command(proposals)
def reject(
    settings: "Settings", id: IdArgument, reason: ReasonOption = "", author: AuthorOption = None
) -> Reply:
    """Close a proposal without publishing it."""
    from fraudgate_stream.operations.proposals import Proposals

    Proposals(*_open(settings)).reject(id, author_or_user(author), reason)
    return Reply({"rejected": id}, "Rejected. The policy stays as it is.")


@command(dead_letters, "list")
def list_letters(settings: "Settings", limit: LimitOption = 20) -> Reply:
    """List the newest dead letters. With --json, the start of each message is there too."""
    from fraudgate_stream.cli.printing import print_letters
    from fraudgate_stream.operations.dead_letters import DeadLetterQueue

    return Reply(DeadLetterQueue(settings).latest(limit), print_letters)


@command(dead_letters)
def resend(settings: "Settings") -> Reply:
    """Send each dead letter that has not been sent yet back to its topic."""
    from fraudgate_stream.operations.dead_letters import DeadLetterQueue

    resent = DeadLetterQueue(settings).resend()
    skipped = "".join(f" Skipped as {why}: {count:,}." for why, count in resent.skipped.items())
    return Reply(resent, f"Sent again: {resent.sent:,}.{skipped}")


@command(tokens)
def create(
    settings: "Settings",
    name: Annotated[str, typer.Argument(help="The holder's name in the history.")],
    role: Annotated[
        Literal["viewer", "reviewer", "operator", "decider"], typer.Option(help="Its rights.")
    ] = "viewer",
) -> Reply:
    """Make a token. It is shown once, and only its hash is kept."""
    from fraudgate_stream.operations.tokens import Tokens, sign_in_link

    token = Tokens(settings).create(name, role, author_or_user(None))
    link = None if role == "decider" else sign_in_link(settings.console, token)
    use = f"Sign in at:\n  {link}" if link else "Send it to `fraudgate serve` as a Bearer token."
    text = f"Token for {name} ({role}), shown only now:\n  {token}\n{use}"
    return Reply({"name": name, "role": role, "token": token, "link": link}, text)


@command(tokens, "list")
def list_tokens(settings: "Settings") -> Reply:
    """List who has a token."""
    from fraudgate_stream.cli.printing import print_holders
    from fraudgate_stream.operations.tokens import Tokens

    return Reply(Tokens(settings).holders(), print_holders)


@command(tokens)
def revoke(settings: "Settings", name: str) -> Reply:
    """Delete a token, which stops working at once, or within seconds at `serve`."""
    from fraudgate_stream.operations.tokens import Tokens

    Tokens(settings).revoke(name)
    return Reply({"revoked": name}, f"Revoked the token of {name}.")
