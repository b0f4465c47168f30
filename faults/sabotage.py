"""fraudgate with its commit order broken and its `status` blind, to show that the checker notices.

`python faults/sabotage.py ARGUMENTS` stands in for `fraudgate ARGUMENTS`.
"""

import asyncio
import time

from fraudgate_stream.cli.main import main
from fraudgate_stream.kafka.transport.agent import BatchAgent
from fraudgate_stream.operations import status

WRITE_AFTER_SECONDS = 3  # longer than the commit interval


class CommitsFirst:
    """Calls each fetch finished at once, and does its work only after the commit."""

    def __init__(self, processor):
        self._processor = processor
        self._fetches = asyncio.Queue()
        self._writing = asyncio.ensure_future(self._write_late())
        self.flush = processor.flush

    async def process(self, fetch):
        self._fetches.put_nowait((time.monotonic() + WRITE_AFTER_SECONDS, fetch))
        return asyncio.sleep(0)

    async def _write_late(self):
        while True:
            due, fetch = await self._fetches.get()
            await asyncio.sleep(max(0, due - time.monotonic()))
            self._last_write = asyncio.ensure_future(await self._processor.process(fetch))


if __name__ == "__main__":
    run = BatchAgent.run
    BatchAgent.run = lambda agent, work, *x, **options: run(
        agent, CommitsFirst(work), *x, **options
    )
    status._check_lag = status._check_waits = lambda *_, **__: None
    main()
