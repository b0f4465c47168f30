"""How many processes Kafka counts in a consumer group."""

import asyncio

from aiokafka.errors import (
    GroupAuthorizationFailedError,
    IncompatibleBrokerVersion,
    KafkaError,
    for_code,
)

from fraudgate_stream.errors import Denied
from fraudgate_stream.kafka.clients import connected, new_admin
from fraudgate_stream.kafka.reading import run_blocking, within_deadline
from fraudgate_stream.settings import KafkaSettings


def count_members(kafka: KafkaSettings, role: str) -> int:
    """This blocks."""
    return run_blocking(_count(kafka, kafka.group(role)))


async def _count(kafka: KafkaSettings, group: str) -> int:
    async with within_deadline(), connected(new_admin(kafka)) as admin:
        while True:
            try:
                (response,) = await admin.describe_consumer_groups([group])
                code, _, _, _, _, members, *_ = response.groups[0]
                if code:
                    raise for_code(code)(group)
                return len(members)
            except IncompatibleBrokerVersion:  # the demo's broker cannot say
                return 0
            except GroupAuthorizationFailedError:
                raise Denied("Describe", "group", [group]) from None
            except KafkaError as error:
                if not error.retriable:  # a new cluster has yet to elect a coordinator
                    raise
                await asyncio.sleep(0.1)
