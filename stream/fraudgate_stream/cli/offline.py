"""Commands that work on files."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer

from fraudgate_stream.cli.common import (
    Reply,
    command,
)

if TYPE_CHECKING:
    from fraudgate.io.pieces import Rows
    from fraudgate_stream.settings import Settings

app = typer.Typer()
labels = typer.Typer(help="Tell fraudgate which transactions were fraud.", no_args_is_help=True)
app.add_typer(labels, name="labels")

FileArgument = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="CSV, JSON, Parquet, a workbook, or a folder of parts."),
]
ModelOption = Annotated[
    Path | None, typer.Option(help="Score with this model, not the configured one.")
]
ReportOption = Annotated[
    Path | None, typer.Option(help="The HTML report. By default it goes beside --out.")
]
DecisionsOption = Annotated[
    Path, typer.Option(help="The decisions to write: .csv, .parquet or .jsonl.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the messages, one a line, and send nothing.")
]
ListsOption = Annotated[
    list[str] | None,
    typer.Option("--list", metavar="NAME=FILE", help="A list that a rule names. Default: Kafka's."),
]
Method = Literal["calibrated", "sweep"]


def _list_files(options: list[str] | None) -> dict[str, Path]:
    pairs = [option.partition("=") for option in options or ()]
    if not all(map(all, pairs)):
        raise typer.BadParameter("write NAME=FILE", param_hint="--list")
    return {name: Path(file) for name, _, file in pairs}


def _cost(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Costs, in place of the configured ones")


def _limit(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Limits, in place of the configured ones")


@command(app)
def train(
    settings: "Settings",
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Labelled transactions.")],
    out: Annotated[
        Path, typer.Option(help="The folder for model.joblib, threshold.json and report.html.")
    ] = Path("model"),
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Never learn from it. Repeatable.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Learn from it, though it looks like an id or a leak."),
    ] = None,
    in_file_order: Annotated[
        bool, typer.Option("--in-file-order", help="The rows have no time, and come oldest first.")
    ] = False,
) -> Reply:
    """Train a model on labelled transactions and choose its thresholds."""
    from fraudgate.io.input_file import read_file
    from fraudgate.io.set_aside import setting_aside
    from fraudgate.offline import train as training
    from fraudgate_stream.cli.terminal import print_training, print_warnings, progress
    from fraudgate_stream.operations.files import check_outputs, past_of

    check_outputs([file], [out / name for name in training.FILES])
    out.mkdir(parents=True, exist_ok=True)
    with progress() as step:
        step("Reading")
        job = partial(
            training.train,
            blank=settings.blank_policy(),
            limits=settings.limits,
            exclude=exclude or (),
            keep=keep or (),
            in_file_order=in_file_order,
            past_of=partial(past_of, blank=settings.blank_policy(), settings=settings),
            enforced=settings.screen.enforced,
            step=step,
        )
        result, set_aside = setting_aside(read_file(file, settings.fields), job)
        result.warnings.extend(set_aside)
        step("Writing the report")
        written = result.write(out, source=file.name)
    print_warnings(result.warnings)
    return Reply(result.summary(), lambda _: print_training(result, written))


@command(app)
def tune(
    settings: "Settings",
    file: FileArgument,
    out: Annotated[Path, typer.Option(help="The thresholds to write.")] = Path("threshold.json"),
    report: ReportOption = None,
    model: ModelOption = None,
    method: Annotated[
        Method, typer.Option(help="Calibrated thresholds by segment, or one by exact sweep.")
    ] = "calibrated",
    cost_fn: Annotated[str | None, _cost('A missed fraud: 120, "amount + 15".')] = None,
    cost_fp: Annotated[str | None, _cost("A false alarm.")] = None,
    cost_tp: Annotated[str | None, _cost("A fraud stopped.")] = None,
    cost_tn: Annotated[str | None, _cost("A good payment allowed.")] = None,
    min_precision: Annotated[float | None, _limit("From 0 to 1.")] = None,
    max_flag_rate: Annotated[float | None, _limit("From 0 to 1.")] = None,
    max_false_positives_per_day: Annotated[float | None, _limit("Needs a time column.")] = None,
) -> Reply:
    """Choose thresholds from labelled transactions, without retraining."""
    from fraudgate_stream.cli.terminal import print_assessment, print_warnings, progress
    from fraudgate_stream.operations.files import tune_file, with_options

    settings = with_options(
        settings,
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
        policy, assessment, warnings = tune_file(file, out, report, method, settings, step)
    print_warnings(warnings)
    chosen = {"model": policy.model, "default": policy.default, "thresholds": policy.thresholds}
    summary = {**chosen, "reason": policy.reason, "assessment": assessment, "warnings": warnings}
    return Reply(
        summary, lambda _: print_assessment(assessment, policy.reason, f"{out} and {report}")
    )


@command(app)
def predict(
    settings: "Settings",
    file: FileArgument,
    out: DecisionsOption,
    thresholds: Annotated[Path, typer.Option(help="From tune or train.")] = Path("threshold.json"),
    model: ModelOption = None,
    lists: ListsOption = None,
) -> Reply:
    """Decide every transaction in a file, keeping its row order."""
    from fraudgate.formatting import percent
    from fraudgate_stream.cli.terminal import print_warnings, progress
    from fraudgate_stream.operations.files import predict_file, with_options

    settings = with_options(settings, model={"path": model})
    with progress() as step:
        decisions, warnings = predict_file(
            file, thresholds, out, settings, step, _list_files(lists)
        )
    print_warnings(warnings)
    total, flagged = len(decisions), int(decisions["is_fraud"].joined().sum())
    summary = {"transactions": total, "flagged": flagged, "flag_rate": flagged / total}
    text = f"Flagged {flagged:,} ({percent(flagged / total)}) of {total:,} transactions."
    if reviews := int(decisions["action"].marks(lambda each: each == "review").sum()):
        summary, text = summary | {"reviews": reviews}, f"{text} Sent {reviews:,} to review."
    return Reply({**summary, "warnings": warnings}, f"{text} Wrote {out}")


@command(app)
def features(
    settings: "Settings",
    file: FileArgument,
    out: Annotated[Path, typer.Option(help="The file to write: .csv, .parquet or .jsonl.")],
) -> Reply:
    """Write a file's rows with their profile inputs, for training elsewhere."""
    from fraudgate.policy.profiles import input_names
    from fraudgate_stream.cli.terminal import print_warnings, progress
    from fraudgate_stream.operations.files import features_file

    with progress() as step:
        rows, warnings = features_file(file, out, settings, step)
    print_warnings(warnings)
    inputs = input_names(settings.profiles)
    text = f"Added {len(inputs)} profile inputs to {rows:,} transactions. Wrote {out}"
    return Reply({"transactions": rows, "inputs": inputs, "warnings": warnings}, text)


