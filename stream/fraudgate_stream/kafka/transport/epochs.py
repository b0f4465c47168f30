"""Asking a leader where an earlier leader's records end, which aiokafka has no request for.

A log that lost its tail and has grown again holds other records at the same offsets. Only their
leader epoch tells them apart (KIP-320).
"""

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.errors import IncompatibleBrokerVersion, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String

OFFSET_FOR_LEADER_EPOCH = 23
ANY_EPOCH = -1


def _by_topic(*fields: tuple[str, object]) -> tuple[str, Array]:
    return "topics", Array(("topic", String("utf-8")), ("partitions", Array(*fields)))


class _ResponseV2(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = OFFSET_FOR_LEADER_EPOCH, 2
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        _by_topic(("error", Int16), ("partition", Int32), ("epoch", Int32), ("end", Int64)),
    )


class _RequestV2(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = OFFSET_FOR_LEADER_EPOCH, 2
    RESPONSE_TYPE = _ResponseV2
    SCHEMA = Schema(_by_topic(("partition", Int32), ("current_epoch", Int32), ("epoch", Int32)))


class _EndOfEpoch(Request[_RequestV2]):  # type: ignore[misc]
    API_KEY = OFFSET_FOR_LEADER_EPOCH

    def __init__(self, partition: TopicPartition, epoch: int) -> None:
        self._topics = [(partition.topic, [(partition.partition, ANY_EPOCH, epoch)])]

    def build(self, request_struct_class: type[_RequestV2]) -> _RequestV2:
        return request_struct_class(self._topics)


async def end_of_epoch(client: AIOKafkaClient, partition: TopicPartition, epoch: int) -> int | None:
    """The first offset that a later leader wrote, or None if the broker cannot say."""
    leader = client.cluster.leader_for_partition(partition)
    try:
        response = await client.send(leader, _EndOfEpoch(partition, epoch))
    except (IncompatibleBrokerVersion, NotImplementedError):  # the demo's broker has no epochs
        return None
    ((_, ((error, _, _, end),)),) = response.topics
    if error:
        raise for_code(error)(partition.topic)
    return int(end) if end >= 0 else None
