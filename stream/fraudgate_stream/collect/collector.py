"""What a collector does with each fetch."""

import asyncio
from collections.abc import Awaitable

from fraudgate_stream.collect.parsing import Parser
from fraudgate_stream.collect.writer import TableName, Writer
from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.settings import Settings
from fraudgate_stream.transport.records import Records


class Collector:
    def __init__(
        self, settings: Settings, writer: Writer, sender: Sender, dead_letters: DeadLetters
    ) -> None:
        self._decisions_topic = settings.topics.decisions
        self._parser = Parser(settings.fields)
        self._writer = writer
        self._sender = sender
        self._dead_letters = dead_letters
        self.processed = 0

    async def process(self, fetch: list[Records]) -> Awaitable[object]:
        writes = set()
        for records in fetch:
            is_decisions = records.topic == self._decisions_topic
            table: TableName = "decisions" if is_decisions else "labels"
            parse = self._parser.decisions if is_decisions else self._parser.labels
            rows, rejected = parse([record.value for record in records.items])
            if rows.height:
                writes.add(await self._writer.add(table, rows))
            if rejected:
                await self._dead_letters.send(self._sender, records, records.items, rejected)
            self.processed += len(records.items)
        return asyncio.gather(self._sender.confirmation(), *(write.wait() for write in writes))

    def flush(self) -> None:
        self._writer.flush()
