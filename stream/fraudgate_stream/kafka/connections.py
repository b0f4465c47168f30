"""A Kafka client that one frozen broker cannot hold up for longer than the cluster takes to notice.

aiokafka opens one connection at a time, asks one broker at a time who leads, and waits out each
request. Each of those would spend a whole timeout on the frozen broker, one after the other.
"""

import asyncio
import random
from collections.abc import Collection
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.client import ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

ASK_ANOTHER_SECONDS = 0.3
SLOW_SECONDS = 1.0  # more than a broker holds a fetch


class FailoverClient(AIOKafkaClient):  # type: ignore[misc]
    _get_conn_lock = nullcontext()

    @cached_property
    def _connecting(self) -> dict[tuple[int, int], asyncio.Task[Any]]:
        return {}

    async def _get_conn(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        key = node_id, group
        if (connection := self._conns.get(key)) and connection.connected():
            return connection
        attempt = self._connecting.get(key)
        if attempt is None or attempt.done():
            attempt = asyncio.create_task(super()._get_conn(node_id, group=group))
            self._connecting[key] = attempt
        await self._while_asking_who_leads(asyncio.wait([attempt]))
        return self._conns.get(key) if not attempt.cancelled() and attempt.result() else None

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        return await self._while_asking_who_leads(super().send(node_id, request, **options))

    async def _while_asking_who_leads(self, waiting: Any) -> Any:
        timer: asyncio.TimerHandle

        def ask() -> None:
            nonlocal timer
            self.force_metadata_update()
            timer = self._loop.call_later(SLOW_SECONDS, ask)

        timer = self._loop.call_later(SLOW_SECONDS, ask)
        try:
            return await waiting
        finally:
            timer.cancel()

    async def _metadata_update(
        self, cluster: ClusterMetadata, topics: Collection[str] | None
    ) -> bool:
        if len(nodes := [broker.nodeId for broker in self.cluster.brokers()]) < 2:
            return bool(await super()._metadata_update(cluster, topics))
        # At random, since a broker that is cut off from its peers answers promptly, and wrongly.
        random.shuffle(nodes)
        metadata = await self._first_answer(nodes, MetadataRequest(list(topics or ()) or None))
        if metadata is None:
            cluster.failed_update(None)
            return False
        cluster.update_metadata(metadata)
        self._hang_up(keep={broker.nodeId for broker in self.cluster.brokers()})
        return True

    async def _first_answer(self, nodes: list[int], request: MetadataRequest) -> Any:
        async def ask(node: int) -> Any:
            with suppress(KafkaError, TimeoutError):
                if connection := await self._get_conn(node):
                    return await connection.send(request)
            return None

        asking: set[asyncio.Task[Any]] = set()
        try:
            while nodes or asking:
                if nodes:
                    asking.add(asyncio.create_task(ask(nodes.pop())))
                done, asking = await asyncio.wait(
                    asking,
                    timeout=ASK_ANOTHER_SECONDS if nodes else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                for task in done:
                    if (answer := task.result()) and answer.brokers:
                        return answer
            return None
        finally:
            for task in asking:
                task.cancel()

    def _hang_up(self, keep: Collection[int]) -> None:
        """Fail what waits on a broker that the cluster has dropped, so that it is sent anew."""
        for (node, _), attempt in self._connecting.items():
            if node not in keep:
                attempt.cancel()
        for (node, _), connection in self._conns.items():
            if node not in keep:
                connection.close()

    async def close(self) -> None:
        await super().close()
        self._hang_up(keep=())
