"""What a collector does with each fetch."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable

from fraudgate_stream.collect.parsing import Parser
from fraudgate_stream.collect.writer import Writer
from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.settings import Settings
from fraudgate_stream.transport.records import Record, Records

CHUNK_RECORDS = 3000  # as many as the processor's cache holds while they are parsed
LONGEST_PAUSE_SECONDS = 0.2
SAMPLE_RECORDS = 50


class Collector:
    def __init__(
        self, settings: Settings, writer: Writer, sender: Sender, dead_letters: DeadLetters
    ) -> None:
        self._decisions_topic = settings.topics.decisions
        self._pause_seconds = min(settings.archive.flush_seconds / 5, LONGEST_PAUSE_SECONDS)
        self._parser = Parser(settings.fields)
        self._writer = writer
        self._sender = sender
        self._dead_letters = dead_letters
        self._samples: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.processed = 0
        self.mostly_rejected: frozenset[str] = frozenset()  # topics

    async def process(self, fetch: list[Records]) -> Awaitable[object]:
        writes = set()
        for records in fetch:
            for start in range(0, len(records.items), CHUNK_RECORDS):
                writes |= await self._take(records, records.items[start : start + CHUNK_RECORDS])
        if sum(len(records.items) for records in fetch) < CHUNK_RECORDS:
            # Nothing waits on a collector, and a larger fetch costs far less for each record.
            await asyncio.sleep(self._pause_seconds)
        return asyncio.gather(self._sender.confirmation(), *(write.wait() for write in writes))

    async def _take(self, source: Records, items: list[Record]) -> set[asyncio.Event]:
        is_decisions = source.topic == self._decisions_topic
        parse = self._parser.decisions if is_decisions else self._parser.labels
        rows, rejected = parse([record.value for record in items])
        if rejected:
            await self._dead_letters.send(self._sender, source, items, rejected)
        self._count(source.topic, len(items), len(rejected))
        if rows.is_empty():
            return set()
        return {await self._writer.add("decisions" if is_decisions else "labels", rows)}

    def _count(self, topic: str, read: int, rejected: int) -> None:
        """Topics are judged apart, since all the labels are few beside the decisions."""
        self.processed += read
        sample = self._samples[topic]
        sample.update(read=read, rejected=rejected)
        if sample["read"] >= SAMPLE_RECORDS:
            is_bad = sample["rejected"] > sample["read"] / 2
            self.mostly_rejected = self.mostly_rejected - {topic} | ({topic} if is_bad else set())
            sample.clear()

    def flush(self) -> None:
        self._writer.flush()
