"""Plays a checkout, which asks `serve` about one payment and waits for the answer."""

import shlex
import time

import aiohttp
import polars as pl

from fraudgate.formatting import score
from fraudgate.io.writing import to_messages
from fraudgate_stream.operations.tokens import Tokens
from fraudgate_stream.settings import Settings


class Checkout:
    def __init__(self, settings: Settings, events: pl.DataFrame) -> None:
        """Its payment is like the last of these."""
        self._url = f"http://{settings.serve.host}:{settings.serve.port}/v1/decide"
        self._authorization = f"Bearer {Tokens(settings).create('checkout', 'decider')}"
        event = events.tail(1).with_columns(pl.lit("checkout-1").alias(settings.fields.id))
        (self._event,) = to_messages(event, settings.fields.id).values

    async def pay(self) -> str:
        """What came of it, in words."""
        async with aiohttp.ClientSession(headers={"Authorization": self._authorization}) as session:
            started = time.monotonic()
            answer = await (await session.post(self._url, data=self._event)).json()
            ms = (time.monotonic() - started) * 1000
        if "error" in answer:
            return f"POST /v1/decide was refused: {answer['error']}"
        scored = score(answer["fraud_probability"])
        return f"POST /v1/decide said {answer['action']}, with a score of {scored}, in {ms:.0f} ms"

    def as_curl(self) -> str:
        header = f"Authorization: {self._authorization}"
        return shlex.join(["curl", self._url, "-H", header, "-d", self._event.decode()])
