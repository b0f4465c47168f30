import signal
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Override
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.cli.printing import describe_run
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.worker import worker
from fraudgate_stream.worker.worker import Worker
from testbed.deployment import wait_until
from testbed.outcomes import add, decision, label

ROWS = 6000
OVERRIDES = {"*/0-10": Override(threshold=0.99, author="ann")}


def history():
    """Twenty days of large payments under a threshold that is far too high."""
    rng = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(-rng.normal(-3.5, 1.3, ROWS)))
    large = {"amount": 300.0, "segment": "*/250-500", "threshold": 0.9}
    decisions = [
        decision(n, 20 * n / ROWS, fraud_probability=min(score, 0.89), **large)
        for n, score in enumerate(scores.tolist())
    ]
    known_on = 20 * np.arange(ROWS) / ROWS + rng.exponential(2, ROWS)
    reported = np.flatnonzero((rng.random(ROWS) < scores) & (known_on < 20))
    return decisions, [label(n, on=known_on[n]) for n in reported]


def publish_first(deployment):
    policy = deployment.settings.blank_policy().replace(default=0.9, overrides=OVERRIDES)
    return PolicyStore(deployment.settings).commit(policy, 0)


@pytest.fixture
def store(deployment):
    deployment.configure(archive={"flush_seconds": 0.1}, recalibrate={"report_delay_days": 1.5})
    return PolicyStore(deployment.settings)


@pytest.fixture
def archive(deployment, store, monkeypatch):
    """An archive from which a run would publish version 2."""
    monkeypatch.setattr(worker, "COMMIT_SECONDS", 0)
    publish_first(deployment)
    add(archive := Archive(deployment.settings.archive), *history())
    return archive


def test_from_the_topics_to_a_published_policy(deployment, store):
    publish_first(deployment)
    decisions, labels = history()
    deployment.send("labels", map(msgspec.json.encode, labels * 2))
    deployment.send("decisions", map(msgspec.json.encode, decisions))
    deployment.start("collect")
    wait_until(lambda: not any(deployment.lag("collect", t) for t in ("decisions", "labels")))

    run = deployment.json("recalibrate", "--once")

    assert (run["status"], run["published_version"]) == ("published", 2)
    assert (run["counts"]["decisions"], run["counts"]["frauds"]) == (ROWS, len(labels))
    policy = store.current()
    assert policy.learned_threshold("*/250-500") < 0.9
    assert (policy.author, policy.overrides) == ("recalibrate", OVERRIDES)
    assert [each.id for each in Archive(deployment.settings.archive).runs()] == [run["id"]]


def test_a_dry_run_changes_nothing(deployment, store, archive):
    policy, run = Worker(deployment.settings).run_once(dry_run=True)

    text = describe_run(run, policy)
    assert text.startswith("Would publish") and "*/250-500" in text and "6,000 decisions" in text
    assert (store.current().version, archive.runs()) == (1, [])


def test_two_workers_cannot_both_publish(deployment, store, archive, monkeypatch):
    both_have_read, recalibrate = threading.Barrier(2, timeout=60), worker.recalibrate

    def in_step(*arguments, **options):
        both_have_read.wait()
        return recalibrate(*arguments, **options)

    monkeypatch.setattr(worker, "recalibrate", in_step)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Worker.run_once, [Worker(deployment.settings) for _ in range(2)]))

    assert store.current().version == 2
    lost, won = sorted(archive.runs(), key=lambda run: run.status)
    assert (won.status, won.published_version) == ("published", 2)
    assert (lost.status, lost.published_version, lost.move) == ("held", None, None)
    assert lost.reason == "recalibrate published version 2 during this run"


def test_a_paused_policy_gets_a_proposal(deployment, store, archive):
    store.commit(store.current().replace(paused=True), 1)

    Worker(deployment.settings).run_once()

    assert store.current().version == 2
    assert archive.latest_proposal().proposal.policy.learned_threshold("*/250-500") < 0.9


@pytest.mark.parametrize(("waiting", "age_seconds"), [(1, 3600), (2000, 0)])
def test_it_holds_while_the_collector_is_behind(deployment, store, archive, waiting, age_seconds):
    stamp = round((time.time() - age_seconds) * 1000)
    deployment.send("labels", [label(n) for n in range(waiting)], timestamp=stamp)

    run = Worker(deployment.settings).run_once().run

    assert (run.status, [alert.kind for alert in run.alerts]) == ("held", ["collector_lag"])
    assert run.collector_lag_seconds == pytest.approx(age_seconds, abs=60)
    assert store.current().version == 1


def test_a_run_that_could_not_be_recorded_is_recorded_later(deployment, store, archive):
    obstacle = deployment.folder / "archive" / "runs"
    obstacle.touch()
    recalibrator = Worker(deployment.settings)
    with pytest.raises(Unavailable, match="version 2 is published, but its run is not recorded"):
        recalibrator.run_once()

    obstacle.unlink()
    recalibrator.run_once()

    assert [(run.policy_version, run.published_version) for run in archive.runs()] == [
        (2, None),
        (1, 2),
    ]


def test_with_no_policy_or_no_traffic_it_says_so(deployment):
    with pytest.raises(FraudgateError, match="thresholds publish"):
        Worker(deployment.settings).run_once()
    publish_first(deployment)

    policy, run = Worker(deployment.settings).run_once()

    assert describe_run(run, policy).startswith("Warming up: ")


def test_the_worker_outlives_a_redis_outage_and_stops_when_told(deployment, archive, redis_server):
    redis_server.process.send_signal(signal.SIGSTOP)
    process = deployment.start("recalibrate")
    wait_until(lambda: "cannot use Redis" in process.log())

    redis_server.process.send_signal(signal.SIGCONT)

    wait_until(lambda: "recalibrated" in process.log())
    (heartbeat,) = wait_until(
        lambda: [m for m in deployment.heartbeats("recalibrate") if not m.problems]
    )
    with urllib.request.urlopen(heartbeat.metrics_url) as metrics:
        assert b'fraudgate_recalibrate_runs_total{status="published"} 1.0' in metrics.read()
    assert archive.runs()[0].published_version == 2
    assert process.stop() == 0
