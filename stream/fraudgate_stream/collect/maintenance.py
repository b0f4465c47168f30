"""The collector's spare-time job: looking after the archive."""

import logging
import math
import threading
import time
from datetime import UTC, datetime

from fraudgate.errors import FraudgateError
from fraudgate_stream.archive import upkeep
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.summary import Layout

log = logging.getLogger(__name__)
IDLE_SECONDS = 600
EXPIRY_SECONDS = 60
VACUUM_SECONDS = 3600
REST_PER_SECOND_OF_WORK = 4
SHORTEST_REST_SECONDS = 2


class ArchiveMaintenance:
    """Works after each write and when idle, for at most a fifth of the time."""

    def __init__(self, archive: Archive, layout: Layout) -> None:
        self._archive = archive
        self._layout = layout
        self._wanted = threading.Event()
        self._expired_at = self._vacuumed_at = -math.inf
        self.warning: str | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name="keeper", daemon=True).start()

    def wake(self) -> None:
        self._wanted.set()

    def _run(self) -> None:
        while True:
            self._wanted.clear()
            started = time.monotonic()
            try:
                self._look_after(started)
                self.warning = None
            except Exception as error:  # collecting matters more, and goes on
                cause = error if isinstance(error, FraudgateError) else type(error).__name__
                if self.warning is None:
                    log.exception("upkeep failed", extra={"cause": str(cause)})
                self.warning = f"the archive's upkeep failed: {cause}"
                self._wanted.set()
            worked = time.monotonic() - started
            time.sleep(max(SHORTEST_REST_SECONDS, REST_PER_SECOND_OF_WORK * worked))
            self._wanted.wait(IDLE_SECONDS)

    def _look_after(self, now: float) -> None:
        archive = self._archive
        upkeep.compact(archive)
        upkeep.summarise(archive, self._layout)
        if now - self._expired_at >= EXPIRY_SECONDS:
            upkeep.expire(archive, datetime.now(UTC))
            self._expired_at = now
        if now - self._vacuumed_at >= VACUUM_SECONDS:
            upkeep.vacuum(archive)
            self._vacuumed_at = now
