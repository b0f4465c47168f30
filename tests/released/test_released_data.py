"""What a release stored opens whole today, and work carries on from it.

`make_fixtures.py` says how the files were made. `expected.json` and `predicted.csv` hold the
release's own answers.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import httpx
import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from pydantic_core import to_jsonable_python

from fraudgate import read_policy
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.redis_client import connect_redis
from testbed.deployment import wait_until
from testbed.operator import CommandLine, served_api
from testbed.outcomes import add, decision

RELEASE = Path(__file__).with_name("99e2c30")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
JOURNAL = json.loads((RELEASE / "policies-topic.json").read_text())
VERSIONS = [json.loads(record["value"]) for record in JOURNAL]


def assert_keeps(now, then, where="the document"):
    """Every released field has its released value. Fields may be added, and `format` may rise."""
    now = to_jsonable_python(now, inf_nan_mode="null")
    if isinstance(then, dict):
        for name in then.keys() - {"format"}:
            assert name in now, f"{where} lacks {name}"
            assert_keeps(now[name], then[name], f"{where}.{name}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for position, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{position}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), where


def without(name, rows):
    return [{key: value for key, value in row.items() if key != name} for row in rows]


@pytest.fixture
def upgraded(deployment):
    """An installation that holds all that the release left behind."""
    shutil.copytree(RELEASE, deployment.folder, dirs_exist_ok=True)
    deployment.configure(
        fields={"segment": "category"},
        model={"path": deployment.folder / "model"},
        screen={"enforced": False},
        archive={"flush_seconds": 0.2, "retention_days": 0},
        recalibrate={"report_delay_days": 1},
    )
    for record in JOURNAL:
        value = record["value"].encode()
        deployment.send("policies", [value], key=record["key"], headers=record["headers"])
    redis = deployment.settings.redis
    with connect_redis(redis) as client:
        client.set(redis.key("policy"), (RELEASE / "redis-policy.json").read_bytes())
    return deployment


def test_the_thresholds_file_opens_whole():
    file = RELEASE / "model/threshold.json"

    assert_keeps(read_policy(file), json.loads(file.read_text()))


def test_the_model_and_thresholds_predict_as_they_did(upgraded):
    folder = upgraded.folder
    files = ("--thresholds", folder / "model/threshold.json", "--out", folder / "now.csv")

    CommandLine(upgraded).text("predict", folder / "later.csv", *files)

    now, then = (pl.read_csv(folder / name).to_dicts() for name in ("now.csv", "predicted.csv"))
    assert {row["action"] for row in then} == {"allow", "block"}
    assert_keeps(now, without("decided_at", then))


def test_the_policy_history_opens_whole_and_takes_new_versions(upgraded):
    store, cli = PolicyStore(upgraded.settings), CommandLine(upgraded)
    assert_keeps(store.history()[::-1], VERSIONS)
    assert_keeps(store.verified(), VERSIONS[-1])

    store.client.flushall()
    assert_keeps(cli.json("thresholds", "restore"), VERSIONS[-1])

    assert cli.json("thresholds", "set", "dining", "1", "--reason", "x")["version"] == 5
    assert set(store.current().overrides) == {"travel/*", "dining/*"}
    assert store.current().thresholds == VERSIONS[-1]["thresholds"]
    assert cli.json("thresholds", "rollback", 1)["version"] == 6
    assert store.current().thresholds == VERSIONS[0]["thresholds"]
    assert cli.json("thresholds", "publish", RELEASE / "model/threshold.json")["version"] == 7
    assert_keeps(store.history()[::-1][:4], VERSIONS)


@pytest.mark.parametrize("keeps_summary", [True, False])
def test_the_archive_opens_whole(upgraded, keeps_summary):
    if not keeps_summary:
        (upgraded.folder / "archive/summary.cache").unlink()
    archive, explained = Archive(upgraded.settings.archive), EXPECTED["explained"]

    assert_keeps(asdict(archive.summary().counts), EXPECTED["run"]["counts"])
    assert_keeps(archive.runs(), [EXPECTED["run"]])
    assert_keeps(CommandLine(upgraded).json("explain", explained["id"]), explained)


def test_the_archive_is_upgraded_with_every_row_kept(upgraded):
    table = str(upgraded.folder / "archive/decisions")
    before, archive = pl.read_delta(table), Archive(upgraded.settings.archive)

    add(archive, [decision("new", offset=7)])

    after = pl.read_delta(table)
    assert DeltaTable(table).metadata().configuration["fraudgate.format"] == "2"
    assert_frame_equal(
        after.filter(pl.col("offset").is_null()).select(before.columns),
        before,
        check_row_order=False,
    )
    assert after.filter(offset=7)["id"].to_list() == ["new"]
    assert archive.summary().counts.decisions == EXPECTED["run"]["counts"]["decisions"] + 1


def test_screening_collecting_and_recalibrating_carry_on(upgraded):
    later, counts = EXPECTED["later_decisions"], EXPECTED["run"]["counts"]
    upgraded.start("screen")
    upgraded.start("collect")

    upgraded.run("replay", "later.csv")
    upgraded.send("labels", [{"id": later[0]["id"], "is_fraud": True}])

    decisions = sorted(upgraded.read("decisions", len(later)), key=lambda row: row["id"])
    assert_keeps(decisions, without("decided_at", later))

    wait_until(lambda: not any(upgraded.lag("collect", t) for t in ("decisions", "labels")))
    run = CommandLine(upgraded).json("recalibrate", "--once")
    assert run["policy_version"] == 4
    assert run["proposal"] is not None
    assert run["counts"]["decisions"] == counts["decisions"] + len(later)
    assert run["counts"]["frauds"] == counts["frauds"] + 1
    recorded = Archive(upgraded.settings.archive).runs()
    assert [each.id for each in recorded] == [run["id"], EXPECTED["run"]["id"]]


def test_tokens_still_sign_in_with_their_roles(upgraded):
    with served_api(upgraded) as api:
        for role, token in EXPECTED["tokens"].items():
            api.headers["Authorization"] = f"Bearer {token}"
            holder = json.loads((RELEASE / f"tokens/test-{role}.json").read_text())["holder"]

            assert_keeps(api.read("me"), holder)
            allowed = httpx.codes.OK if role == "operator" else httpx.codes.FORBIDDEN
            assert api.change("clear", segment="travel").status_code == allowed
