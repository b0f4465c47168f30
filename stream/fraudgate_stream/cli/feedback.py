"""Commands of the feedback loop."""

import typer

app = typer.Typer()
