"""Creating fraudgate's topics, and checking that they exist."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import IncompatibleBrokerVersion, TopicAlreadyExistsError, for_code

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka.clients import connected, new_admin
from fraudgate_stream.kafka.reading import within_deadline
from fraudgate_stream.settings import KafkaSettings, Settings

KEEP_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
PREFERRED_REPLICAS = 3
USUAL_BATCH_LIMIT = 1_000_000


async def create_topics(settings: Settings) -> dict[str, bool]:
    """Create the missing topics, and say for each topic whether it is new."""
    names = list(dict(settings.topics).values())
    async with connected(new_admin(settings.kafka)) as admin:
        existing = await admin.list_topics()
        brokers = len((await admin.describe_cluster())["brokers"])
        replicas = settings.kafka.replicas or min(brokers, PREFERRED_REPLICAS)
        missing = [_describe(name, replicas, settings) for name in names if name not in existing]
        results = (await admin.create_topics(missing)).topic_errors if missing else []
        for name, code, message in results:
            if code not in (0, TopicAlreadyExistsError.errno):
                raise FraudgateError(f"cannot create topic {name!r}: {message or for_code(code)}")
        # Brokers hear of a new topic a moment after the controller has confirmed it.
        async with within_deadline():
            while set(names) - set(await admin.list_topics()):
                await asyncio.sleep(0.02)
    created = {name for name, code, _ in results if code == 0}
    return {name: name in created for name in names}


def _describe(name: str, replicas: int, settings: Settings) -> NewTopic:
    configs = {"min.insync.replicas": str(max(1, replicas - 1))}
    if name == settings.topics.policies:
        # One partition puts every version in one order.
        return NewTopic(name, 1, replicas, topic_configs=configs | KEEP_FOR_EVER)
    return NewTopic(name, settings.kafka.partitions, replicas, topic_configs=configs)


async def require_topics(kafka: KafkaSettings, names: Iterable[str]) -> None:
    """Fail before a client can make the broker create a topic with unsafe defaults."""
    async with connected(new_admin(kafka)) as admin:
        missing = sorted(set(names) - set(await admin.list_topics()))
    if missing:
        raise FraudgateError(f"Kafka has no topic {', '.join(missing)}; run `fraudgate init`")


async def batch_limits(kafka: KafkaSettings, names: Sequence[str]) -> dict[str, int]:
    """The largest batch to send to each topic. Unreadable settings give the usual limit."""
    limits = dict.fromkeys(names, USUAL_BATCH_LIMIT)
    wanted = [
        ConfigResource(ConfigResourceType.TOPIC, name, {"max.message.bytes": None})
        for name in names
    ]
    async with connected(new_admin(kafka)) as admin:
        with suppress(IncompatibleBrokerVersion):  # the demo's broker has no topic settings
            for response in await admin.describe_configs(wanted):
                for *_, name, entries in response.resources:
                    limits[name] = min([limits[name], *(int(entry[1]) for entry in entries)])
    return limits
