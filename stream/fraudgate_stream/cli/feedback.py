"""Commands of the feedback loop."""

from typing import Annotated, NoReturn

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from

app = typer.Typer()


@app.command()
def collect(config: ConfigOption = None) -> None:
    """Gather decisions and labels into the archive, until stopped."""
    from fraudgate_stream.collect.process import CollectProcess
    from fraudgate_stream.kafka.transport.runtime import serve

    serve(CollectProcess(settings_from(config)).run())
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
    from fraudgate_stream.worker.display import describe_run
    from fraudgate_stream.worker.process import WorkerProcess
    from fraudgate_stream.worker.worker import Worker

    if as_json and not once:
        raise typer.BadParameter("add --once; a running worker logs its runs", param_hint="--json")
    settings = settings_from(config)
    if not once:
        WorkerProcess(settings, dry_run).run()
        _exit_now()
    policy, run = Worker(settings).run_once(dry_run)
    if as_json:
        print_json(run)
    else:
        print(describe_run(run, policy))


def _exit_now() -> NoReturn:
    """Skip the interpreter's teardown, which is unsafe while a thread is inside polars."""
    import os

    os._exit(0)
