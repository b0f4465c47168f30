"""The connection to Redis, which follows the primary through a failover."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.connection import parse_url
from redis.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool

from fraudgate.errors import FraudgateError
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.settings import RedisSettings

TIMEOUT_SECONDS = 3
SENTINEL_TIMEOUT_SECONDS = 1
ASK_SENTINELS_SECONDS = 1
# Longer after a failure, so that hung Sentinels do not hold up every call to a working primary.
ASK_SILENT_SENTINELS_SECONDS = 30


class _Connection(redis.Connection):
    """Hangs up on a demoted primary, so that the next call looks up the address afresh."""

    def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().read_response(*arguments, **options)
        except redis.ReadOnlyError:
            self.disconnect()  # type: ignore[no-untyped-call]
            raise redis.ConnectionError("the server is a replica, not the primary") from None


class _TlsConnection(_Connection, redis.SSLConnection):
    pass


class _SentinelPool(SentinelConnectionPool):
    """Keeps asking for the primary: the old one takes writes for some seconds after a failover."""

    _ask_at = 0.0

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        if self.master_address and time.monotonic() > self._ask_at:
            try:
                self.get_master_address()  # type: ignore[no-untyped-call]  # drops old connections
                self._ask_at = time.monotonic() + ASK_SENTINELS_SECONDS
            except MasterNotFoundError:
                self._ask_at = time.monotonic() + ASK_SILENT_SENTINELS_SECONDS
        return super().get_connection(*arguments, **options)


def connect_redis(settings: RedisSettings) -> redis.Redis:
    """A client that never retries, since a retry can apply a write twice."""
    tls = {"ssl_ca_certs": str(settings.ca_file)} if settings.ca_file else {}
    url = settings.url.get_secret_value()
    is_tls = url.startswith("rediss://")
    if tls and not is_tls:
        raise FraudgateError("[redis] ca_file needs a rediss:// url")
    options: dict[str, Any] = {
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        **tls,
    }
    try:
        options |= parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise FraudgateError("[redis] url must look like redis://HOST:PORT/0") from None
    if settings.sentinels:
        for unused in ("host", "port", "connection_class"):
            options.pop(unused, None)
        sentinels = _sentinels(settings, ssl=is_tls, **tls)
        pool = _SentinelPool(settings.sentinel_service, sentinels, ssl=is_tls, **options)  # type: ignore[no-untyped-call]
        return redis.Redis.from_pool(pool)
    if "path" not in options:  # a Unix socket always leads to the same server
        options["connection_class"] = _TlsConnection if is_tls else _Connection
    return redis.Redis.from_pool(redis.ConnectionPool(**options))


def _sentinels(settings: RedisSettings, **tls: Any) -> Sentinel:
    password = settings.sentinel_password
    return Sentinel(
        settings.sentinel_addresses(),
        sentinel_kwargs={
            "username": settings.sentinel_username,
            "password": password and password.get_secret_value(),
            "socket_timeout": SENTINEL_TIMEOUT_SECONDS,
            "socket_connect_timeout": SENTINEL_TIMEOUT_SECONDS,
            **tls,
        },
    )


def require_primary(client: redis.Redis, settings: RedisSettings) -> None:
    """A replica answers reads, however stale it is. This write changes nothing, but it refuses."""
    client.delete(settings.key("never-set"))


@contextmanager
def redis_errors() -> Iterator[None]:
    """Raise any failure of Redis as `Unavailable`."""
    try:
        yield
    except MasterNotFoundError as error:
        # The library's message lists each Sentinel's connection options.
        cause = "check [redis] sentinels and sentinel_service"
        if "AuthenticationError" in str(error):
            cause = "check [redis] sentinel_username and sentinel_password"
        raise Unavailable(
            f"cannot use Redis: no Sentinel names a working primary; {cause}"
        ) from None
    except redis.RedisError as error:
        raise Unavailable(f"cannot use Redis: {error}") from error
