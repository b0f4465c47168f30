"""Imports go one way: from the service to the library, which knows no Kafka, Redis or HTTP."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DEVELOPMENT = {"testbed", "tests", "benchmarks", "faults"}
SERVICE = {"fraudgate_stream", "faust", "mode", "aiokafka", "confluent_kafka", "redis", "deltalake"}
WEB = {"fastapi", "starlette", "uvicorn", "aiohttp", "httpx", "prometheus_client"}


def importers(folder, packages):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [alias.name for alias in node.names]
                for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                    if name.partition(".")[0] in packages:
                        yield file.relative_to(ROOT)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("src", DEVELOPMENT | SERVICE | WEB | {"typer", "rich"}), ("stream", DEVELOPMENT)],
)
def test_imports_go_one_way(folder, forbidden):
    assert list(importers(folder, forbidden)) == []


def test_only_the_transport_touches_faust():
    folders = {file.parent.name for file in importers("stream", {"faust", "mode"})}

    assert folders == {"transport"}


def loaded_by(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    return {name.partition(".")[0] for name in output.split()}


def test_the_whole_library_loads_without_service_code():
    assert not loaded_by("from fraudgate import *") & (SERVICE | WEB)


def test_the_command_line_loads_nothing_heavy_before_it_runs_a_command():
    assert not loaded_by("import fraudgate_stream.cli.main") & {"numpy", "pydantic", "aiokafka"}
