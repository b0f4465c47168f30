"""The order in which a batch's results reach Kafka, whichever way its payments came.

1. Profile rows, flags and cases are queued.
2. Once Kafka has confirmed those, the decisions are sent.

So a crash leaves no block without its flag, no review without its case, and no decided payment
that the profiles lack.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from fraudgate.policy.policy import Policy
from fraudgate.profiles.rows import ProfileRows
from fraudgate.types import Ints
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.screen.message_engine import Encoded

Spans: TypeAlias = Sequence[tuple[int, slice]]  # a partition, and the decisions bound for it
Beside: TypeAlias = Callable[[Sender], Awaitable[None]]


class Outputs:
    """Whatever else is queued on `sender` also goes before the decisions."""

    def __init__(self, live: LiveEngine, sender: Sender) -> None:
        self._live, self._topics = live, live.settings.topics
        self._sender, self._decision_sender = sender, sender.fork()
        self._in_order = asyncio.Lock()

    async def share(self, rows: ProfileRows | None) -> None:
        if self._live.shared and rows:
            await self._live.shared.share(self._sender, rows)

    async def announce(self, decided: Encoded, spans: Spans, policy: Policy) -> None:
        """Queue the flags and the cases."""
        for partition, span in spans:
            if len(flagged := span.start + decided.blocked[span].nonzero()[0]):
                await _send(self._sender, self._topics.flags, decided, flagged, partition)
            if len(reviewed := span.start + decided.reviewed[span].nonzero()[0]):
                keys, reviews = decided.keys.pick(reviewed), decided.messages.pick(reviewed)
                await self._live.cases.open(self._sender, policy, keys, reviews, partition)

    def send_decisions(
        self, decided: Encoded, spans: Spans, beside: Beside | None = None
    ) -> Awaitable[None]:
        """Later batches may be decided meanwhile, and their decisions queue behind these."""
        return self._send_decisions(decided, spans, beside, after=self._sender.confirmation())

    async def _send_decisions(
        self, decided: Encoded, spans: Spans, beside: Beside | None, after: Awaitable[None]
    ) -> None:
        sender = self._decision_sender
        async with self._in_order:
            await after
            for partition, span in spans:
                await _send(sender, self._topics.decisions, decided, span, partition)
            if beside:
                await beside(sender)
            confirmed = sender.confirmation()
        await confirmed


async def _send(
    sender: Sender, topic: str, decided: Encoded, which: slice | Ints, partition: int
) -> None:
    """Keeping to the input's partition keeps each key's order, with no hashing."""
    await sender.send(topic, decided.keys.pick(which), decided.messages.pick(which), partition)
