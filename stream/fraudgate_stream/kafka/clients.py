"""Connections to Kafka, with the settings that lose nothing, and errors that name the cause."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    KafkaError,
    TopicAuthorizationFailedError,
)
from aiokafka.protocol.metadata import MetadataRequest

from fraudgate.errors import FraudgateError
from fraudgate_stream.errors import Denied, Unavailable
from fraudgate_stream.kafka.connections import FailoverClient
from fraudgate_stream.settings import KafkaSettings

Client = TypeVar("Client", AIOKafkaConsumer, AIOKafkaProducer, AIOKafkaAdminClient)
REQUEST_TIMEOUT_MS = 15_000
DISCONNECT_SECONDS = 2
FIRST_TRY_SECONDS = 3
_failed_at: dict[str, float] = {}  # by address; the latest to fail is tried last
_last_attempt: ContextVar[Any] = ContextVar("last_attempt", default=None)


def connection_options(kafka: KafkaSettings) -> dict[str, Any]:
    transport = "SSL" if kafka.tls else "PLAINTEXT"
    options: dict[str, Any] = {
        "bootstrap_servers": [broker.strip() for broker in kafka.brokers.split(",")],
        "client_id": "fraudgate",
        "request_timeout_ms": REQUEST_TIMEOUT_MS,
        "security_protocol": f"SASL_{transport}" if kafka.sasl_mechanism else transport,
        "ssl_context": _tls_context(kafka) if kafka.tls else None,
    }
    if kafka.password:
        options["sasl_mechanism"] = kafka.sasl_mechanism
        options["sasl_plain_username"] = kafka.username
        options["sasl_plain_password"] = kafka.password.get_secret_value()
    return options


def _tls_context(kafka: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file)
        if kafka.cert_file:
            context.load_cert_chain(kafka.cert_file, kafka.key_file)
    except OSError as error:
        raise FraudgateError(f"cannot load the [kafka] certificates: {error}") from None
    return context


def new_producer(kafka: KafkaSettings, **options: Any) -> AIOKafkaProducer:
    """An idempotent producer, whose sends complete once every in-sync replica has them."""
    producer = AIOKafkaProducer(
        **connection_options(kafka), acks="all", enable_idempotence=True, **options
    )
    sequences = producer._txn_manager._sequence_numbers

    def advance(partition: object, records: int) -> None:
        """Kafka's sequence numbers wrap to 0, and aiokafka's to a negative number."""
        sequences[partition] = (sequences[partition] + records) % 2**31

    producer._txn_manager.increment_sequence_number = advance
    return producer


def new_consumer(kafka: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    """A consumer that skips aborted records and commits nothing by itself."""
    return AIOKafkaConsumer(
        **{**connection_options(kafka), "isolation_level": "read_committed", **options},
        enable_auto_commit=False,
    )


def new_admin(kafka: KafkaSettings) -> AIOKafkaAdminClient:
    return AIOKafkaAdminClient(**connection_options(kafka))


@asynccontextmanager
async def connected(client: Client) -> AsyncIterator[Client]:
    """Start and stop a client, raising any failure of Kafka as `Unavailable`."""
    try:
        await start(client)
        yield client
    except KafkaError as error:
        raise unavailable(error) from error
    finally:
        await _disconnect(client)


async def start(client: Client) -> None:
    """Give each address a short try first, so that one silent broker does not use up a deadline."""
    inner = client.client if isinstance(client, AIOKafkaProducer) else client._client
    inner.__class__ = FailoverClient  # aiokafka builds its client, and takes no other
    bootstrap, addresses = inner.bootstrap, inner._bootstrap_servers

    async def bootstrap_from_a_prompt_broker() -> None:
        for address in sorted(addresses, key=lambda each: _failed_at.get(each, 0)):
            inner._bootstrap_servers = [address]
            with suppress(TimeoutError, KafkaError):
                async with asyncio.timeout(FIRST_TRY_SECONDS):
                    await bootstrap()
                    return
            _failed_at[address] = time.monotonic()
        inner._bootstrap_servers = addresses
        await bootstrap()

    if len(addresses) > 1:
        inner.bootstrap = bootstrap_from_a_prompt_broker
    await client.start()


async def _disconnect(client: Client) -> None:
    """A producer that stops waits for its sends, and would retry them until Kafka came back."""
    stopping = client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop()
    try:
        await asyncio.wait_for(stopping, DISCONNECT_SECONDS)
    except TimeoutError:
        if isinstance(client, AIOKafkaProducer):
            client._sender.sender_task.cancel()
            await client.client.close()


def _note_attempt(record: logging.LogRecord) -> bool:
    """Keep the real cause of a failed connection, which aiokafka only logs.

    It raises the same error for a wrong password, a bad certificate and a stopped broker.
    """
    if record.funcName == "bootstrap" and record.levelno >= logging.WARNING:
        _last_attempt.set(record.args)
    return True


logging.getLogger("aiokafka").addFilter(_note_attempt)


async def why_unlisted(client: AIOKafkaClient, topics: Collection[str]) -> FraudgateError:
    """Kafka's list leaves out the topics that a user may not describe, as if they were missing."""
    request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
    answers = (await client.send(client.get_random_node(), request)).topics
    if denied := [
        name for code, name, *_ in answers if code == TopicAuthorizationFailedError.errno
    ]:
        return Denied("Describe", "topic", denied)
    return FraudgateError(f"Kafka has no topic {', '.join(sorted(topics))}; run `fraudgate init`")


@contextmanager
def writing() -> Iterator[None]:
    """Kafka's error for a denied topic does not say which right is missing."""
    try:
        yield
    except TopicAuthorizationFailedError as error:
        raise Denied("Write", "topic", _names_in(error)) from error


def _names_in(error: KafkaError) -> list[str]:
    named = error.args[0] if error.args else "in use"
    return [named] if isinstance(named, str) else list(named)


def unavailable(error: KafkaError) -> Unavailable:
    """The error with its cause and advice. Call this in the task that tried to connect."""
    if isinstance(error, TopicAuthorizationFailedError):
        return Denied("Read", "topic", _names_in(error))
    if isinstance(error, GroupAuthorizationFailedError):
        return Denied("Read or Describe", "group", _names_in(error))
    if "Unable to bootstrap" not in str(error) or not _last_attempt.get():
        return Unavailable(f"cannot use Kafka: {error}")
    host, port, cause = _last_attempt.get()
    return Unavailable(
        f"cannot use Kafka at {host}:{port}: {cause or 'no answer'}; {_advice(cause)}"
    )


def _advice(cause: BaseException) -> str:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "check [kafka] ca_file, and the host name in the broker's certificate"
    if "SaslAuthenticationFailed" in str(cause):
        return "check [kafka] username and password"
    if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError | ConnectionResetError):
        return "check [kafka] brokers"
    return "the broker may want tls, a client certificate or sasl; check [kafka]"
