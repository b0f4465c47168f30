"""Making each batch durable before it is answered: in Kafka if that is quick, or else on disk."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka import profile_topic
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.serve.buffer import BufferFailure, BufferFile, Unrecorded
from fraudgate_stream.serve.memory import AnswerMemory, Fate, Receipt
from fraudgate_stream.serve.siblings import Siblings
from fraudgate_stream.serve.writer import Writer

log = logging.getLogger(__name__)
Result = TypeVar("Result")
DRAIN_BYTES = 2**19  # at a time, so that new answers do not wait long behind them
TICK_SECONDS = 0.05
RETRY_SECONDS = 1
ADOPT_SECONDS = 2
SLOW_SECONDS = 5  # for which answers may be unrecorded before that is a warning


class Recorder:
    """After one batch has missed its deadline, the next go straight to disk until it arrives."""

    def __init__(self, live: LiveEngine, memory: AnswerMemory, siblings: Siblings) -> None:
        self._live, self._memory, self._siblings = live, memory, siblings
        self._settings = settings = live.settings
        self._most_bytes = settings.serve.buffer_mb * 10**6
        self._disk = ThreadPoolExecutor(1, "buffer")  # which keeps its jobs in order
        self._own = BufferFile.first_free(settings.serve.buffer_path)
        self._files = [self._own]
        self._receipts: dict[tuple[Path, int], Receipt] = {}
        self._writer: Writer | None = None
        self._writing: asyncio.Task[None] | None = None  # until it is known to have succeeded
        self._writing_for: int | None = None  # the number of its batch, if it has one
        self._is_late = False
        self._wrote_at = self._empty_at = time.monotonic()
        self._kafka_problem: str | None = None
        self._disk_problem: str | None = None
        self._unreadable: list[str] = []
        self.has_connected = asyncio.Event()

    @property
    def unrecorded(self) -> int:
        return sum(file.answers for file in self._files)

    @property
    def share_used(self) -> float:
        return self._own.bytes / self._most_bytes

    @property
    def refusal(self) -> str | None:
        """Why no more can be answered now."""
        if self._own.bytes >= self._most_bytes and (self._writer is None or self._is_late):
            return "Kafka confirms nothing, and the buffer on disk is full"
        return None

    def warnings(self) -> list[str]:
        warnings = [*self._unreadable, *filter(None, [self._disk_problem])]
        if not (waiting := self.unrecorded):
            self._empty_at = time.monotonic()
        if waiting and time.monotonic() - self._empty_at > SLOW_SECONDS:
            warnings.append(
                f"{waiting:,} answers are not yet recorded in Kafka, and its buffer is "
                f"{self.share_used:.0%} full: {self._kafka_problem or 'Kafka is slow or away'}"
            )
        return warnings

    async def record(self, batch: Unrecorded, receipt: Receipt, deadline: float) -> None:
        """Settle the receipt's fate. `deadline` is by the monotonic clock."""
        number = next(self._own.numbers)
        if await self._is_written_by(deadline) and self._writer:
            self._start_writing(self._writer, [batch], number)
            if await self._is_written_by(deadline):
                receipt.fate, self._disk_problem = Fate.RECORDED, None
                return
        self._receipts[self._own.path, number] = receipt
        try:
            await self._on_disk(self._own.append, number, batch)
        except BufferFailure as error:
            self._note_disk_problem(str(error))
            if self._receipts.pop((self._own.path, number), None):
                receipt.fate = Fate.WITHDRAWN
        else:
            self._note_disk_problem(None)

    def _start_writing(self, writer: Writer, batches: list[Unrecorded], number: int | None) -> None:
        self._writing, self._writing_for = asyncio.create_task(writer.write(batches)), number
        self._wrote_at = time.monotonic()

    async def _is_written_by(self, deadline: float) -> bool:
        """Whether the write under way, if there is one, succeeds in time."""
        if (writing := self._writing) is None or self._is_late:
            return writing is None
        await asyncio.wait([writing], timeout=max(0, deadline - time.monotonic()))
        has_succeeded = writing.done() and not writing.cancelled() and not writing.exception()
        if writing is self._writing:
            self._writing, self._is_late = (None, False) if has_succeeded else (writing, True)
        return has_succeeded

    async def load(self) -> None:
        """Take over the answers that earlier processes left on disk."""
        await self._learn(self._own)
        await self._adopt()

    async def run(self) -> None:
        """Keep a connection to Kafka, and drain the buffers through it, until cancelled."""
        topics = [*self._live.output_topics, self._settings.topics.served]
        while True:
            try:
                async with open_sender(self._settings.kafka, topics) as sender:
                    self._writer, drainer = (
                        Writer(self._live, sender, self._siblings.keys_for_a_writer())
                        for _ in range(2)
                    )
                    self.has_connected.set()
                    try:
                        await self._tend(self._writer, drainer)
                    finally:
                        if self._writing:
                            self._writing.cancel()
                        self._writer, self._writing, self._is_late = None, None, False
            except FraudgateError as error:
                if not self.has_connected.is_set():
                    raise
                if str(error) != self._kafka_problem:
                    log.warning("cannot record answers", extra={"cause": str(error)})
                self._kafka_problem = str(error)
                await asyncio.sleep(RETRY_SECONDS)

    async def finish(self, seconds: float) -> None:
        """Give `run` this long to drain the buffers."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and (
            self.unrecorded or (self._writer and self._writer.owes_a_record)
        ):
            await asyncio.sleep(TICK_SECONDS / 5)
        if self.unrecorded:
            cause = (
                f"{self.unrecorded:,} answers wait in {self._own.path.parent} for the next start"
            )
            log.warning("stopping with unrecorded answers", extra={"cause": cause})

    async def _tend(self, writer: Writer, drainer: Writer) -> None:
        adopted_at = time.monotonic()
        while True:
            if self._is_late and self._writing:
                await self._writing
                if self._writing_for is not None:
                    await self._remove(self._own, [self._writing_for])
                self._writing, self._is_late = None, False
            elif file := next((file for file in self._files if file.bytes), None):
                if batches := await self._on_disk(file.read, 0, DRAIN_BYTES):
                    await drainer.write(list(batches.values()))
                    await self._remove(file, list(batches))
            elif drainer.owes_a_record:
                await drainer.write([])
            else:
                now = time.monotonic()
                if now - adopted_at > ADOPT_SECONDS:
                    adopted_at = now
                    await self._adopt()
                if (
                    writer.owes_a_record
                    and not self._writing
                    and now > self._wrote_at + TICK_SECONDS
                ):
                    self._start_writing(writer, [], None)
                await asyncio.sleep(TICK_SECONDS)
                if self._writing and self._writing.done() and self._writing_for is None:
                    await self._is_written_by(now)

    async def _remove(self, file: BufferFile, numbers: list[int]) -> None:
        self._kafka_problem = None
        for number in numbers:
            if receipt := self._receipts.pop((file.path, number), None):
                receipt.fate = Fate.RECORDED
        await self._on_disk(file.remove, numbers)
        if file is not self._own and not file.bytes:
            self._files = [each for each in self._files if each is not file]
            await self._on_disk(file.close)

    async def _adopt(self) -> None:
        """Lock each buffer that has lost its process, if anything waits in it."""
        unreadable, held = [], {file.path for file in self._files}
        for path in set(await self._on_disk(self._own.others)) - held:
            try:
                if file := await self._on_disk(BufferFile.lock, path):
                    await self._take_over(file)
            except FraudgateError as error:
                unreadable.append(str(error))
        self._unreadable = unreadable

    async def _take_over(self, file: BufferFile) -> None:
        try:
            if file.bytes:
                await self._learn(file)
                self._files = [*self._files, file]
                log.info("buffer taken over", extra={"answers": file.answers})
        finally:
            if file not in self._files:
                await self._on_disk(file.close)

    async def _learn(self, file: BufferFile) -> None:
        """It passes over its own records in Kafka, so it must count these as it does its own."""
        after, shared = 0, self._live.shared
        while batches := await self._on_disk(file.read, after, DRAIN_BYTES):
            after, now = max(batches), time.time()
            for number, batch in batches.items():
                receipt = self._receipts[file.path, number] = Receipt(Fate.PENDING)
                self._memory.add(batch.answers, receipt, int(now * 1000))
            values = (value for batch in batches.values() for value in batch.profile_rows)
            for rows in profile_topic.decode(values):
                if shared:
                    shared.profiles.add_payments(rows, now)

    def _on_disk(self, job: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        return asyncio.get_running_loop().run_in_executor(self._disk, job, *arguments)

    def _note_disk_problem(self, problem: str | None) -> None:
        if problem and not self._disk_problem:
            log.error("cannot buffer answers", extra={"cause": problem})
        self._disk_problem = problem
