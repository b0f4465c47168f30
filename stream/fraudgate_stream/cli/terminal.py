"""Progress and results of the commands that work on files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from fraudgate.errors import printable
from fraudgate.formatting import money, percent, score
from fraudgate.policy.profiles import input_names

if TYPE_CHECKING:
    from fraudgate.offline.assessment import Assessment
    from fraudgate.offline.backtest import Backtest
    from fraudgate.offline.train import Training

PERIODS = 4  # into which a backtest's cost is split


class Steps:
    """Call it to name the step now under way."""

    def __init__(self, display: Progress) -> None:
        self._display = display

    def __call__(self, description: str) -> None:
        for task in self._display.task_ids:
            self._display.remove_task(task)
        self._task = self._display.add_task(description, total=None)
        if self._display.disable:
            self._display.console.print(description)

    def advance(self, done: int, total: int) -> None:
        self._display.update(self._task, completed=done, total=total)


def plain_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def progress() -> Iterator[Steps]:
    """Show each step on standard error: as a bar in a terminal, and as a line in a log."""
    console = plain_console(stderr=True)
    description = TextColumn("{task.description}", markup=False)
    columns = (description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    quiet = not console.is_terminal
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=quiet
    ) as display:
        yield Steps(display)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        plain_console(stderr=True).print(f"warning: {warning}", style="yellow")


def print_training(result: "Training", written: Iterable[Path]) -> None:
    sizes = ", ".join(f"{count:,} for {part}" for part, count in result.rows.items())
    print(f"Model {result.model.hash} has {len(result.model.inputs)} inputs. Rows: {sizes}.")
    made = input_names(result.model.profiles)
    inputs = [repr(each.name) for each in result.model.inputs if each.name not in made]
    if from_profiles := len(result.model.inputs) - len(inputs):
        inputs.append(f"and {from_profiles} from the profiles")
    print(f"Inputs: {', '.join(inputs)}.")
    for name, reason in result.left_out.items():
        print(f"Left out {name!r}: {reason}.")
    print_assessment(result.assessment, result.policy.reason, ", ".join(map(str, written)))


def print_assessment(assessment: "Assessment", reason: str, written: str) -> None:
    tuned = assessment.tuned
    table = _table("", "Cost", "Tuning saves", "Flag rate", "Precision", "Recall")
    for name, effect in {"Tuned thresholds": tuned, **assessment.alternatives}.items():
        saving = "" if effect is tuned else percent(assessment.saving_against(effect))
        shares = map(percent, (effect.flag_rate, effect.precision, effect.recall))
        table.add_row(name, money(effect.cost), saving, *shares, style="" if saving else "bold")
    amounts = _table("", "Fraud money stopped", "Good money declined")
    for name, effect in {"Tuned thresholds": tuned, **assessment.alternatives}.items():
        stopped = effect.fraud_amount_stopped, effect.share_of_fraud_amount_stopped
        declined = effect.good_amount_declined, effect.share_of_good_amount_declined
        cells = (f"{money(amount)} ({percent(share)})" for amount, share in (stopped, declined))
        amounts.add_row(name, *cells, style="bold" if effect is tuned else "")
    rows = "held-out transactions" if assessment.held_out else "transactions that were tuned on"
    console = plain_console()
    console.print(f"On {tuned.transactions:,} {rows}, {tuned.frauds:,} of them fraud:")
    console.print(table, amounts, soft_wrap=False)
    console.print(printable(f"Costs: {assessment.costs}. Limits: {assessment.limits}."))
    if assessment.review:
        load = f"{tuned.reviews_per_day or 0:,.1f}"
        console.print(f"Reviews: {assessment.review}. The bands hold {load} payments a day.")
    console.print(
        f"The tuned thresholds flag {percent(tuned.flag_rate)} of transactions. "
        f"The best global threshold is {score(assessment.single_threshold)}."
    )
    console.print(printable(f"{reason[:1].upper()}{reason[1:]}."))
    print(f"Wrote {written}")


def print_backtest(result: "Backtest", written: str) -> None:
    import polars as pl

    from fraudgate.offline.backtest import LOOP

    totals = _table("", "Cost", "The loop saves", "Flag rate", "Fraud missed")
    amounts = _table("", "Fraud money stopped", "Good money declined")
    for name, total in result.totals.items():
        saving = "" if name == LOOP else percent(result.saving_against(name))
        figures = money(total.cost), saving, percent(total.flag_rate), money(total.fraud_missed)
        totals.add_row(name, *figures, style="" if saving else "bold")
        amounts.add_row(name, money(total.fraud_stopped), money(total.good_declined))

    over_time = _table("Cost from", *result.daily)
    period = pl.int_range(pl.len()) * PERIODS // pl.len()
    periods = [
        days.group_by(period=period, maintain_order=True).agg(pl.first("day"), pl.sum("cost"))
        for days in result.daily.values()
    ]
    for day, *costs in zip(periods[0]["day"], *(each["cost"] for each in periods), strict=True):
        over_time.add_row(str(day), *map(money, costs))

    console = plain_console()
    history = f" after {result.history_rows:,} of history" if result.history_rows else ""
    console.print(f"Decided {len(result.decisions):,} transactions{history}:")
    console.print(totals, amounts, over_time, soft_wrap=False)
    console.print(printable(f"Costs: {result.costs}. Limits: {result.limits}."))
    if reviews := result.totals[LOOP].reviews:
        load = reviews / len(result.daily[LOOP])
        console.print(f"Reviews: {result.review}. The loop made {load:,.1f} a day.")
    runs = (f"{count} {status.replace('_', ' ')}" for status, count in result.statuses.items())
    console.print(f"The worker's daily runs: {', '.join(runs) or 'none'}.")
    print(f"Wrote {written}")


def _table(first: str, *figures: str) -> Table:
    columns = (Column(name, justify="right") for name in figures)
    return Table(first, *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
