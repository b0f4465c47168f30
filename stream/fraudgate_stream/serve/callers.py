"""Who may ask for decisions, known without reading a file for each request."""

import asyncio
import math
import time

from fraudgate_stream.operations.tokens import Role, Tokens, digest
from fraudgate_stream.serve.http import Reply, refusal
from fraudgate_stream.settings import Settings

REFRESH_SECONDS = 1
READING_SECONDS = 5
REFUSAL_SECONDS = 300  # for which one is reported
MOST_ADMITTED = 1000
_UNKNOWN = refusal(
    401,
    "this needs a valid token; `fraudgate tokens create NAME --role decider` makes one",
    "unauthorized",
)
_WRONG_ROLE = refusal(403, "this needs a decider's token", "forbidden")


class Callers:
    def __init__(self, settings: Settings) -> None:
        self._tokens, self._folder = Tokens(settings), settings.console.tokens_path
        self._roles: dict[str, Role] = {}
        self._admitted: set[bytes] = set()  # since the folder was last read
        self._refused_at = -math.inf
        self.problem: str | None = None

    def refusal(self, authorization: bytes) -> Reply | None:
        """It looks up a hash, so the time that it takes tells nothing about a secret."""
        if authorization in self._admitted:
            return None
        scheme, _, secret = authorization.decode("latin-1").partition(" ")
        role = self._roles.get(digest(secret.strip())) if scheme.lower() == "bearer" else None
        if role != "decider":
            self._refused_at = time.monotonic() if secret else self._refused_at
            return _WRONG_ROLE if role else _UNKNOWN
        if len(self._admitted) < MOST_ADMITTED:
            self._admitted.add(authorization)
        return None

    async def load(self) -> None:
        """A folder that cannot be read may hide a revocation, so it lets nobody in."""
        try:
            async with asyncio.timeout(READING_SECONDS):
                self._roles, self.problem = await asyncio.to_thread(self._tokens.roles), None
        except OSError as error:
            self._roles = {}
            self.problem = f"cannot read the tokens: {error.strerror or 'the disk is too slow'}"
        self._admitted.clear()

    def warnings(self) -> list[str]:
        """An installation may run it and have no callers, so only a refusal shows a fault."""
        is_recent = time.monotonic() - self._refused_at < REFUSAL_SECONDS
        if not is_recent or "decider" in self._roles.values():
            return []
        return [f"it refuses every caller, since {self._folder} holds no decider's token"]

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self.load()
