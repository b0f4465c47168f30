"""One recalibration: read the archive, ask for a proposal, publish it if allowed, record it."""

import threading
import time
from datetime import UTC, datetime
from typing import NamedTuple

from aiokafka import TopicPartition

from fraudgate.errors import FraudgateError
from fraudgate.learning.recalibrate import recalibrate
from fraudgate.learning.run import Alert
from fraudgate.policy.policy import Policy
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.runs import RecordedRun
from fraudgate_stream.archive.summary import Summary
from fraudgate_stream.errors import Conflict, Unavailable
from fraudgate_stream.kafka.lag import archive_versions, group_positions, seconds_waited
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings

# A replay or an import has fresh Kafka timestamps, so only its size shows it to be a backlog.
LARGE_BACKLOG_SHARE = 0.25
LARGE_BACKLOG_RECORDS = 1000
COMMIT_SECONDS = 2  # from a collector's write to its offsets being committed
LONGEST_WAIT_SECONDS = 15


class Backlog(NamedTuple):
    """What the collectors have yet to archive. A run must not learn from partial data."""

    offsets: dict[TopicPartition, range]  # of the waiting records
    seconds: float  # the age of the oldest waiting record

    def records(self, topic: str) -> int:
        return sum(len(waiting) for where, waiting in self.offsets.items() if where.topic == topic)

    def has_cleared(self, earlier: "Backlog") -> bool:
        """Whether all that was waiting earlier is now archived."""
        return all(
            waiting.start >= earlier.offsets.get(where, range(0)).stop
            for where, waiting in self.offsets.items()
        )


def collector_backlog(settings: Settings, archive: Archive) -> Backlog:
    kafka, topics = settings.kafka, settings.topics
    positions = group_positions(kafka, "collect", [topics.decisions, topics.labels])
    # A run must not learn from, or be recorded in, an archive that is new or an older copy.
    archive.require_tables(archive_versions(positions, topics))
    offsets = {where: place.waiting for where, place in positions.items() if place.waiting}
    return Backlog(offsets, max(seconds_waited(kafka, offsets).values(), default=0.0))


class RunResult(NamedTuple):
    policy: Policy
    run: RecordedRun


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._archive = Archive(settings.archive)
        self._store = PolicyStore(settings)
        self._unrecorded: RecordedRun | None = None
        # Held from publishing to recording, so that a shutdown does not fall between them.
        self.publishing = threading.Lock()

    def run_once(self, dry_run: bool = False) -> RunResult:
        """A dry run says what it would publish, and neither publishes nor records it."""
        if self._unrecorded:
            self._record(self._unrecorded)
        policy, run = self._propose()
        if dry_run:
            return RunResult(policy, run.model_copy(update={"dry_run": True}))
        with self.publishing:
            run = self._publish(run)
            self._record(run)
        return RunResult(policy, run)

    def _propose(self) -> RunResult:
        settings = self._settings
        # The backlog comes first, so that no record is missing from both it and the archive.
        backlog = collector_backlog(settings, self._archive)
        policy, summary = self._read()
        if self._is_too_old(backlog) or self._is_too_large(backlog, summary):
            # A producer may give records old timestamps, so check whether one flush clears them.
            wait = settings.archive.flush_seconds + COMMIT_SECONDS
            time.sleep(min(wait, LONGEST_WAIT_SECONDS))
            earlier, backlog = backlog, collector_backlog(settings, self._archive)
            if backlog.has_cleared(earlier):
                backlog = Backlog({}, min(backlog.seconds, wait))
            policy, summary = self._read()
        run = recalibrate(
            summary.recent(settings.recalibrate.history_days),
            policy,
            settings.recalibrate,
            settings.limits,
            at=datetime.now(UTC),
            collector_lag_seconds=backlog.seconds,
            review=settings.review_for(policy),
        )
        recorded = RecordedRun(
            **dict(run), counts=summary.counts, collector_lag_seconds=backlog.seconds
        )
        if self._is_too_large(backlog, summary) and not self._is_too_old(backlog):
            waiting = sum(map(len, backlog.offsets.values()))
            cause = f"the collector has yet to archive {waiting:,} decisions and labels"
            alerts = (*run.alerts, Alert(kind="collector_lag", message=cause))
            recorded = _held(recorded, cause).model_copy(update={"alerts": alerts})
        return RunResult(policy, recorded)

    def _read(self) -> tuple[Policy, Summary]:
        policy = self._store.verified()
        if policy is None:
            raise FraudgateError(
                "there is no policy to recalibrate; run `fraudgate thresholds publish FILE`"
            )
        return policy, self._archive.summary(policy, self._settings.recalibrate.window_days)

    def _is_too_old(self, backlog: Backlog) -> bool:
        return backlog.seconds > self._settings.recalibrate.max_collector_lag_seconds

    def _is_too_large(self, backlog: Backlog, summary: Summary) -> bool:
        topics, counts = self._settings.topics, summary.counts
        archived = {
            topics.decisions: counts.decisions,
            topics.labels: counts.labelled + counts.unmatched_labels,
        }
        return any(
            backlog.records(topic) > max(LARGE_BACKLOG_RECORDS, LARGE_BACKLOG_SHARE * rows)
            for topic, rows in archived.items()
        )

    def _publish(self, run: RecordedRun) -> RecordedRun:
        if run.policy_to_publish is None:
            return run
        try:
            published = self._store.commit(run.policy_to_publish, based_on=run.policy_version)
        except Conflict as conflict:
            newer = conflict.newer
            return _held(run, f"{newer.author} published version {newer.version} during this run")
        except FraudgateError as error:
            self._record(_held(run, f"publishing failed: {error}"))
            raise
        return run.model_copy(update={"published_version": published.version})

    def _record(self, run: RecordedRun) -> None:
        """Until this succeeds, no other run starts."""
        self._unrecorded = run
        try:
            self._archive.add_run(run)
        except Unavailable as error:
            if run.published_version is None:
                raise
            published = f"version {run.published_version} is published"
            raise Unavailable(f"{published}, but its run is not recorded: {error}") from error
        self._unrecorded = None


def _held(run: RecordedRun, reason: str) -> RecordedRun:
    changes = {"status": "held", "reason": reason, "move": None, "needs_operator": False}
    return run.model_copy(update=changes)
