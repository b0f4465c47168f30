"""Fetches the schemas that a batch needs, and waits for as long as the registry is away."""

import asyncio
import logging
import ssl
import time
from typing import Any
from urllib.parse import quote

import aiohttp

from fraudgate.io.packed import Packed
from fraudgate.io.registered import RegisteredSchemas
from fraudgate_stream.settings import SchemaRegistrySettings

log = logging.getLogger(__name__)
NO_SUCH_SCHEMA = 40403  # any other 404 may come of a wrong URL, or of a proxy
RETRY_SECONDS = 1.0
_TIMEOUT = aiohttp.ClientTimeout(total=10)


class _Refused(Exception):
    pass


class SchemaRegistry:
    def __init__(self, settings: SchemaRegistrySettings) -> None:
        self._schemas = RegisteredSchemas()
        self.problems: list[str] = []
        self._answered_at = 0.0
        self._url = (settings.url or "").rstrip("/")
        self._tls = ssl.create_default_context(cafile=settings.ca_file)
        password = settings.password.get_secret_value() if settings.password else ""
        self._headers = {}
        if settings.username:
            self._headers["Authorization"] = aiohttp.encode_basic_auth(settings.username, password)

    def held_until(self) -> float:
        """Waiting for the registry is no stall, since a restart would not help."""
        return time.monotonic() if self.problems else self._answered_at

    async def schemas_for(self, messages: Packed) -> RegisteredSchemas | None:
        """None with no registry. An id that it does not know is asked for again with each batch."""
        if not self._url:
            return None
        missing = self._schemas.missing(messages)
        while missing:
            try:
                async with aiohttp.ClientSession(headers=self._headers, timeout=_TIMEOUT) as client:
                    while missing:
                        await self._fetch(client, missing[-1])
                        missing.pop()
                self._answered_at, self.problems = time.monotonic(), []
            except (
                aiohttp.ClientError,
                OSError,
                _Refused,
                ValueError,
                KeyError,
                TypeError,
            ) as error:
                cause = str(error) if isinstance(error, _Refused) else type(error).__name__
                problem = f"events wait for the schema registry ({cause}); check [schema_registry]"
                if self.problems != [problem]:
                    log.warning("waiting", extra={"cause": problem})
                self.problems = [problem]
                await asyncio.sleep(RETRY_SECONDS)
        return self._schemas

    async def _fetch(self, client: aiohttp.ClientSession, id: int) -> None:
        if id < 2**31 and (found := await self._get(client, f"schemas/ids/{id}")):
            kind, referenced = found.get("schemaType") or "AVRO", dict[str, str]()
            if kind == "AVRO":
                await self._add_references(client, found, referenced)
            self._schemas.add(id, kind, found["schema"], list(referenced.values()))

    async def _add_references(
        self, client: aiohttp.ClientSession, schema: Any, texts: dict[str, str]
    ) -> None:
        for each in schema.get("references") or ():
            path = f"subjects/{quote(each['subject'], safe='')}/versions/{int(each['version'])}"
            if path not in texts:
                inner = await self._get(client, path + "?deleted=true")
                await self._add_references(client, inner, texts)
                texts[path] = inner["schema"]

    async def _get(self, client: aiohttp.ClientSession, path: str) -> Any:
        async with client.get(f"{self._url}/{path}", ssl=self._tls) as reply:
            if reply.status not in (200, 404):
                raise _Refused(f"it answers {reply.status}")
            body = dict(await reply.json(content_type=None))
        if reply.status == 404 and body.get("error_code") != NO_SUCH_SCHEMA:
            raise _Refused("it answers 404")
        return body if reply.status == 200 else {}
