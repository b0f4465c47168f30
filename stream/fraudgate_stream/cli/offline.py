"""Commands that work on files."""

import typer

app = typer.Typer()