@command(app)
def replay(
    settings: "Settings",
    file: FileArgument,
    rate: Annotated[
        float | None, typer.Option(help="Transactions a second. By default, as fast as possible.")
    ] = None,
    dry_run: DryRunOption = False,
) -> Reply:
    """Send a file's rows to the transactions topic, without their labels."""
    import asyncio

    from fraudgate.io.input_file import read_file
    from fraudgate.io.set_aside import setting_aside
    from fraudgate_stream.cli.terminal import print_warnings, progress
    from fraudgate_stream.operations.sending import send_rows, transaction_rows

    topic = settings.topics.transactions
    with progress() as step:
        step("Reading")
        rows, warnings = setting_aside(read_file(file, settings.fields), transaction_rows)
        print_warnings(warnings)
        if dry_run:
            _print_and_exit(rows, settings.fields.id)
        step("Sending")
        asyncio.run(send_rows(settings.kafka, topic, rows, settings.fields.id, rate, step.advance))
    return Reply(
        {"topic": topic, "sent": len(rows), "warnings": warnings},
        f"Sent {len(rows):,} transactions to {topic}.",
    )


@command(app)
def backtest(
    settings: "Settings",
    file: FileArgument,
    start: Annotated[
        str, typer.Option(metavar="TIME", help="Rows before this time are labelled history.")
    ],
    out: DecisionsOption = Path("decisions.parquet"),
    report: ReportOption = None,
    model: ModelOption = None,
    thresholds: Annotated[
        Path | None,
        typer.Option(help="Start from these. Earlier rows then only warm the profiles."),
    ] = None,
    lists: ListsOption = None,
) -> Reply:
    """Replay the feedback loop on history, a day at a time, and compare what it cost."""
    from fraudgate_stream.cli.terminal import print_backtest, print_warnings, progress
    from fraudgate_stream.operations.files import backtest_file, with_options

    settings = with_options(settings, model={"path": model})
    report = report or out.parent / f"{out.stem}.html"
    with progress() as step:
        result, warnings = backtest_file(
            file, start, out, report, settings, step, thresholds, _list_files(lists)
        )
    print_warnings(warnings)
    summary = {"totals": result.totals, "runs": result.statuses, "warnings": warnings}
    summary |= {"costs": result.costs, "limits": result.limits}
    return Reply(summary, lambda _: print_backtest(result, f"{out} and {report}"))


@command(labels, "import")
def import_labels(
    settings: "Settings",
    file: FileArgument,
    source: Annotated[
        str | None, typer.Option(help="Who reported them, for rows with no `source`.")
    ] = None,
    fraud: Annotated[
        bool, typer.Option("--fraud", help="Every row is a fraud, as in a list of chargebacks.")
    ] = False,
    final: Annotated[
        bool, typer.Option("--final", help="No chargeback can follow, for rows with no `final`.")
    ] = False,
    label_time: Annotated[
        str | None, typer.Option(help="When they became known, for rows with no label time.")
    ] = None,
    dry_run: DryRunOption = False,
) -> Reply:
    """Send a file's labels to the labels topic. Sending them twice does no harm."""
    import asyncio

    from fraudgate.io.input_file import parse_time, read_file
    from fraudgate.io.set_aside import setting_aside
    from fraudgate_stream.cli.terminal import print_warnings, progress
    from fraudgate_stream.operations.sending import label_rows, send_rows

    topic, fields = settings.topics.labels, settings.fields
    known_at = None if label_time is None else parse_time("--label-time", label_time, fields)
    with progress() as step:
        step("Reading")
        read = read_file(file, fields).all_fraud() if fraud else read_file(file, fields)
        (rows, count), warnings = setting_aside(
            read, lambda x: (label_rows(x, source, final, known_at), len(x))
        )
        print_warnings(warnings)
        if dry_run:
            _print_and_exit(rows, "id")
        step("Sending")
        asyncio.run(send_rows(settings.kafka, topic, rows, on_progress=step.advance))
    sent, frauds, skipped = len(rows), int(rows["is_fraud"].joined().sum()), count - len(rows)
    text = f"Sent {sent:,} labels to {topic}, {frauds:,} of them fraud."
    text += f" Rows skipped for having no label: {skipped:,}." if skipped else ""
    counts = {"sent": sent, "frauds": frauds, "skipped": skipped}
    return Reply({"topic": topic, **counts, "warnings": warnings}, text)


def _print_and_exit(rows: "Rows", key: str) -> NoReturn:
    from fraudgate.io.writing import to_messages

    for chunk in rows.slices(10_000):
        sys.stdout.buffer.write(b"\n".join(to_messages(chunk, key).values) + b"\n")
    raise typer.Exit
