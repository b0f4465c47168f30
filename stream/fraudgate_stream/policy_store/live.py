"""The policy in force and the one that is staged for a model swap, as Redis holds them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import redis
from pydantic import ValidationError

from fraudgate.policy.policy import Policy
from fraudgate_stream.errors import CorruptPolicy, Unavailable
from fraudgate_stream.redis_client import connect_redis, redis_errors, require_primary
from fraudgate_stream.settings import RedisSettings

REREAD_SECONDS = 1.0

# KEYS: a value and the stream of changes. A key of the wrong type reads as "?".
_COMPARE_AND_SET = """
local held = redis.pcall('GET', KEYS[1]) or ''
if type(held) == 'table' then held = '?' end
if held ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2]) end
if ARGV[3] then redis.call('EXPIRE', KEYS[1], ARGV[3]) end
if redis.call('TYPE', KEYS[2]).ok ~= 'stream' then redis.call('DEL', KEYS[2]) end
redis.call('XADD', KEYS[2], 'MAXLEN', 1, '*', 'changed', KEYS[1])
return 1
"""


class LiveState:
    """Every method raises `Unavailable` while Redis is down or hung."""

    def __init__(self, settings: RedisSettings) -> None:
        self.client = connect_redis(settings)
        self._redis_settings = settings
        self._policy_key = settings.key("policy")
        self._staged_key = settings.key("staged-policy")
        self._changes_key = settings.key("changes")
        self._last_change: bytes | None = None
        self._parsed: tuple[bytes, Policy | None] = (b"", None)

    def current(self) -> Policy | None:
        """The policy in force. Raises `CorruptPolicy` if Redis holds something else."""
        return self._parse(self._get(self._policy_key))

    def staged(self) -> Policy | None:
        with suppress(ValidationError):
            return Policy.model_validate_json(self._get(self._staged_key))
        return None

    def wait_for_change(self) -> tuple[Policy | None, Policy | None]:
        """The current and the staged policy, at the next change or after a second.

        The first call does not wait. One thread may watch. Redis can come back stale, so adopt
        only a higher version.
        """
        with redis_errors():
            # Forgotten until read again, so that the call after a failure does not wait.
            since, self._last_change = self._last_change, None
            require_primary(self.client, self._redis_settings)
            if since:
                self.client.xread({self._changes_key: since}, block=int(REREAD_SECONDS * 1000))
            last = cast(Any, self.client.xrevrange(self._changes_key, count=1))
            self._last_change = last[0][0] if last else b"0"
        return self.current(), self.staged()

    @contextmanager
    def staging(self, policy: Policy, seconds: int) -> Iterator[None]:
        """Ask the screeners to get ready for a policy. The request lapses if this process dies."""
        document = policy.model_dump_json()
        while not self._swap(self._staged_key, self._get(self._staged_key), document, seconds):
            pass
        try:
            yield
        finally:
            with suppress(Unavailable):
                self._swap(self._staged_key, document, "")

    def _install(self, policy: Policy) -> None:
        """Put a journalled policy in force, unless a later one already is."""
        while True:
            document = self._get(self._policy_key)
            with suppress(CorruptPolicy):
                held = self._parse(document)
                if held and (held.version > policy.version or held == policy):
                    return
            if self._swap(self._policy_key, document, policy.model_dump_json()):
                return

    def _get(self, key: str) -> bytes:
        with redis_errors():
            try:
                return cast(bytes | None, self.client.get(key)) or b""
            except redis.ResponseError as error:
                if "WRONGTYPE" not in str(error):
                    raise
                return b"?"

    def _swap(self, key: str, expected: bytes | str, value: str, *lifetime: int) -> bool:
        with redis_errors():
            arguments = (key, self._changes_key, expected, value, *lifetime)
            return bool(self.client.eval(_COMPARE_AND_SET, 2, *arguments))

    def _parse(self, document: bytes) -> Policy | None:
        known, policy = self._parsed
        if document != known:
            try:
                policy = Policy.model_validate_json(document) if document else None
            except ValidationError:
                raise CorruptPolicy("the policy in Redis is corrupt") from None
            if policy and not (policy.version and policy.created_at):
                raise CorruptPolicy("the policy in Redis was never published")
            self._parsed = document, policy
        return policy
