"""Telling a stuck process from one that waits out an outage, which a restart cannot help."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka.transport.consumer import BatchConsumer

TICK_SECONDS = 1
PROBES = 10  # within `stall_seconds`


class Watchdog:
    """`probe` asks Kafka something through a new client, and raises if it gets no answer.

    `held_until` gives the last time at which the processor was holding its work on purpose.
    """

    def __init__(
        self,
        consumer: BatchConsumer,
        stall_seconds: float,
        probe: Callable[[], Awaitable[object]],
        held_until: Callable[[], float],
    ) -> None:
        self._consumer = consumer
        self._stall_seconds = stall_seconds
        self._probe = probe
        self._held_until = held_until
        self._ticked_at = time.monotonic()
        self._seconds_cut_off = 0.0  # from a Kafka that answers other clients
        self._fetch_problem: str | None = None

    @property
    def problem(self) -> str | None:
        """Safe to call from any thread."""
        is_in_group = self._consumer.is_in_group
        return self._fetch_problem if is_in_group else "not in its Kafka consumer group"

    @property
    def is_stalled(self) -> bool:
        """Safe to call from any thread."""
        now = time.monotonic()
        unfinished = min(self._consumer.seconds_unfinished(), now - self._held_until())
        blocked = now - self._ticked_at - TICK_SECONDS
        return max(unfinished, blocked, self._seconds_cut_off) > self._stall_seconds

    def tick(self) -> None:
        """Call every `TICK_SECONDS`. Raises what the Kafka client has failed with."""
        self._ticked_at = time.monotonic()
        self._consumer.group.raise_errors()
        self._consumer.measure_lag()
        self._fetch_problem = self._consumer.fetch_problem()

    async def time_cut_off(self) -> None:
        while True:
            started = time.monotonic()
            await asyncio.sleep(self._stall_seconds / PROBES)
            # A member that holds its work for long leaves the group, and rejoins when it is done.
            has_left = not self._consumer.is_in_group and self._consumer.seconds_unfinished()
            if self.problem and not has_left and await self._does_kafka_answer():
                self._seconds_cut_off += time.monotonic() - started
            else:
                self._seconds_cut_off = 0

    async def _does_kafka_answer(self) -> bool:
        try:
            await asyncio.wait_for(self._probe(), self._stall_seconds / 2)
        except (FraudgateError, TimeoutError):
            return False
        return True
