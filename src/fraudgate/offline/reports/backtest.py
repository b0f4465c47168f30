"""The backtest on one page."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import polars as pl
from markupsafe import Markup

from fraudgate.learning.run import Run
from fraudgate.offline.backtest import LOOP, NEVER_UPDATED, Backtest
from fraudgate.offline.reports.page import BLUE, GREEN, GREY, ORANGE, RED, chart, write_page


def write_report(
    path: str | Path, result: Backtest, source: str, warnings: Sequence[str] = ()
) -> None:
    loop_cost = result.daily[LOOP]["cost"]
    rivals = [name for name in result.daily if name != LOOP]
    both = [LOOP, NEVER_UPDATED]
    write_page(
        path,
        "backtest.html",
        title="Backtest of the feedback loop",
        source=source,
        warnings=warnings,
        result=result,
        chosen=LOOP,
        rivals=rivals,
        days=result.daily[LOOP]["day"],
        stretches=[list(runs) for _, runs in groupby(result.runs, _what_happened)],
        total_chart=_lines(result, list(result.daily), lambda days: days["cost"].cum_sum()),
        lead_chart=_lines(result, both[1:], lambda days: (days["cost"] - loop_cost).cum_sum()),
        flag_chart=_lines(result, both, lambda days: days["flag_rate"], ".1%"),
    )


def _what_happened(run: Run) -> object:
    """Runs in a row that did the same share a line, unless they published."""
    return run.at if run.move else (run.status, [alert.kind for alert in run.alerts])


def _lines(
    result: Backtest,
    names: list[str],
    measure: Callable[[pl.DataFrame], pl.Series],
    number_format: str = ",.0f",
) -> Markup:
    colours = dict(zip(result.daily, (BLUE, ORANGE, GREEN, GREY, RED), strict=False))
    traces = [
        {
            "name": name,
            "mode": "lines",
            "x": result.daily[name]["day"],
            "y": measure(result.daily[name]),
            "line": {"color": colours[name]},
            "zorder": int(name == LOOP),
        }
        for name in names
    ]
    axis = {"tickformat": number_format, "rangemode": "tozero"}
    return chart(traces, yaxis=axis, hovermode="x unified")
