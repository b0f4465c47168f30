"""`fraudgate serve`: its routes, its start and its stop."""

import logging
import ssl
import time
from collections.abc import Iterator

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka.topics import require_topics
from fraudgate_stream.kafka.transport.runtime import first_to_end, tune_for_batches
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.serve.batcher import Batcher
from fraudgate_stream.serve.callers import Callers
from fraudgate_stream.serve.http import Reply, Server, refusal
from fraudgate_stream.serve.memory import AnswerMemory
from fraudgate_stream.serve.openapi import describe
from fraudgate_stream.serve.recorder import Recorder
from fraudgate_stream.serve.siblings import Siblings
from fraudgate_stream.settings import ServeSettings, Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat, health
from fraudgate_stream.telemetry.recent import Recent
from fraudgate_stream.telemetry.registry import ProcessState

log = logging.getLogger(__name__)
MAX_BODY_BYTES = 4 * 2**20
DRAIN_SECONDS = 3  # at a stop
_NOT_FOUND = refusal(404, "try POST /v1/decide, or GET /openapi.json", "not_found")
_POST_ONLY = refusal(405, "/v1/decide takes only POST", "wrong_method")


class ServeProcess(Collector):
    def __init__(self, settings: Settings, port: int | None = None) -> None:
        self._settings, serve = settings, settings.serve
        self.max_body_bytes = max(MAX_BODY_BYTES, settings.screen.max_message_bytes)
        self._address = serve.host, port or serve.port
        self._server = Server(self, *self._address, _tls_context(serve))
        self._heartbeat = Heartbeat(settings, "serve", self._state)
        # An invalid transaction gets an error, and its caller decides what to do.
        screen = settings.screen.model_copy(update={"on_invalid": "skip"})
        own = settings.model_copy(update={"screen": screen})
        self._live = LiveEngine(own, self._heartbeat.announce)
        self._callers = Callers(settings)
        self._memory = AnswerMemory(60 * serve.retry_minutes, serve.retry_payments)
        self._siblings = Siblings(settings, self._memory)
        self._recorder = Recorder(self._live, self._memory, self._siblings)
        self._batcher = Batcher(self._live, self._memory, self._recorder)
        self.submit = self._batcher.submit
        self._recent = Recent(0)
        self._is_ready = False

    async def run(self) -> None:
        REGISTRY.register(self)
        with self._heartbeat:
            await self._callers.load()
            await first_to_end(self._listen(), self._start(), self._callers.follow())

    async def _listen(self) -> None:
        try:
            await self._server.run()
        finally:
            if self._is_ready:
                await self._recorder.finish(DRAIN_SECONDS)

    async def _start(self) -> None:
        topics = self._settings.topics
        needed = [topics.policies, topics.served, *self._live.output_topics]
        await require_topics(self._settings.kafka, needed)
        await self._live.run(self._work)

    async def _work(self) -> None:
        await self._siblings.load()
        await self._recorder.load()
        await first_to_end(self._answer(), self._recorder.run(), self._siblings.follow())

    async def _answer(self) -> None:
        await self._recorder.has_connected.wait()
        tune_for_batches()
        self._is_ready = True
        self._heartbeat.announce()
        log.info("ready", extra={"address": "{}:{}".format(*self._address)})
        await self._batcher.run()

    def admit(self, method: bytes, target: bytes, authorization: bytes) -> Reply | None:
        path = target.partition(b"?")[0]
        if path == b"/v1/decide":
            if method != b"POST":
                return _POST_ONLY
            if (refused := self._callers.refusal(authorization)) or self._is_ready:
                return refused
            return refusal(503, "; ".join(self._state().problems), "starting")
        if method in (b"GET", b"HEAD") and path in (b"/healthz", b"/readyz"):
            # The causes may name hosts and paths, so only the telemetry port gives them.
            is_well = not health(path.decode(), self._state())
            return Reply(200, b'{"ok":true}') if is_well else Reply(503, b'{"ok":false}')
        if method in (b"GET", b"HEAD") and path == b"/openapi.json":
            # Which fields a model reads is only for callers to know.
            shows_fields = self._is_ready and not self._callers.refusal(authorization)
            return Reply(200, describe(self._live.engine.schema if shows_fields else None))
        return _NOT_FOUND

    def _state(self) -> ProcessState:
        batcher, recorder, server = self._batcher, self._recorder, self._server
        recently, seconds = self._recent.growth(batcher.processed)
        # An outage is no stall: only a loop or a batch that does not move is.
        unmoved = time.monotonic() - min(server.now, batcher.busy_since)
        problems = [recorder.refusal, self._callers.problem, server.is_stopping and "stopping"]
        state = ProcessState(
            processed=batcher.processed,
            per_second=recently / seconds,
            unrecorded=recorder.unrecorded,
            stalled=unmoved > self._settings.telemetry.stall_seconds,
            problems=list(filter(None, problems)) if self._is_ready else ["starting"],
        )
        if self._is_ready:
            state.warnings = (
                recorder.warnings() + self._siblings.warnings() + self._callers.warnings()
            )
        self._live.add_to(state)
        return state

    def collect(self) -> Iterator[Metric]:
        replies = CounterMetricFamily(
            "fraudgate_http_replies", "Replies to POST", labels=["status"]
        )
        # The usual ones begin at 0, so that an alert sees their first rise.
        for status, count in (
            dict.fromkeys((200, 401, 409, 422, 503), 0) | self._server.statuses
        ).items():
            replies.add_metric([str(status)], count)
        yield replies
        retries, recorder = self._batcher.retries, self._recorder
        yield CounterMetricFamily("fraudgate_retries", "Given their first answer", retries)
        yield GaugeMetricFamily("fraudgate_unrecorded", "Answers on disk", recorder.unrecorded)
        yield GaugeMetricFamily("fraudgate_buffer_used", "From 0 to 1", recorder.share_used)


def _tls_context(serve: ServeSettings) -> ssl.SSLContext | None:
    if serve.cert_file is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(serve.cert_file, serve.key_file, password="")
    except OSError as error:
        raise FraudgateError(f"cannot load the [serve] certificate: {error}") from None
    return context
