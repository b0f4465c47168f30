"""The connection to Redis."""

from collections.abc import Iterator
from contextlib import contextmanager

import redis

from fraudgate.errors import FraudgateError
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.settings import RedisSettings

TIMEOUT_SECONDS = 3


def connect_redis(settings: RedisSettings) -> redis.Redis:
    """A client that never retries, since a retry can apply a write twice."""
    tls = {"ssl_ca_certs": str(settings.ca_file)} if settings.ca_file else {}
    url = settings.url.get_secret_value()
    if tls and not url.startswith("rediss://"):
        raise FraudgateError("[redis] ca_file needs a rediss:// url")
    try:
        return redis.Redis.from_url(
            url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS, **tls
        )
    except ValueError:
        raise FraudgateError("[redis] url must look like redis://HOST:PORT/0") from None


@contextmanager
def redis_errors() -> Iterator[None]:
    """Raise any failure of Redis as `Unavailable`."""
    try:
        yield
    except redis.RedisError as error:
        raise Unavailable(f"cannot use Redis: {error}") from error
