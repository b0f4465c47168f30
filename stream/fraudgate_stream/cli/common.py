"""Options and output shared by the commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fraudgate_stream.settings import Settings

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", envvar="FRAUDGATE_CONFIG", help="The TOML configuration file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def settings_from(config: Path | None) -> "Settings":
    from fraudgate_stream.settings import load_settings

    return load_settings(config)


def print_json(result: object) -> None:
    """Print models, dataclasses and plain data alike. Infinity, which JSON lacks, is null."""
    from pydantic_core import to_json

    print(to_json(result, indent=2, inf_nan_mode="null").decode())
