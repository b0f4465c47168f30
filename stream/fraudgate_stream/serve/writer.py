"""Writing answered batches to Kafka, in the order that a screener keeps."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from fraudgate.io.packed import Packed
from fraudgate_stream.kafka import profile_topic, served_topic
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.kafka.served_topic import Answer
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.screen.message_engine import Encoded
from fraudgate_stream.screen.outputs import Outputs
from fraudgate_stream.serve.buffer import Unrecorded


class Writer:
    """One write at a time, and none after a failure: `Siblings` relies on both."""

    def __init__(self, live: LiveEngine, sender: Sender, keys: Iterator[bytes]) -> None:
        self._live, self._sender, self._keys = live, sender.fork(), keys
        self._outputs = Outputs(live, self._sender)
        self._topic = live.settings.topics.served
        self._partitions = count()
        self.owes_a_record = False

    async def write(self, batches: Sequence[Unrecorded]) -> None:
        """Returns once Kafka has everything. With no batches, it only vouches for the last."""
        answers = [answer for batch in batches for answer in batch.answers]
        blocked, reviewed = np.zeros((2, len(answers)), bool)
        at = 0
        for batch in batches:
            for marks, positions in ((blocked, batch.blocked), (reviewed, batch.reviewed)):
                if positions:
                    marks[at:][positions] = True
            at += len(batch.answers)
        keys = Packed.of([answer.id.encode() for answer in answers])
        messages = Packed.of([answer.decision for answer in answers])
        decided = Encoded(range(len(answers)), keys, messages, blocked, reviewed, 0, {}, None)
        spans = [(next(self._partitions), slice(0, len(answers)))]

        for rows in profile_topic.decode(x for batch in batches for x in batch.profile_rows):
            await self._outputs.share(rows)
        await self._outputs.announce(decided, spans, self._live.engine.policy)
        await self._outputs.send_decisions(decided, spans, lambda x: self._remember(x, answers))
        self.owes_a_record = bool(answers)

    async def _remember(self, sender: Sender, answers: list[Answer]) -> None:
        key = next(self._keys)
        values = served_topic.encode(answers, sender.room(self._topic) - len(key))
        await sender.send(self._topic, Packed.of([key] * len(values)), Packed.of(values), 0)
