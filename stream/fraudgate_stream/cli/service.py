"""Commands that set up the service and run its processes."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from fraudgate_stream.cli.common import (
    ConfigOption,
    JsonOption,
    Reply,
    command,
    settings_from,
)

if TYPE_CHECKING:
    from fraudgate_stream.settings import Settings

app = typer.Typer()


@command(app)
def init(settings: "Settings") -> Reply:
    """Create the Kafka topics. Existing ones stay as they are, and `policies` is checked."""
    import asyncio

    from fraudgate_stream.kafka.topics import create_topics

    topics = asyncio.run(create_topics(settings))
    outcomes = {name: "created" if is_new else "exists" for name, is_new in topics.items()}
    return Reply(outcomes, "\n".join(f"{outcome:8} {name}" for name, outcome in outcomes.items()))


@command(app)
def screen(settings: "Settings") -> None:
    """Decide each transaction under the live policy, until stopped."""
    from fraudgate_stream.kafka.transport.runtime import serve
    from fraudgate_stream.screen.screener import Screener

    serve(Screener(settings).run())


@command(app, "serve")
def serve_http(
    settings: "Settings",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="In place of the configured one.")
    ] = None,
) -> None:
    """Decide payments over HTTP, at POST /v1/decide, until stopped."""
    from fraudgate_stream.kafka.transport.runtime import serve
    from fraudgate_stream.serve.process import ServeProcess

    serve(ServeProcess(settings, port).run())


@command(app)
def demo(
    settings: "Settings",
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own labelled file, read as --config says."),
    ] = None,
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Stay up afterwards, until Ctrl-C.")
    ] = False,
) -> None:
    """Watch the whole loop for a minute, on services that it starts itself."""
    from importlib.util import find_spec

    from fraudgate.errors import FraudgateError

    if not all(map(find_spec, ("confluent_kafka", "rattler", "tomli_w"))):
        raise FraudgateError("the demo needs its extra; in a clone, run: pip install '.[demo]'")
    from fraudgate_stream.demo.show import run_demo

    run_demo(settings, data, keep_running)


@command(app)
def traffic(settings: "Settings") -> None:
    """Send generated payments and fraud reports to a trial installation, until stopped."""
    from fraudgate_stream.demo.traffic import send_traffic
    from fraudgate_stream.kafka.transport.runtime import serve
    from fraudgate_stream.telemetry.logs import configure_logs

    configure_logs("traffic", settings.telemetry.log_level)
    serve(send_traffic(settings))


@command(app)
def collect(
    settings: "Settings",
    new_archive: Annotated[
        bool,
        typer.Option("--new-archive", help="Accept an archive that is missing or older."),
    ] = False,
) -> None:
    """Gather decisions and labels into the archive, until stopped."""
    from fraudgate_stream.collect.process import CollectProcess
    from fraudgate_stream.kafka.transport.runtime import serve

    serve(CollectProcess(settings, new_archive).run())
    _exit_now()


@app.command()
def recalibrate(
    once: Annotated[bool, typer.Option("--once", help="Run once and print the result.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Neither publish nor record anything.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn thresholds from the archive and publish them, now and at every interval."""
    from fraudgate_stream.cli.printing import describe_run
    from fraudgate_stream.worker.process import WorkerProcess
    from fraudgate_stream.worker.worker import Worker

    if as_json and not once:
        raise typer.BadParameter("add --once; a running worker logs its runs", param_hint="--json")
    settings = settings_from(config)
    if not once:
        WorkerProcess(settings, dry_run).run()
        _exit_now()
    policy, run = Worker(settings).run_once(dry_run)
    Reply(run, describe_run(run, policy)).show(as_json)


def _exit_now() -> NoReturn:
    """Skip the interpreter's teardown, which is unsafe while a thread is inside polars."""
    os._exit(0)
