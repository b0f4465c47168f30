"""`fraudgate profiles`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate_stream.cli.common import Reply, command
from fraudgate_stream.cli.offline import FileArgument

if TYPE_CHECKING:
    from fraudgate_stream.settings import Settings

app = typer.Typer(help="Load and read what is remembered about each key.", no_args_is_help=True)


@command(app, "import")
def import_history(settings: "Settings", file: FileArgument) -> Reply:
    """Load past payments, and their frauds, into the profiles. Loading twice does no harm."""
    from fraudgate.io.input_file import read_file
    from fraudgate.io.set_aside import setting_aside
    from fraudgate_stream.cli.terminal import print_warnings, progress
    from fraudgate_stream.operations.profiles import read_history, send_history

    settings.require_profiles()
    with progress() as step:
        step("Reading")
        read = read_file(file, settings.fields)
        past, warnings = setting_aside(read, lambda rows: read_history(rows, settings))
        print_warnings(warnings := warnings + past.warnings)
        step("Sending")
        payments, frauds = send_history(past, settings, step.advance)
    text = f"Loaded {payments:,} payments into the profiles, {frauds:,} of them fraud."
    old = len(past.rows) - payments
    text += f" Left out for being older than any window: {old:,}." if old else ""
    return Reply(
        {"payments": payments, "frauds": frauds, "too_old": old, "warnings": warnings}, text
    )


@command(app)
def show(
    settings: "Settings",
    name: Annotated[str, typer.Argument(metavar="KEY", help="The profile's name, such as card.")],
    values: Annotated[
        list[str], typer.Argument(metavar="VALUE", help="One for each field of its key.")
    ],
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Default: now.")] = None,
) -> Reply:
    """Show what is known about one card, merchant or device."""
    from fraudgate.io.input_file import parse_time
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.cli.printing import print_key_profile
    from fraudgate_stream.operations.profiles import show_profile

    settings.require_profiles()
    time = None if at is None else parse_time("--at", at, settings.fields)
    found = show_profile(settings, Archive(settings.archive), name, values, time)
    return Reply(found, print_key_profile)
