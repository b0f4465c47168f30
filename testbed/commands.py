"""The `fraudgate` command in this process, in the working folder."""

import json
from pathlib import Path

import tomli_w
from typer.testing import CliRunner

from fraudgate_stream.cli.main import app

CONFIG = Path("fraudgate.toml")


def configure(**sections):
    CONFIG.write_text(tomli_w.dumps(sections))


def run(*arguments):
    config = ("--config", str(CONFIG)) if CONFIG.exists() else ()
    return CliRunner().invoke(app, (*arguments, *config), catch_exceptions=False).stdout


def run_json(*arguments):
    return json.loads(run(*arguments, "--json"))
