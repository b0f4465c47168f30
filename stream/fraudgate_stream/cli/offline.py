"""Commands that work on files."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()
labels = typer.Typer(help="Tell fraudgate which transactions were fraud.", no_args_is_help=True)
app.add_typer(labels, name="labels")

FileArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV or JSON Lines, gzipped or not, or Parquet.")
]
ModelOption = Annotated[
    Path | None, typer.Option(help="Score with this model, not the configured one.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the messages, one a line, and send nothing.")
]
COSTS, LIMITS = "Costs, in place of the configured ones", "Limits, in place of the configured ones"


class Method(StrEnum):
    calibrated = "calibrated"
    sweep = "sweep"


@app.command()
def tune(
    file: FileArgument,
    out: Annotated[Path, typer.Option(help="The thresholds to write.")] = Path("threshold.json"),
    report: Annotated[
        Path | None, typer.Option(help="The HTML report. By default it goes beside --out.")
    ] = None,
    model: ModelOption = None,
    method: Annotated[
        Method, typer.Option(help="A calibrated table by segment, or one threshold by exact sweep.")
    ] = Method.calibrated,
    cost_fn: Annotated[
        str | None, typer.Option(help='A missed fraud: 120, "amount + 15".', rich_help_panel=COSTS)
    ] = None,
    cost_fp: Annotated[
        str | None, typer.Option(help="A false alarm.", rich_help_panel=COSTS)
    ] = None,
    cost_tp: Annotated[
        str | None, typer.Option(help="A fraud stopped.", rich_help_panel=COSTS)
    ] = None,
    cost_tn: Annotated[
        str | None, typer.Option(help="A good payment allowed.", rich_help_panel=COSTS)
    ] = None,
    min_precision: Annotated[
        float | None, typer.Option(help="From 0 to 1.", rich_help_panel=LIMITS)
    ] = None,
    max_flag_rate: Annotated[
        float | None, typer.Option(help="From 0 to 1.", rich_help_panel=LIMITS)
    ] = None,
    max_false_positives_per_day: Annotated[
        float | None, typer.Option(help="Needs a time column.", rich_help_panel=LIMITS)
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose thresholds from labelled transactions, without retraining."""
    from fraudgate_stream.cli.terminal import print_assessment, print_warnings, progress
    from fraudgate_stream.operations.files import tune_file, with_options

    settings = with_options(
        settings_from(config),
        model={"path": model},
        costs={"cost_fn": cost_fn, "cost_fp": cost_fp, "cost_tp": cost_tp, "cost_tn": cost_tn},
        limits={
            "min_precision": min_precision,
            "max_flag_rate": max_flag_rate,
            "max_false_positives_per_day": max_false_positives_per_day,
        },
    )
    report = report or out.parent / f"{out.stem}.html"
    with progress() as step:
        tuned = tune_file(file, out, report, method.value, settings, step)
    print_warnings(tuned.warnings)
    if as_json:
        print_json(tuned)
    else:
        print_assessment(tuned.assessment)
        print(f"Wrote {out} and {report}")


@app.command()
def predict(
    file: FileArgument,
    out: Annotated[Path, typer.Option(help="The decisions to write: .csv, .parquet or .jsonl.")],
    thresholds: Annotated[Path, typer.Option(help="From tune or train.")] = Path("threshold.json"),
    model: ModelOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide every transaction in a file, keeping its row order."""
    from fraudgate.formatting import percent
    from fraudgate_stream.cli.terminal import print_warnings, progress
    from fraudgate_stream.operations.files import predict_file, with_options

    settings = with_options(settings_from(config), model={"path": model})
    with progress() as step:
        result = predict_file(file, thresholds, out, settings, step)
    print_warnings(result.warnings)
    if as_json:
        print_json(result)
    else:
        flagged = f"{result.flagged:,} ({percent(result.flag_rate)})"
        print(f"Flagged {flagged} of {result.transactions:,} transactions. Wrote {out}")


@app.command()
def replay(
    file: FileArgument,
    rate: Annotated[
        float | None, typer.Option(help="Transactions a second. By default, as fast as possible.")
    ] = None,
    dry_run: DryRunOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a file's rows to the transactions topic, without their labels."""
    from fraudgate.io.input_file import read_file
    from fraudgate_stream.cli.terminal import progress
    from fraudgate_stream.operations.sending import replay_rows, transaction_rows

    settings = settings_from(config)
    with progress() as step:
        step("Reading")
        rows = transaction_rows(read_file(file, settings.fields))
        if dry_run:
            return _print_messages(rows, settings.fields.id)
        result = replay_rows(rows, settings, rate, step)
    return (print_json if as_json else print)(result)


@labels.command("import")
def import_labels(
    file: FileArgument,
    source: Annotated[
        str | None, typer.Option(help="Who reported them, for rows with no `source`.")
    ] = None,
    final: Annotated[
        bool, typer.Option("--final", help="No chargeback can follow, for rows with no `final`.")
    ] = False,
    label_time: Annotated[
        str | None, typer.Option(help="When they became known, for rows with no label time.")
    ] = None,
    dry_run: DryRunOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a file's labels to the labels topic. Sending them twice does no harm."""
    from fraudgate.io.input_file import parse_time, read_file
    from fraudgate_stream.cli.terminal import progress
    from fraudgate_stream.operations import sending

    settings = settings_from(config)
    known_at = (
        None if label_time is None else parse_time("--label-time", label_time, settings.fields)
    )
    with progress() as step:
        step("Reading")
        rows = sending.label_rows(read := read_file(file, settings.fields), source, final, known_at)
        if dry_run:
            return _print_messages(rows, "id")
        result = sending.import_labels(rows, len(read) - len(rows), settings, step)
    return (print_json if as_json else print)(result)


def _print_messages(rows: "pl.DataFrame", key: str) -> None:
    from fraudgate.io.writing import to_messages

    for chunk in rows.iter_slices():
        sys.stdout.buffer.write(b"\n".join(to_messages(chunk, key).values) + b"\n")
