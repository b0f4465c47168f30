"""Run a release on generated payments, and keep everything that it stores.

    PYTHONPATH=RELEASE/src:RELEASE/stream:RELEASE python make_fixtures.py OUT

RELEASE is a checkout of the release. The folder `99e2c30` was made so, and must never be made
again or edited: it stands for the data that users already have. Give a later release a folder of
its own.

The files are as the release wrote them, but for one thing: Delta notes a table's absolute location
in its first commit, and this script shortens that to a relative one.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from fraudgate import synthetic
from fraudgate_stream.demo.redis_server import RedisServer
from fraudgate_stream.redis_client import connect_redis
from testbed.deployment import Deployment, wait_until
from testbed.kafka import KafkaBroker

HISTORY, ARCHIVED, LATER = 6000, 6000, 100
SECTIONS = {
    "fields": {"segment": "category"},
    "archive": {"flush_seconds": 0.5, "retention_days": 0},
    "recalibrate": {"report_delay_days": 1},
    "screen": {"enforced": False},
}


def write_payments(folder):
    rows = synthetic.transactions(HISTORY + ARCHIVED + LATER, days=40, median_delay_days=1)
    archived = rows.slice(HISTORY, ARCHIVED)
    rows.head(HISTORY).write_parquet(folder / "history.parquet")
    archived.write_parquet(folder / "archived.parquet")
    frauds = archived.filter(archived["label_time"] <= archived["time"].max())
    frauds.select("id", "is_fraud", "label_time").write_parquet(folder / "labels.parquet")
    rows.tail(LATER).drop("is_fraud", "label_time").write_csv(folder / "later.csv")


def use(deployment):
    """Do what a risk team does. Returns what the release printed or sent along the way."""
    run, folder = deployment.run, deployment.folder
    run("train", "history.parquet", "--out", "model")
    run("predict", "later.csv", "--thresholds", "model/threshold.json", "--out", "predicted.csv")
    run("thresholds", "publish", "model/threshold.json")
    run("thresholds", "set", "travel", "0.02", "--at-most", "--reason", "Card testing")
    run("thresholds", "costs", "--cost-fn", "amount + 15", "--cost-fp", "8")
    deployment.start("screen")
    collector = deployment.start("collect")
    run("replay", "archived.parquet")
    run("labels", "import", "labels.parquet", "--source", "chargebacks")
    deployment.read("decisions", ARCHIVED)
    wait_until(lambda: not any(deployment.lag("collect", t) for t in ("decisions", "labels")))
    collector.stop()
    recalibration = deployment.json("recalibrate", "--once")

    # A collector stores the summary as it starts.
    (summary := folder / "archive/summary.cache").unlink(missing_ok=True)
    collector = deployment.start("collect")
    wait_until(summary.exists)
    collector.stop()

    run("replay", "later.csv")
    decisions = sorted(deployment.read("decisions", ARCHIVED + LATER), key=lambda d: d["id"])
    return {
        "run": recalibration,
        "later_decisions": decisions[ARCHIVED:],
        "explained": deployment.json("explain", deployment.read("labels")[0]["id"]),
        "tokens": {
            role: deployment.json("tokens", "create", f"test-{role}", "--role", role)["token"]
            for role in ("viewer", "operator")
        },
    }


def keep(deployment, expected, out):
    folder, redis = deployment.folder, deployment.settings.redis
    for name in ("archive", "model", "tokens"):
        shutil.copytree(folder / name, out / name, ignore=shutil.ignore_patterns("*.html"))
    for name in ("later.csv", "predicted.csv"):
        shutil.copy(folder / name, out)
    for commit in out.glob("archive/*/_delta_log/*.json"):
        commit.write_text(commit.read_text().replace(f"file://{folder}/", ""))
    journal = [
        {
            "key": record.key().decode(),
            "headers": {name: value.decode() for name, value in record.headers()},
            "value": record.value().decode(),
        }
        for record in deployment.records("policies")
    ]
    (out / "policies-topic.json").write_text(json.dumps(journal, indent=1))
    (out / "redis-policy.json").write_bytes(connect_redis(redis).get(redis.key("policy")))
    (out / "expected.json").write_text(json.dumps(expected))


def main(out):
    os.environ["LOGNAME"] = "risk-team"  # the author of each change
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with (
            KafkaBroker(folder / "kafka") as kafka,
            RedisServer(folder / "redis") as redis,
            Deployment(folder, kafka.address, redis.url, **SECTIONS) as deployment,
        ):
            deployment.configure(
                model={"path": folder / "model"}, console={"tokens_path": folder / "tokens"}
            )
            deployment.init()
            write_payments(folder)
            keep(deployment, use(deployment), out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
