"""The demo's terminal output."""

from datetime import datetime

import polars as pl
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from fraudgate.errors import printable
from fraudgate.formatting import money, percent
from fraudgate_stream.demo.feed import Feed
from fraudgate_stream.demo.scoreboard import AT_HALF, LIVE, NEVER_RECALIBRATED, Scoreboard

BAR_WIDTH = 12
FULL_BAR_SHARE = 0.06
ROW = "{:<7}{:>9}{:>8}{:>9} {:<12}{:>7}{:>9}{:>9}{:>9}"
STYLES = {
    "operator": "cyan",
    "attack": "red",
    "drift": "yellow",
    "screener": "magenta",
    "checkout": "magenta",
    "worker": "green",
}


class Narrator:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)

    def say(self, text: str, style: str = "") -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)

    def event(self, actor: str, text: str) -> None:
        line = Text(f"{actor}: {printable(text)}", style=STYLES[actor])
        self._console.print(Padding(line, (0, 0, 0, 2), expand=False))

    def heading(self) -> None:
        self.say("")
        self.say(ROW.format("", "", "mean", "", "", "", "lost by", "never", "fixed"), "bold")
        columns = ("day", "screened", "score", "blocked", "", "policy", "this", "recal.", "at 0.5")
        self.say(ROW.format(*columns), "bold")

    def row(self, day: datetime, decided: pl.DataFrame, board: Scoreboard) -> None:
        score, blocked, version = decided.select(
            pl.col("fraud_probability").mean(),
            pl.col("is_fraud").mean(),
            pl.col("policy_version").max(),
        ).row(0)
        bar = "#" * round(BAR_WIDTH * min(1, blocked / FULL_BAR_SHARE))
        figures = (f"{board.screened:,}", f"{score:.3f}", percent(blocked), bar, f"v{version}")
        lost = (f"{amount:,.0f}" for amount in board.lost.values())
        self.say(ROW.format(f"{day:%b %d}", *figures, *lost))

    def summary(self, board: Scoreboard, feed: Feed, worker_versions: int) -> None:
        self.say("")
        self.say(
            f"Screened {board.screened:,} payments and blocked {board.blocked:,}, stopping "
            f"{board.frauds_stopped:,} of {board.frauds:,} frauds."
        )
        if board.card_tests:
            others = board.screened - board.card_tests
            share = percent((board.blocked - board.card_tests_stopped) / others)
            self.say(
                f"Card tests stopped: {board.card_tests_stopped:,} of {board.card_tests:,}. "
                f"Other payments blocked: {share}."
            )
        self.say(
            f"Dead letters: {feed.dead_letters:,}. Labels: {feed.labels:,}. "
            f"Policies published by the worker: {worker_versions}."
        )
        self.say("")
        self.say("Money lost to missed fraud and false alarms, by the decisions emitted:", "bold")
        self.say(f"  {LIVE:<20}{money(board.lost[LIVE]):>12}", "bold")
        for name in (NEVER_RECALIBRATED, AT_HALF):
            ours, theirs = board.lost[LIVE], board.lost[name]
            gap = percent(abs(ours - theirs) / theirs if theirs else None)
            verdict = f"fraudgate lost {gap} {'less' if ours <= theirs else 'more'}"
            self.say(f"  {name:<20}{money(theirs):>12}   {verdict}")
