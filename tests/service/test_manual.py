"""The manual's examples work, and its references leave nothing out."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import polars as pl
import pytest
import typer

from fraudgate import Policy, synthetic
from fraudgate.records.decisions import Decision
from fraudgate_stream.cli.main import app
from fraudgate_stream.kafka.records import DeadLetter
from testbed.deployment import FRAUDGATE, Deployment, Process, wait_until

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def fraudgate_lines(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fraudgate ")]


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def test_the_first_guide_works_as_written(kafka, redis_server, tmp_path):
    guide = ROOT / "docs" / "getting-started.md"
    payments = synthetic.transactions(12_000, days=40).select(
        "distance_km",
        payment_id=pl.format("p-{}", pl.len() - pl.int_range(pl.len())),
        paid_at="time",
        total="amount",
        shop="category",
        chargeback="is_fraud",
    )
    payments.head(8000).write_csv(tmp_path / "history.csv")
    payments.tail(4000).write_csv(tmp_path / "recent.csv")
    (config,) = blocks(guide, "toml")
    config = config.replace("127.0.0.1:9092", kafka.address)
    (tmp_path / "fraudgate.toml").write_text(
        config.replace("redis://127.0.0.1:6379/0", redis_server.url)
    )
    options = {"cwd": tmp_path, "env": os.environ | {"FRAUDGATE_CONFIG": "fraudgate.toml"}}
    topics = {"transactions": "payments", "decisions": "decisions"}
    printed = {}

    with Deployment(tmp_path / "observer", kafka.address, redis_server.url, topics=topics) as seen:
        for words in fraudgate_lines(guide):
            if words[-1] == "&":
                log = tmp_path / f"{words[0]}.log"
                seen.processes.append(Process([*FRAUDGATE, *words[:-1]], log, **options))
                continue
            if words[0] == "explain":  # a reader takes longer to get here than the screener does
                seen.send(
                    "transactions", [json.loads(blocks(guide, "json")[0]) | {"payment_id": 0}]
                )
                seen.read("decisions", 4001)
            result = subprocess.run([*FRAUDGATE, *words], capture_output=True, text=True, **options)
            assert result.returncode == 0, result.stderr
            printed[words[0]] = result.stdout

        seen.send("transactions", [json.loads(blocks(guide, "json")[0])])
        latest = wait_until(lambda: [d for d in seen.read("decisions") if d["policy_version"] > 1])

    assert (latest[0]["segment"], latest[0]["threshold"]) == ("travel/10-25", 0.01)
    assert "p-1" in printed["explain"]
    assert "card testing" in printed["thresholds"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_shown_parses_and_every_link_leads_somewhere(page):
    known = dict(commands())
    for words in fraudgate_lines(page):
        name = words[0] if words[0] in known else " ".join(words[:2])
        arguments = [word for word in words[len(name.split()) :] if word != "&"]
        known[name].make_context(name, arguments)

    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_names_every_command_field_and_metric():
    source = "".join(file.read_text() for file in (ROOT / "stream").rglob("*.py"))
    metrics = set(re.findall(r'\(\s*"(fraudgate_\w+)",', source))
    fields = {*Decision.__struct_fields__, *DeadLetter.__struct_fields__, *Policy.model_fields}
    named = {name.removesuffix("_total") for name in re.findall(r"`([^`]+)`", REFERENCE)}

    assert len(metrics) > 10
    assert {*dict(commands()), *fields, *metrics} - named == set()


def test_the_readmes_example_holds():
    (example,) = blocks(ROOT / "README.md", "python")

    exec(example)
