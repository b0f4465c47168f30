"""The `fraudgate` command."""

import io
import logging
import sys

import typer

from fraudgate_stream.cli import offline, operations, service

app = typer.Typer(
    help="Screen payments for fraud, with the thresholds that lose the least money.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (service, operations, offline):
    app.add_typer(commands.app)


def main() -> None:
    # A command prints its own failure once, so hide the Kafka client's retry logs.
    logging.getLogger("aiokafka").addHandler(logging.NullHandler())
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may take only ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ValueError, OSError) as error:
        from fraudgate.errors import FraudgateError, printable_lines

        if not isinstance(error, FraudgateError | OSError):
            raise
        sys.exit(printable_lines(f"error: {error}"))
    except MemoryError:
        sys.exit("error: this needs more memory than there is; give it fewer rows or columns")
