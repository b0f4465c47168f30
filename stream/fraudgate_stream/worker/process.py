"""`fraudgate recalibrate`: a run now, and one after each interval, whatever goes wrong."""

import logging
import signal
import threading
import time
from typing import get_args

from prometheus_client import Counter, Gauge

from fraudgate.errors import FraudgateError
from fraudgate.learning.run import AlertKind, Status
from fraudgate_stream.archive.runs import RecordedRun
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat
from fraudgate_stream.telemetry.registry import ProcessState
from fraudgate_stream.worker.worker import Worker

log = logging.getLogger(__name__)
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 15.0
STOP_SECONDS = 3
# Recounting a year's archive takes minutes, far more than any agent's `stall_seconds`.
STALL_SECONDS = 1800

RUNS = Counter("fraudgate_recalibrate_runs", "Runs, by how they ended", ["status"])
ALERT = Gauge("fraudgate_recalibrate_alert", "1 if the last run raised this alert", ["kind"])
NEEDS_OPERATOR = Gauge("fraudgate_recalibrate_needs_operator", "1 while a proposal waits")
LAST_RUN = Gauge("fraudgate_recalibrate_last_run_timestamp_seconds", "When a run last finished")
RUN_SECONDS = Gauge("fraudgate_recalibrate_run_seconds", "How long the last run took")
COLLECTOR_LAG = Gauge("fraudgate_collector_lag_seconds", "Age of the oldest record not archived")
UNMATCHED = Gauge("fraudgate_unmatched_labels", "Labelled ids that have no decision")


class WorkerProcess:
    def __init__(self, settings: Settings, dry_run: bool) -> None:
        self._interval = settings.recalibrate.interval_seconds
        self._dry_run = dry_run
        self._worker = Worker(settings)
        self._problem: str | None = None
        self._alerts: list[str] = []
        self._running_since: float | None = None
        self._heartbeat = Heartbeat(settings, "recalibrate", self._state)
        for status in (*get_args(Status), "failed"):
            RUNS.labels(status)

    def run(self) -> None:
        """Work until SIGTERM or Ctrl-C. A run under way is dropped, unless it is publishing."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with self._heartbeat:
            working = threading.Thread(target=self._work, name="worker", daemon=True)
            try:
                working.start()
                working.join()
            except KeyboardInterrupt:
                self._worker.publishing.acquire(timeout=STOP_SECONDS)

    def _work(self) -> None:
        retry = FIRST_RETRY_SECONDS
        while True:
            self._running_since = started = time.monotonic()
            try:
                self._record(self._worker.run_once(self._dry_run).run)
                RUN_SECONDS.set(time.monotonic() - started)
                pause, retry = self._interval, FIRST_RETRY_SECONDS
            except Exception as error:
                self._record_failure(error)
                pause, retry = min(retry, self._interval), min(2 * retry, LAST_RETRY_SECONDS)
            self._running_since = None
            self._heartbeat.announce()
            time.sleep(pause)

    def _record(self, run: RecordedRun) -> None:
        self._problem, self._alerts = None, [alert.message for alert in run.alerts]
        RUNS.labels(run.status).inc()
        raised = {alert.kind for alert in run.alerts}
        for kind in get_args(AlertKind):
            ALERT.labels(kind).set(kind in raised)
        NEEDS_OPERATOR.set(run.needs_operator)
        LAST_RUN.set_to_current_time()
        COLLECTOR_LAG.set(run.collector_lag_seconds)
        UNMATCHED.set(run.counts.unmatched_labels)
        details = run.model_dump(include={"status", "reason", "published_version", "dry_run"})
        log.log(logging.WARNING if raised else logging.INFO, "recalibrated", extra=details)

    def _record_failure(self, error: Exception) -> None:
        RUNS.labels("failed").inc()
        is_expected = isinstance(error, FraudgateError)
        problem = str(error) if is_expected else f"the run failed with {type(error).__name__}"
        if problem != self._problem:
            log.error(
                "run failed; trying again", extra={"cause": problem}, exc_info=not is_expected
            )
        self._problem = problem

    def _state(self) -> ProcessState:
        since, problem = self._running_since, self._problem
        return ProcessState(
            stalled=since is not None and time.monotonic() - since > STALL_SECONDS,
            problems=[problem] if problem else [],
            warnings=self._alerts,
        )
