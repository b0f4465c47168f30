"""Why Kafka could not be reached.

aiokafka raises one error for a wrong password, a bad certificate and a stopped broker alike, and
only logs the real one. This module listens to that log.
"""

import logging
import ssl
from contextvars import ContextVar
from typing import Any

from aiokafka.errors import KafkaError

from fraudgate_stream.errors import Unavailable

_last_attempt: ContextVar[Any] = ContextVar("last_attempt", default=None)


def _note_attempt(record: logging.LogRecord) -> bool:
    if record.funcName == "bootstrap" and record.levelno >= logging.WARNING:
        _last_attempt.set(record.args)
    return True


logging.getLogger("aiokafka").addFilter(_note_attempt)


def unavailable(error: KafkaError) -> Unavailable:
    """Call this in the task that made the attempt."""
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
