"""The backtest command."""

from pathlib import Path
from typing import Annotated

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from
from fraudgate_stream.cli.offline import FileArgument, ModelOption

app = typer.Typer()


@app.command()
def backtest(
    file: FileArgument,
    start: Annotated[
        str, typer.Option(metavar="TIME", help="Rows before this time are labelled history.")
    ],
    out: Annotated[
        Path, typer.Option(help="The decisions to write: .csv, .parquet or .jsonl.")
    ] = Path("decisions.parquet"),
    report: Annotated[
        Path | None, typer.Option(help="The HTML report. By default it goes beside --out.")
    ] = None,
    model: ModelOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay the feedback loop on history, a day at a time, and compare what it cost."""
    from fraudgate_stream.cli.terminal import print_backtest, print_warnings, progress
    from fraudgate_stream.operations.files import backtest_file, with_options

    settings = with_options(settings_from(config), model={"path": model})
    report = report or out.parent / f"{out.stem}.html"
    with progress() as step:
        result, warnings = backtest_file(file, start, out, report, settings, step)
    print_warnings(warnings)
    if as_json:
        print_json({"totals": result.totals, "runs": result.statuses, "warnings": warnings})
    else:
        print_backtest(result)
        print(f"Wrote {out} and {report}")
