"""Creating fraudgate's topics, and checking that they exist and are fit for their job."""

import asyncio
import logging
from collections.abc import Iterable, Sequence

from aiokafka import AIOKafkaClient
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.errors import (
    IncompatibleBrokerVersion,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.admin import DescribeConfigsRequest

from fraudgate.errors import FraudgateError
from fraudgate.policy.profiles import DAY, LONGEST_WINDOW, seconds_in
from fraudgate_stream.errors import Denied
from fraudgate_stream.kafka.clients import connected, new_admin, why_unlisted
from fraudgate_stream.kafka.reading import within_deadline
from fraudgate_stream.settings import KafkaSettings, Settings

log = logging.getLogger(__name__)
KEEP_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
COMPACTED = {"cleanup.policy": "compact"}
PROFILE_PARTITIONS = 3
PROFILE_RETENTION_MS = (seconds_in(LONGEST_WINDOW) + 2 * DAY) * 1000
KEPT = {  # what a topic holds, and for how many milliseconds
    "policies": ("versions of the policy", -1),
    "lists": ("values of the lists", -1),
    "reviews": ("cases and their verdicts", -1),
    "profile_secret": ("the secret of the profiles", -1),
    "profiles": ("payments and frauds that still count", PROFILE_RETENTION_MS),
}
SERVED_RETENTION_MS = DAY * 1000  # as long as an answer can be remembered
PREFERRED_REPLICAS = 3
USUAL_BATCH_LIMIT = 1_000_000


async def create_topics(settings: Settings) -> dict[str, bool]:
    """Create the missing topics, and say for each topic whether it is new."""
    names = list(settings.topics_in_use.values())
    async with connected(new_admin(settings.kafka)) as admin:
        existing = await admin.list_topics()
        brokers = len((await admin.describe_cluster())["brokers"])
        replicas = settings.kafka.replicas or min(brokers, PREFERRED_REPLICAS)
        missing = [_describe(name, replicas, settings) for name in names if name not in existing]
        results = (await admin.create_topics(missing)).topic_errors if missing else []
        if denied := [n for n, code, _ in results if code == TopicAuthorizationFailedError.errno]:
            raise Denied("Create and Describe", "topic", denied)
        for name, code, message in results:
            if code not in (0, TopicAlreadyExistsError.errno):
                raise FraudgateError(f"cannot create topic {name!r}: {message or for_code(code)}")
        # Brokers hear of a new topic a moment after the controller has confirmed it.
        async with within_deadline():
            while unlisted := set(names) - set(await admin.list_topics()):
                if isinstance(cause := await why_unlisted(admin._client, unlisted), Denied):
                    raise cause
                await asyncio.sleep(0.02)
        created = {name for name, code, _ in results if code == 0}
        for key, name in settings.topics_in_use.items():
            if key in KEPT and name not in created:
                await require_kept(admin._client, name, key)
    return {name: name in created for name in names}


def _describe(name: str, replicas: int, settings: Settings) -> NewTopic:
    configs = {"min.insync.replicas": str(max(1, replicas - 1))}
    if name in (settings.topics.policies, settings.topics.profile_secret):
        # One partition puts every record in one order.
        return NewTopic(name, 1, replicas, topic_configs=configs | KEEP_FOR_EVER)
    if name == settings.topics.lists:
        return NewTopic(name, 1, replicas, topic_configs=configs | KEEP_FOR_EVER | COMPACTED)
    if name == settings.topics.reviews:  # whose leases go by the broker's clock
        configs |= KEEP_FOR_EVER | {"message.timestamp.type": "LogAppendTime"}
        return NewTopic(name, 1, replicas, topic_configs=configs)
    if name == settings.topics.served:
        kept = dict.fromkeys(("retention.ms", "segment.ms"), str(SERVED_RETENTION_MS))
        return NewTopic(name, 1, replicas, topic_configs=configs | kept)
    if name == settings.topics.profiles:
        configs |= KEEP_FOR_EVER | {"retention.ms": str(PROFILE_RETENTION_MS)}
        return NewTopic(name, PROFILE_PARTITIONS, replicas, topic_configs=configs)
    return NewTopic(name, settings.kafka.partitions, replicas, topic_configs=configs)


async def require_topics(kafka: KafkaSettings, names: Iterable[str]) -> None:
    """Fail before a client can make the broker create a topic with unsafe defaults."""
    async with connected(new_admin(kafka)) as admin:
        if unlisted := set(names) - set(await admin.list_topics()):
            raise await why_unlisted(admin._client, unlisted)


async def require_kept(client: AIOKafkaClient, topic: str, role: str) -> None:
    """Refuse a topic from which Kafka would remove records too soon. `role` is a key of `KEPT`."""
    what, for_ms = KEPT[role]
    wanted = KEEP_FOR_EVER | {"retention.ms": str(for_ms)} | (COMPACTED if role == "lists" else {})

    def removes(key: str, value: str) -> bool:
        if key == "cleanup.policy":  # an empty one removes nothing
            return "compact" in value and wanted[key] != "compact"
        return int(value) >= 0 and not 0 <= int(wanted[key]) <= int(value)  # negative is no limit

    configs = await _configs(client, topic, wanted)
    if wanted["cleanup.policy"] == configs.get("cleanup.policy") == "compact":
        return  # retention does not apply
    if wrong := sorted(key for key, value in configs.items() if removes(key, value)):
        found = ", ".join(f"{key}={configs[key]}" for key in wrong)
        settings = ",".join(f"{key}={value}" for key, value in wanted.items())
        raise FraudgateError(
            f"topic {topic} has {found}, so Kafka may remove {what}; run "
            f"`kafka-configs.sh --bootstrap-server BROKER --alter --topic {topic} "
            f"--add-config {settings}`"
        )


async def batch_limits(kafka: KafkaSettings, names: Sequence[str]) -> dict[str, int]:
    """The largest batch to send to each topic. Unreadable settings give the usual limit."""
    limits = {}
    async with connected(new_admin(kafka)) as admin:
        for name in names:
            try:
                configs = await _configs(admin._client, name, ["max.message.bytes"])
            except Denied as error:
                log.warning("batches will be split if too large", extra={"cause": str(error)})
                configs = {}
            limits[name] = min([USUAL_BATCH_LIMIT, *map(int, configs.values())])
    return limits


async def _configs(client: AIOKafkaClient, topic: str, keys: Iterable[str]) -> dict[str, str]:
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, topic, list(keys))])
    try:
        response = await client.send(client.get_random_node(), request)
    except IncompatibleBrokerVersion:  # the demo's broker has no topic settings
        return {}
    ((code, *_, entries),) = response.resources
    if code == TopicAuthorizationFailedError.errno:
        raise Denied("DescribeConfigs", "topic", [topic])
    return {key: value for key, value, *_ in entries}
