"""Sending verdicts on, to the payment system and to the worker."""

import asyncio
from collections.abc import Iterator, Sequence

import msgspec

from fraudgate.records.decisions import REVIEW_SOURCE, Label
from fraudgate_stream.kafka.clients import writing
from fraudgate_stream.kafka.reading import partitions_of
from fraudgate_stream.review_store.cases import Case, as_time
from fraudgate_stream.review_store.log import Log
from fraudgate_stream.review_store.records import Delivered, VerdictMessage
from fraudgate_stream.settings import Topics


async def deliver(log: Log, cases: Sequence[Case]) -> None:
    """The log hears of a delivery last, so one that stops halfway is made again, word for word."""
    messages = [(case, *each) for case in cases for each in _messages(case, log.settings.topics)]
    topics = {topic for _, topic, _ in messages}
    partitions = {topic: len(await partitions_of(log.reader, topic)) for topic in topics}
    producer = await log.producer()
    with writing():
        deliveries = [
            await producer.send(
                topic, msgspec.json.encode(message), case.key, case.partition % partitions[topic]
            )
            for case, topic, message in messages
        ]
        await asyncio.gather(*deliveries)
    await log.append(Delivered(cases=[case.number for case in cases]))


def _messages(case: Case, topics: Topics) -> Iterator[tuple[str, VerdictMessage | Label]]:
    if answer := case.answer:
        decision, at, timed_out = case.decision, as_time(answer.at_ms), answer.reviewer is None
        verdict = VerdictMessage(
            id=decision.id,
            time=decision.time,
            action=answer.action,
            reviewer=answer.reviewer,
            timed_out=timed_out,
            enforced=decision.enforced,
            decided_at=at,
        )
        yield topics.verdicts, verdict
        if not timed_out:  # a timeout says nothing about the payment
            yield topics.labels, Label(decision.id, answer.action == "block", at, REVIEW_SOURCE)
