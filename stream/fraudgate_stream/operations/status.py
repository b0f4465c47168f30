"""The health of the whole system."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from aiokafka import TopicPartition
from pydantic import BaseModel, Field, computed_field

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.errors import NeedsRestore
from fraudgate_stream.kafka.lag import Position, archive_versions, group_positions, seconds_waited
from fraudgate_stream.operations.difference import mode_name
from fraudgate_stream.operations.history import PolicyHeader
from fraudgate_stream.operations.overrides import active_overrides
from fraudgate_stream.operations.profile_status import check_profile_topics
from fraudgate_stream.operations.proposals import SHORT_ID, Proposals
from fraudgate_stream.operations.reviews import QueueSummary, ReviewQueue
from fraudgate_stream.policy_store.journal import Journal, with_journal
from fraudgate_stream.policy_store.policies import PolicyStore, existing
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.activity import RECENT_MINUTES, Activity, ActivityLog
from fraudgate_stream.telemetry.registry import DECIDING, Process, ProcessRegistry, Role

ADOPTION_GRACE = timedelta(seconds=5)
# A group is behind when its backlog exceeds both the floor and this many seconds of its work.
BACKLOG_FLOOR = 1000
BACKLOG_SECONDS = {"screen": 30, "collect": 300}
# Dead letters are a problem from this count and share of recent input, and a warning below.
MANY_DEAD_LETTERS, DEAD_LETTER_SHARE = 10, 0.01
SECOND_LOOK_SECONDS = 2
INCIDENTS_SHOWN = 10


class PolicyInForce(PolicyHeader):
    active_overrides: int
    active_rules: int
    mode: str = Field(description="enforcing or advisory")


class Status(BaseModel):
    at: datetime
    problems: list[str] = Field([], description="What needs attention")
    warnings: list[str] = Field([], description="What is amiss, but leaves `ok` true")
    notes: list[str] = []
    policy: PolicyInForce | None = None
    needs_restore: bool = False
    proposal: str | None = Field(None, description="The id of one that waits for an answer")
    members: list[Process] = []
    lag: dict[str, int] = Field({}, description="Messages waiting for `screen` and for `collect`")
    reviews: QueueSummary | None = Field(None, description="null where review is not in use")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.problems

    def running(self, *roles: Role) -> list[Process]:
        return [process for process in self.members if process.role in roles]


def system_status(store: PolicyStore, archive: Archive, queue: ReviewQueue | None = None) -> Status:
    """Look at each part in turn. One that cannot be reached is a problem, not an error.

    A caller that asks often passes its `queue`, which then reads only what is new.
    """
    status, settings = Status(at=datetime.now(UTC)), store.settings
    has_redis = has_kafka = uses_review = False
    archived: dict[str, int] = {}
    with _errors_as_problems(status):
        status.members = store.registry.processes()
        has_redis = True
        _check_processes(status, store.registry)
        recent = ActivityLog(store.registry).recent()
        _check_incidents(status, recent)
        _check_dead_letters(status, recent)
    with _errors_as_problems(status):
        topics = settings.topics
        groups: dict[Role, list[str]] = {
            "screen": [topics.transactions],
            "collect": [topics.decisions, topics.labels],
        }
        for role, names in groups.items():
            positions = group_positions(settings.kafka, role, names)
            _check_lag(status, role, positions, has_redis)
            if status.running(role):
                _check_waits(status, role, positions, settings)
            if role == "collect":
                archived = archive_versions(positions, topics)
        has_kafka = True
    if has_kafka:
        with _errors_as_problems(status):
            with_journal(settings, Journal.check)
    if has_kafka and settings.profiles:
        with _errors_as_problems(status):
            problems, warnings = check_profile_topics(settings, bool(status.running("collect")))
            status.problems += problems
            status.warnings += warnings
    if has_redis:
        with _errors_as_problems(status):
            policy = existing(store.verified() if has_kafka else store.current())
            _check_policy(status, policy, settings)
            uses_review = policy.uses_review
    if has_kafka:
        with _errors_as_problems(status):
            _check_reviews(status, queue or ReviewQueue(settings), uses_review)
    with _errors_as_problems(status):
        archive.require_tables(archived)
        for run in archive.runs(1):
            status.problems += [f"the worker warns: {alert.message}" for alert in run.alerts]
        proposals = Proposals(store, archive)
        if status.policy and has_kafka and (waiting := proposals.waiting()):
            status.proposal = waiting.id
            status.problems.append(f"proposal {waiting.id[:SHORT_ID]} waits for an operator")
    return status


@contextmanager
def _errors_as_problems(status: Status) -> Iterator[None]:
    try:
        yield
    except FraudgateError as error:
        status.problems.append(str(error))
        status.needs_restore |= isinstance(error, NeedsRestore)


def _check_processes(status: Status, registry: ProcessRegistry) -> None:
    has_served = registry.has_run("serve")
    if not status.running(*DECIDING):
        other = " or `fraudgate serve`" * has_served
        status.problems.append(f"no screener is running; start `fraudgate screen`{other}")
    if has_served and not status.running("serve"):
        status.warnings.append(
            "`fraudgate serve` has stopped, and any answers in its buffer wait for its next start"
        )
    if unrecorded := sum(process.unrecorded for process in status.members):
        status.notes.append(f"answers not yet recorded in Kafka: {unrecorded:,}")
    if not status.running("collect"):
        status.warnings.append("no collector is running, so decisions are not being archived")
    if not status.running("recalibrate"):
        # An installation may do without a worker, but not lose one unnoticed.
        findings = status.problems if registry.has_run("recalibrate") else status.warnings
        findings.append(
            "no worker is running, so thresholds are not being recalibrated; "
            "start `fraudgate recalibrate`"
        )
    for process in status.members:
        troubles = [*process.problems, *process.warnings]
        if process.stalled:
            troubles.append("stalled")
        if process.lost_to_retention:
            troubles.append(
                f"{process.lost_to_retention:,} messages were lost to Kafka's retention"
            )
        status.problems += [f"{process.name}: {trouble}" for trouble in troubles]


def _check_incidents(status: Status, recent: list[Activity]) -> None:
    shown = {warning for process in status.members for warning in process.warnings}
    incidents = dict.fromkeys(text for each in recent for text in each.incidents)
    status.problems += [
        f"in the last {RECENT_MINUTES} minutes, {text}" for text in incidents if text not in shown
    ][:INCIDENTS_SHOWN]


def _check_dead_letters(status: Status, recent: list[Activity]) -> None:
    inputs: dict[Role, str] = {"screen": "payments", "collect": "labels and decisions"}
    for role, noun in inputs.items():
        dead = sum(each.dead_letters for each in recent if each.role == role)
        read = max(dead, sum(each.processed for each in recent if each.role == role))
        if dead:
            are_many = dead >= max(MANY_DEAD_LETTERS, DEAD_LETTER_SHARE * read)
            (status.problems if are_many else status.warnings).append(
                f"{dead:,} of {read:,} {noun} became dead letters in the last "
                f"{RECENT_MINUTES} minutes; see `fraudgate dead-letters list`"
            )
    if dead := sum(sum(process.dead_letters.values()) for process in status.members):
        status.notes.append(f"dead letters since the running processes started: {dead:,}")


def _check_lag(
    status: Status, role: Role, positions: dict[TopicPartition, Position], knows_processes: bool
) -> None:
    waiting = status.lag[role] = sum(len(position.waiting) for position in positions.values())
    lost: Counter[str] = Counter()
    for partition, position in positions.items():
        lost[partition.topic] += position.lost
    status.problems += [
        f"{count:,} messages of {topic} were lost to retention before {role} read them"
        for topic, count in lost.items()
        if count
    ]
    status.problems += [
        f"{role} committed offset {at.committed:,} in partition {where.partition} of "
        f"{where.topic}, whose log ends at {at.end:,}; it reads that partition again from the start"
        for where, at in positions.items()
        if at.is_past_end
    ]
    processes = status.running(role)
    # A missing collector is no problem for an installation that has never run one.
    is_expected = bool(processes) or any(p.committed is not None for p in positions.values())
    pace = sum(process.per_second for process in processes)
    allowance = max(BACKLOG_FLOOR, BACKLOG_SECONDS[role] * pace) if processes else 0
    if knows_processes and is_expected and waiting > allowance:
        state = "behind" if processes else "not running"
        status.problems.append(f"{role} is {state}, with {waiting:,} messages waiting")


def _check_waits(
    status: Status, role: Role, positions: dict[TopicPartition, Position], settings: Settings
) -> None:
    """However few they are, messages must not wait for long."""
    kafka, limit = settings.kafka, float(BACKLOG_SECONDS[role])
    if role == "collect":
        limit += settings.archive.flush_seconds
    waiting = {where: at.waiting for where, at in positions.items() if at.waiting}
    old = {where: age for where, age in seconds_waited(kafka, waiting).items() if age > limit}
    if not old:
        return
    # A producer may give new records old timestamps, so see whether they are soon done.
    time.sleep(SECOND_LOOK_SECONDS)
    later = group_positions(kafka, role, sorted({where.topic for where in old}))
    if stuck := [where for where in old if later[where].waiting.start < waiting[where].stop]:
        worst = max(stuck, key=old.__getitem__)
        status.problems.append(
            f"messages in partition {worst.partition} of {worst.topic} have waited "
            f"{old[worst]:,.0f} s for {role}; if its processes are ready and idle, "
            "a producer has left a Kafka transaction open"
        )


def _check_reviews(status: Status, queue: ReviewQueue, uses_review: bool) -> None:
    summary = status.reviews = queue.checked_summary(uses_review)
    if summary and summary.overdue:
        status.problems.append(
            f"cases that are overdue for review: {summary.overdue:,}; a collector times them out"
        )
    if summary and summary.undelivered:
        status.problems.append(
            f"verdicts that have not been sent: {summary.undelivered:,}; a collector sends them"
        )


def _check_policy(status: Status, policy: Policy, settings: Settings) -> None:
    overrides = active_overrides(policy, status.at)
    status.policy = PolicyInForce.of(
        policy,
        active_overrides=len(overrides),
        active_rules=len(policy.active_rules(status.at)),
        mode=mode_name(policy.is_enforced(settings.screen.enforced)),
    )
    if policy.paused:
        status.notes.append("the worker is paused after a rollback, until it is resumed")
    if policy.created_at and status.at - policy.created_at > ADOPTION_GRACE:
        status.problems += [
            f"{screener.name} runs version {screener.policy_version}, not {policy.version}"
            for screener in status.running(*DECIDING)
            if screener.policy_version not in (None, policy.version)
        ]
