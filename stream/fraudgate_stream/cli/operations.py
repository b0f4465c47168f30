"""Commands that read and change the live system."""

import typer

app = typer.Typer()
