"""The backtest command."""

import typer

app = typer.Typer()
