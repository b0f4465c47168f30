"""Imports go one way, between the layers of each package and from the service to the library."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DEVELOPMENT = {"testbed", "tests", "benchmarks", "faults"}
SERVICE = {"fraudgate_stream", "faust", "mode", "aiokafka", "confluent_kafka", "redis", "deltalake"}
WEB = {"fastapi", "starlette", "uvicorn", "aiohttp", "httptools", "httpx", "prometheus_client"}

# A module or package may import only from the lines above its own.
LIBRARY_LAYERS = [
    {"errors", "types", "jit", "formatting"},
    {"records", "synthetic"},
    {"policy"},
    {"io"},
    {"profiles", "models", "rules"},
    {"engine"},
    {"optimise"},
    {"learning"},
    {"offline"},
    {"__init__"},  # the public names
]
SERVICE_LAYERS = [
    {"__init__", "errors", "settings"},
    {"redis_client"},
    {"telemetry"},
    {"kafka"},
    {"policy_store", "review_store", "archive"},
    {"operations"},
    {"screen", "collect", "worker", "console"},
    {"serve"},
    {"demo"},
    {"cli"},
    {"__main__"},
]


def imports_in(file):
    """Every name imported, in full, including those inside functions or for type checking."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def importers(folder, packages):
    for file in (ROOT / folder).rglob("*.py"):
        if any(name.partition(".")[0] in packages for name in imports_in(file)):
            yield file.relative_to(ROOT)


@pytest.mark.parametrize(
    ("folder", "layers"),
    [("src/fraudgate", LIBRARY_LAYERS), ("stream/fraudgate_stream", SERVICE_LAYERS)],
)
def test_each_layer_imports_only_from_those_above_it(folder, layers):
    package = ROOT / folder
    level = {part: number for number, layer in enumerate(layers) for part in layer}
    part_of = {
        file: file.relative_to(package).parts[0].removesuffix(".py")
        for file in package.rglob("*.py")
    }
    assert set(part_of.values()) == set(level), "list each module and package in one layer"

    wrong_way = []
    for file, own in part_of.items():
        for name in imports_in(file):
            top, second, *_ = *name.split("."), None
            part = second if second in level else "__init__"
            if top == package.name and part != own and level[part] >= level[own]:
                wrong_way.append(f"{file.relative_to(ROOT)} imports {name}")
    assert wrong_way == []


def test_only_the_command_line_and_the_demo_print():
    files = (ROOT / "stream/fraudgate_stream").rglob("*.py")
    printing = {
        file.parent.name
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Name) and node.id == "print"
    }

    assert printing <= {"cli", "demo"}
    assert {file.parent.name for file in importers("stream", {"rich", "typer"})} <= {"cli", "demo"}


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("src", DEVELOPMENT | SERVICE | WEB | {"typer", "rich"}), ("stream", DEVELOPMENT)],
)
def test_the_library_knows_no_service_and_neither_knows_the_tests(folder, forbidden):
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
