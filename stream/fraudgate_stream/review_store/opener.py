"""Opening a case for each review, for any process that decides payments."""

from typing import cast

import msgspec

from fraudgate.io.packed import Packed
from fraudgate.policy.policy import Policy
from fraudgate.records.decisions import Decision
from fraudgate_stream.kafka.clients import connected, new_producer, writing
from fraudgate_stream.kafka.reading import run_blocking, within_deadline
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.kafka.topics import batch_limits, require_topics
from fraudgate_stream.review_store.records import Opened, Ready
from fraudgate_stream.settings import Settings


class CaseOpener:
    """It touches the `reviews` topic only once a policy can make a review."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kafka, self._topic = settings.kafka, settings.topics.reviews
        self._batch_limit: int | None = None

    def require_for(self, policy: Policy) -> None:
        """Call before adopting a policy. Blocks, and raises if its cases could not be written."""
        if policy.uses_review and self._batch_limit is None:
            run_blocking(self._prepare())

    async def _prepare(self) -> int:
        async with within_deadline():
            await require_topics(self._kafka, [self._topic])
            async with connected(new_producer(self._kafka)) as producer:
                with writing():
                    ready = msgspec.json.encode(Ready())
                    await producer.send_and_wait(self._topic, ready, partition=0)
            self._batch_limit = (await batch_limits(self._kafka, [self._topic]))[self._topic]
        return self._batch_limit

    async def open(
        self, sender: Sender, policy: Policy, keys: Packed, decisions: Packed, partition: int
    ) -> None:
        """Queue a case for each encoded decision, which is bound for `partition`.

        Send the decisions only after the sender has confirmed these. A repeat does no harm.
        """
        sender.add_topic(self._topic, self._batch_limit or await self._prepare())
        timeout_ms = round(self._settings.review_for(policy).timeout_minutes * 60_000)
        records = (
            Opened(partition, timeout_ms, cast(Decision, msgspec.Raw(decision)))
            for decision in decisions
        )
        await sender.send(self._topic, keys, Packed.of(list(map(msgspec.json.encode, records))), 0)
