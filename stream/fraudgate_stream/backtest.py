"""`backtest`: from the configuration and a file to decisions, a report and a summary."""

from pathlib import Path

import polars as pl
from rich import box
from rich.table import Column, Table

from fraudgate.formatting import money, percent
from fraudgate.io.formats import format_of
from fraudgate.io.times import parse_time
from fraudgate.io.writing import write_file
from fraudgate.offline.backtest.comparison import LOOP, Backtest, backtest
from fraudgate.offline.backtest.rows import backtest_rows, caveats
from fraudgate.offline.reports.backtest import write_report
from fraudgate.offline.scoring import scores_of
from fraudgate_stream.cli.terminal import Steps, plain_console
from fraudgate_stream.offline import check_outputs, load_configured_model, read_history
from fraudgate_stream.settings import Settings

PERIODS = 4


def backtest_file(
    file: Path, start: str, out: Path, report: Path, settings: Settings, step: Steps
) -> tuple[Backtest, list[str]]:
    check_outputs([file, settings.model.path], [out, report])
    format_of(out)
    since = parse_time("--start", start, settings.fields.microseconds_per_time_unit)
    table, warnings = read_history(file, settings, step)
    model = load_configured_model(settings.model, table, step)
    step("Scoring" if model else "Checking")
    delay = settings.recalibrate.report_delay_days
    rows = backtest_rows(table, scores_of(table, model, step.advance), delay)
    warnings += caveats(table, rows, since, delay)
    if model:
        warnings.append("If the model was trained on any of these rows, the costs are too low.")
    step("Replaying")
    blank = settings.blank_policy()
    result = backtest(
        rows, since, blank, settings.recalibrate, settings.limits, on_progress=step.advance
    )
    step("Writing")
    write_file(result.decisions, out)
    report.parent.mkdir(parents=True, exist_ok=True)
    write_report(report, result, file.name, warnings)
    return result, warnings


def print_backtest(result: Backtest) -> None:
    totals = _table("", "Cost", "The loop saves", "Flag rate", "Fraud missed")
    for name, total in result.totals.items():
        saving = "" if name == LOOP else percent(result.saving_against(name))
        figures = money(total.cost), saving, percent(total.flag_rate), money(total.fraud_missed)
        totals.add_row(name, *figures, style="" if saving else "bold")

    over_time = _table("Cost from", *result.daily)
    period = pl.int_range(pl.len()) * PERIODS // pl.len()
    periods = [
        days.group_by(period=period, maintain_order=True).agg(pl.first("day"), pl.sum("cost"))
        for days in result.daily.values()
    ]
    for day, *costs in zip(periods[0]["day"], *(each["cost"] for each in periods), strict=True):
        over_time.add_row(str(day), *map(money, costs))

    console = plain_console()
    console.print(
        f"Decided {len(result.decisions):,} transactions after {result.history_rows:,} of history:"
    )
    console.print(totals, over_time, soft_wrap=False)
    runs = (f"{count} {status.replace('_', ' ')}" for status, count in result.statuses.items())
    console.print(f"The worker's daily runs: {', '.join(runs) or 'none'}.")


def _table(first: str, *figures: str) -> Table:
    columns = (Column(name, justify="right") for name in figures)
    return Table(first, *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
