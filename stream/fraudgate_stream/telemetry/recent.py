"""How much a running total has grown lately."""

import time
from collections import deque
from typing import Generic, TypeVar

from fraudgate.types import Ints

Total = TypeVar("Total", int, Ints)
RECENT_SECONDS = 10


class Recent(Generic[Total]):
    """Call `growth` about once a second, as the heartbeat does."""

    def __init__(self, zero: Total) -> None:
        self._past: deque[tuple[float, Total]] = deque([(time.monotonic(), zero)], RECENT_SECONDS)

    def growth(self, total: Total) -> tuple[Total, float]:
        """The increase, and the seconds that it took."""
        now = time.monotonic()
        if now - self._past[-1][0] >= 1:
            self._past.append((now, total))
        then, total_then = self._past[0]
        return total - total_then, max(now - then, 1)
