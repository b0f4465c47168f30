"""Commands for the messages that were set aside."""

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from
from fraudgate_stream.cli.operator_options import LimitOption

app = typer.Typer(help="List dead letters, and send them through again.", no_args_is_help=True)


@app.command("list")
def list_letters(
    limit: LimitOption = 20, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List the newest dead letters. With --json, the start of each message is there too."""
    from fraudgate_stream.operations.dead_letters import DeadLetterQueue
    from fraudgate_stream.operations.printing import print_letters

    (print_json if as_json else print_letters)(DeadLetterQueue(settings_from(config)).latest(limit))


@app.command()
def resend(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Send each dead letter that has not been sent yet back to its topic."""
    from fraudgate_stream.operations.dead_letters import DeadLetterQueue

    resent = DeadLetterQueue(settings_from(config)).resend()
    skipped = "".join(f" Skipped as {why}: {count:,}." for why, count in resent.skipped.items())
    print_json(resent) if as_json else print(f"Sent again: {resent.sent:,}.{skipped}")
