"""The event loop and interpreter settings under which a streaming process runs."""

import asyncio
import faulthandler
import gc
import logging
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import uvloop
from aiokafka.conn import AIOKafkaConnection, CloseReason

from fraudgate.errors import FraudgateError

log = logging.getLogger(__name__)
EXIT_SECONDS = 10
_send = AIOKafkaConnection.send


def serve(main: Coroutine[Any, Any, None]) -> None:
    """Run a process until SIGTERM or Ctrl-C, which cancel `main`."""

    async def until_signalled() -> None:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        try:
            with suppress(asyncio.CancelledError):
                await task
        finally:
            # Python waits for its threads at exit, and one may hang on a dead volume.
            faulthandler.dump_traceback_later(EXIT_SECONDS, exit=True)

    AIOKafkaConnection.send = _send_unless_broken
    try:
        uvloop.run(until_signalled())
    except FraudgateError:
        raise
    except Exception:
        # The interpreter's own traceback would print the exception's text, and so maybe a payload.
        log.exception("stopping after an unexpected failure")
        raise SystemExit(1) from None


async def first_to_end(
    main: Coroutine[Any, Any, None], *helpers: Coroutine[Any, Any, None]
) -> None:
    """Run all until one ends. The helpers outlive `main`, which may need them as it stops."""
    tasks = list(map(asyncio.ensure_future, (main, *helpers)))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        tasks[0].cancel()
        await asyncio.wait(tasks[:1])
        for task in tasks[1:]:
            task.cancel()


def _send_unless_broken(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Any:
    """Writing to a broken socket is a RuntimeError in uvloop, which aiokafka takes for fatal."""
    if connection._writer is not None and connection._writer.is_closing():
        connection.close(reason=CloseReason.CONNECTION_BROKEN)
    return _send(connection, *arguments, **options)


def tune_for_batches() -> None:
    """Call once start-up is over."""
    # A fetch makes thousands of short-lived tuples, and each counts towards a collection.
    gc.freeze()
    gc.set_threshold(50_000)
    # Once glibc has freed a block this large, it reuses smaller ones instead of mapping new pages.
    bytes(30 * 2**20)
