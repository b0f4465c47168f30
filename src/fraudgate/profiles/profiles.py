"""Every profile together: payments go in, and what was known before each comes out."""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fraudgate.policy.profiles import DAY, TIME_INPUTS, Definitions, input_names
from fraudgate.profiles.history import History
from fraudgate.profiles.rows import HASHES, NEVER, TIME, KeyHasher, ProfileRows
from fraudgate.types import Floats

CLOCK_ROWS = 1024
ROWS_FOR_THREADS = 20_000
REDELIVERED_ROWS = 100_000  # more than several screeners could have to decide again
WARM_COVERAGE = 2 / 3  # a business that is closed at weekends still gets there
NO_LIMIT = 2**60


class Profiles:
    """A payment that is added again changes nothing, and gets the inputs that it got before.

    Rows may come in any order, since each is measured against those with earlier times. `now`, in
    seconds, only keeps a wrong clock from making everything expire. Safe to share between threads.
    """

    def __init__(self, definitions: Definitions, secret: bytes, most_bytes: int = NO_LIMIT) -> None:
        self.definitions = definitions
        self.names = input_names(definitions)
        self.hasher = KeyHasher(definitions, secret)
        self.histories = {
            name: History(
                profile,
                self.hasher,
                most_bytes // len(definitions),
                self.names.index(input_names({name: profile})[0]),
            )
            for name, profile in definitions.items()
        }
        self._lock = threading.Lock()
        self._recent_times: list[int] = []
        self._rows = self._clock = 0
        self._clocks = deque([(0, 0)])  # each with the count of rows at the time
        self.measure(ProfileRows((), np.empty((0, HASHES), np.int64)))  # warm up the numba JIT

    def measure(self, rows: ProfileRows, now: float = NEVER) -> Floats:
        """Add payments. Each gets a row of inputs, with NaN for a profile whose key it lacks."""
        times, inputs = rows.table[:, TIME], np.full((len(rows), len(self.names)), np.nan)
        order = _time_order(rows)
        ordered = rows if order is None else rows.pick(order)
        self._add(ordered, now, inputs)
        if order is not None:
            inputs[order] = inputs.copy()
        hour, weekday = inputs[:, -len(TIME_INPUTS) :].T
        hour[:] = times % DAY // 3600
        weekday[:] = (times // DAY + 3) % 7  # 1970 began on a Thursday
        return inputs

    def add_payments(self, rows: ProfileRows, now: float = NEVER) -> None:
        self._add(_in_time_order(rows), now, None)

    def _add(self, rows: ProfileRows, now: float, inputs: Floats | None) -> None:
        def add(history: History) -> None:
            history.add_payments(rows, self._clock, now, inputs)

        with self._lock:
            # Threads that filled in the same rows of `inputs` would slow each other.
            if len(rows) < ROWS_FOR_THREADS or inputs is not None:
                list(map(add, self.histories.values()))
            else:  # the kernels release the GIL
                with ThreadPoolExecutor(len(self.histories)) as pool:
                    list(pool.map(add, self.histories.values()))
            self._advance(rows, now)

    def add_frauds(self, rows: ProfileRows) -> None:
        """A payment's last row counts."""
        rows = _in_time_order(rows)
        with self._lock:
            for history in self.histories.values():
                history.add_frauds(rows, self._clock)

    def warnings(self, names: Definitions) -> list[str]:
        """Which of these profiles know less than their windows ask for."""
        found, clock = [], max(self._recent_times[-1:], default=0)
        for name, profile in names.items():
            history, window = self.histories[name], profile.windows[-1]
            if (coverage := self.coverage(name)) < WARM_COVERAGE:
                found.append(
                    f"profile {name} is cold: payments with its key cover {coverage:.0%} of its "
                    f"{window} window; load history with `fraudgate profiles import FILE`"
                )
            elif history.shed_until > clock - history.longest:
                found.append(
                    f"profile {name} has forgotten a part of its {window} window to stay within "
                    "[screen] profile_memory_mb; raise that"
                )
        return found

    def coverage(self, name: str) -> float:
        times = sorted(self._recent_times) or [0]
        return self.histories[name].coverage(times[len(times) // 2])

    def _advance(self, rows: ProfileRows, now: float) -> None:
        """Entries expire by a time that nine in ten payments had reached, many payments ago."""
        self._rows += len(rows)
        times = self._recent_times + rows.table[-CLOCK_ROWS:, TIME].tolist()
        if len(times) >= CLOCK_ROWS:
            clocks = self._clocks
            clocks.append((int(min(sorted(times)[len(times) // 10], now)), self._rows))
            while clocks[1][1] <= self._rows - REDELIVERED_ROWS:
                clocks.popleft()
            self._clock, times = min(clocks)[0], times[-CLOCK_ROWS // 10 :]
        self._recent_times = times


def _time_order(rows: ProfileRows) -> np.ndarray | None:
    times = rows.table[:, TIME]
    return times.argsort(kind="stable") if (times[1:] < times[:-1]).any() else None


def _in_time_order(rows: ProfileRows) -> ProfileRows:
    return rows if (order := _time_order(rows)) is None else rows.pick(order)
