"""The running processes, as their heartbeats in Redis show them."""

from typing import Literal, TypeAlias, cast

import redis
from pydantic import AwareDatetime, BaseModel

from fraudgate_stream.redis_client import redis_errors, require_primary
from fraudgate_stream.settings import RedisSettings

Role: TypeAlias = Literal["screen", "serve", "collect", "recalibrate", "console"]
DECIDING: tuple[Role, ...] = ("screen", "serve")
HEARTBEAT_SECONDS = 1.0
ABSENT_AFTER_SECONDS = 6
MISSED_FOR_SECONDS = 7 * 86_400  # how long a role that has stopped is still expected


class ProcessState(BaseModel):
    """A process's health and figures. Counts run from its start."""

    stalled: bool = False  # fails liveness
    problems: list[str] = []  # fail readiness
    warnings: list[str] = []  # need attention, though the process still does its job

    # Screeners, `serve` and collectors
    processed: int = 0
    per_second: float = 0
    dead_letters: dict[str, int] = {}  # by cause
    lost_to_retention: int = 0

    # Screeners and `serve`
    blocked: int = 0
    latency_p99_ms: float | None = None  # from a transaction's Kafka timestamp to its decision
    policy_version: int | None = None
    adoption_ms: float | None = None  # from that version's creation to its use here
    model: str | None = None
    loaded_models: list[str] = []
    refused_models: dict[str, str] = {}  # hash to reason

    # `serve`
    unrecorded: int = 0  # answers that wait on disk for Kafka


class Process(ProcessState):
    name: str
    role: Role
    metrics_url: str
    started_at: AwareDatetime
    seen_at: AwareDatetime


class ProcessRegistry:
    def __init__(self, client: redis.Redis, settings: RedisSettings) -> None:
        self.client = client
        self.settings = settings
        self._names = settings.key("members")

    def _key(self, name: str) -> str:
        return self.settings.key(f"member:{name}")

    def announce(self, process: Process) -> None:
        with redis_errors(), self.client.pipeline() as pipeline:
            pipeline.set(
                self._key(process.name), process.model_dump_json(), ex=ABSENT_AFTER_SECONDS
            )
            pipeline.sadd(self._names, process.name)
            pipeline.set(self.settings.key(f"ran:{process.role}"), 1, ex=MISSED_FOR_SECONDS)
            pipeline.execute()

    def has_run(self, role: Role) -> bool:
        """Whether this installation has had such a process lately."""
        with redis_errors():
            return bool(self.client.get(self.settings.key(f"ran:{role}")))

    def withdraw(self, name: str) -> None:
        with redis_errors():
            self.client.delete(self._key(name))

    def processes(self, *roles: Role) -> list[Process]:
        """The processes heard from in the last few seconds, with these roles or with any."""
        with redis_errors():
            require_primary(self.client, self.settings)
            names = sorted(n.decode() for n in cast(set[bytes], self.client.smembers(self._names)))
            heartbeats = cast(list[bytes | None], self.client.mget(list(map(self._key, names))))
            if absent := [name for name, beat in zip(names, heartbeats, strict=True) if not beat]:
                self.client.srem(self._names, *absent)
        processes = (Process.model_validate_json(beat) for beat in heartbeats if beat)
        return [process for process in processes if not roles or process.role in roles]
