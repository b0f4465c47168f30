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
from fraudgate_stream.review_store.records import VerdictMessage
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


def configured_as_in(guide, kafka, redis_server, folder):
    """The options for a process that follows the guide."""
    (config,) = blocks(guide, "toml")
    config = config.replace("127.0.0.1:9092", kafka.address)
    (folder / "fraudgate.toml").write_text(
        config.replace("redis://127.0.0.1:6379/0", redis_server.url)
    )
    return {"cwd": folder, "env": os.environ | {"FRAUDGATE_CONFIG": "fraudgate.toml"}}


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
    options = configured_as_in(guide, kafka, redis_server, tmp_path)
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


def test_the_guide_to_raw_payments_works_as_written(kafka, redis_server, tmp_path):
    guide, number = ROOT / "docs" / "processor.md", pl.int_range(pl.len())
    units = {"eur": 100.0, "usd": 100 / 0.92, "jpy": 1 / 0.006}
    currency = pl.lit(pl.Series(list(units))).gather(number % 3)
    value = (pl.col("amount") * currency.replace_strict(units)).round().cast(pl.Int64)
    synthetic.transactions(8000, days=30).select(
        id=pl.format("ch_{}", number),
        type=pl.when(number % 40 == 1).then(pl.lit("payout")).otherwise(pl.lit("charge")),
        created=pl.col("time").dt.to_string("%F %T UTC"),
        money=pl.struct(
            value=pl.when(number % 50 == 0).then(-value).otherwise(value), currency=currency
        ),
        shop=pl.struct(kind="category", country=pl.lit("DE")),
        device=pl.struct("distance_km"),
        disputed="is_fraud",
    ).write_ndjson(tmp_path / "history.jsonl")
    options = configured_as_in(guide, kafka, redis_server, tmp_path)
    own = {each: f"{tmp_path.name}-{each}" for each in ("decisions", "policies", "dead_letters")}
    options["env"] |= {f"FRAUDGATE_TOPICS__{key.upper()}": name for key, name in own.items()}
    options["env"]["FRAUDGATE_KAFKA__GROUP_PREFIX"] = tmp_path.name
    event, topics = json.loads(blocks(guide, "json")[0]), {"transactions": "charges", **own}
    refund = {"id": "re_1", "money": {"value": -500, "currency": "JPY"}}
    pounds = event | {"money": {"value": 1, "currency": "GBP"}}

    with Deployment(tmp_path / "observer", kafka.address, redis_server.url, topics=topics) as seen:
        for words in fraudgate_lines(guide):
            if words[-1] == "&":
                log = tmp_path / "screen.log"
                seen.processes.append(Process([*FRAUDGATE, *words[:-1]], log, **options))
                seen.send("transactions", [event, refund, pounds], partition=0)
                charge, refunded = seen.read("decisions", 2)
                continue
            result = subprocess.run([*FRAUDGATE, *words], capture_output=True, text=True, **options)
            assert result.returncode == 0, result.stderr

        def amount_now():
            seen.send("transactions", [event], partition=0)
            return seen.read("decisions")[-1]["amount"]

        wait_until(lambda: amount_now() == 11.25)
        assert "no rate for GBP" in seen.read("dead_letters", 1)[0]["reason"]

    assert (charge["amount"], charge["segment"]) == (11.5, "DE:travel/10-25")
    assert [refunded[key] for key in ("amount", "fraud_probability", "action")] == [
        -3,
        None,
        "allow",
    ]
    assert "0.9" in result.stdout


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
    fields |= set(VerdictMessage.__struct_fields__)
    named = {name.removesuffix("_total") for name in re.findall(r"`([^`]+)`", REFERENCE)}

    assert len(metrics) > 10
    assert {*dict(commands()), *fields, *metrics} - named == set()


def test_the_readmes_example_holds():
    (example,) = blocks(ROOT / "README.md", "python")

    exec(example)
