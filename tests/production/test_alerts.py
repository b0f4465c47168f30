"""config/alerts.yml in a real Prometheus, and the failures that must not go unnoticed."""

import re
import time
from contextlib import contextmanager

import httpx
import yaml
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from faults.repeating import Repeating
from fraudgate_stream.demo.redis_server import free_port
from testbed.deployment import wait_until
from testbed.prometheus import RULES, Prometheus

ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
}
SELECTOR = re.compile(r"(?:fraudgate|process)_\w+(?:\{[^}]*\})?")
ROLES = ["screen", "serve", "collect", "recalibrate", "console"]
CARD = "4000123412341234"


def test_a_healthy_system_raises_no_alert_and_a_schema_change_does(deployment, tmp_path):
    deployment.configure(
        console={"port": free_port()},
        serve={"port": free_port()},
        archive={"flush_seconds": 0.2},
        recalibrate={"interval_seconds": 3},
        telemetry={"log_level": "debug"},
    )
    deployment.publish(default=0.5)
    processes = [deployment.start(role) for role in ROLES]
    wait_until(lambda: len(deployment.heartbeats()) == len(ROLES), timeout=120)
    hosts = {
        heartbeat.role: heartbeat.metrics_url.split("/")[2] for heartbeat in deployment.heartbeats()
    }
    payment = {"id": 1, "amount": 20, "score": 0.1, "card": CARD}

    def readiness():
        return httpx.get(f"http://{hosts['screen']}/readyz", timeout=60, trust_env=False)

    with (
        Repeating(lambda: deployment.send("transactions", [payment] * 60), pause_seconds=0.2),
        Prometheus(tmp_path / "prometheus", list(hosts.values())) as prometheus,
    ):
        selectors = {selector for rule in ALERTS.values() for selector in SELECTOR.findall(rule)}
        wait_until(lambda: all(map(prometheus.query, selectors)), interval=0.5)
        wait_until(lambda: not prometheus.query("ALERTS"), interval=0.5)
        assert readiness().is_success

        payment["amount"] = {"value": 20, "card": CARD}

        expected = {"FraudgateMostlyDeadLetters", "FraudgateDeadLetters", "FraudgateNotReady"}
        wait_until(lambda: prometheus.firing() >= expected, interval=0.2)
        assert readiness().status_code == 503
        assert "dead letters" in readiness().text
        status = deployment.run("status", check=False)
        assert status.returncode == 1 and "dead letters" in status.stdout

        payment["amount"] = 20

        wait_until(lambda: readiness().is_success)
        wait_until(lambda: "FraudgateMostlyDeadLetters" not in prometheus.firing(), interval=0.2)
    assert not [process.log_path for process in processes if CARD in process.log()]


def test_input_lost_to_retention_fails_status_before_and_after_a_screener_finds_it(deployment):
    deployment.publish(default=0.5)
    payments = [{"id": number, "amount": 20, "score": 0.1} for number in range(10)]
    deployment.send("transactions", payments, partition=0)
    first = deployment.start("screen")
    wait_until(lambda: deployment.lag("screen", "transactions") == 0)
    first.stop()
    deployment.send("transactions", payments, partition=0)

    deployment.expire("transactions", 0, before=17)

    def says_seven_were_lost():
        result = deployment.run("status", "--json", check=False)
        return result.returncode == 1 and re.search(r"\b7 messages .*retention", result.stdout)

    assert says_seven_were_lost()
    deployment.start("screen")
    wait_until(lambda: deployment.lag("screen", "transactions") == 0)
    wait_until(says_seven_were_lost)


@contextmanager
def exporter(metrics):
    """Serves what `metrics` makes of the seconds since the first scrape."""
    scrapes = []

    class Collector:
        def collect(self):
            scrapes.append(time.monotonic())
            return text_string_to_metric_families(metrics(scrapes[-1] - scrapes[0]))

    registry = CollectorRegistry()
    registry.register(Collector())
    server, _ = start_http_server(0, "127.0.0.1", registry)
    with server:
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def everything_wrong(seconds):
    return f"""
fraudgate_ready{{role="screen"}} 0
fraudgate_ready{{role="serve"}} {int(seconds < 2)}
fraudgate_http_replies_total{{status="503"}} {seconds}
fraudgate_unrecorded 9
fraudgate_buffer_used 0.9
fraudgate_warnings{{role="screen"}} 1
process_start_time_seconds {seconds}
fraudgate_policy_version 1
fraudgate_lost_to_retention_total{{topic="transactions"}} 7
fraudgate_transactions_total 5
fraudgate_dead_letters_total{{cause="invalid_field"}} {seconds}
fraudgate_decisions_total{{action="allow"}} {1e15 * seconds}
fraudgate_decisions_total{{action="block"}} {100 * 1.3**seconds}
fraudgate_decision_latency_seconds_bucket{{le="5.0"}} 0
fraudgate_decision_latency_seconds_bucket{{le="30.0"}} {seconds}
fraudgate_decision_latency_seconds_bucket{{le="+Inf"}} {seconds}
fraudgate_archive_write_failures_total {seconds}
fraudgate_recalibrate_last_run_timestamp_seconds {time.time() - 4 * 3600}
fraudgate_recalibrate_alert{{kind="reports_missing"}} 1
fraudgate_recalibrate_alert{{kind="surge"}} 1
fraudgate_recalibrate_needs_operator 1
fraudgate_review_cases{{state="overdue"}} 3
fraudgate_review_timeouts_total {100 * seconds}
"""


def test_every_alert_can_fire(tmp_path):
    fired = set()
    with (
        exporter(everything_wrong) as sick,
        exporter(lambda _: "fraudgate_policy_version 2\n") as other,
        Prometheus(tmp_path / "prometheus", [sick, other]) as prometheus,
    ):
        wait_until(lambda: fired.update(prometheus.firing()) or fired == set(ALERTS), interval=0.2)
