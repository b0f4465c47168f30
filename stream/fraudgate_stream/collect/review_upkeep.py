"""What one collector does for the review queue: timeouts, unfinished deliveries and checkpoints.

The log settles every race, so a pass that fails, or that two collectors run, does no harm.
"""

import logging
import threading
import time
from collections.abc import Callable
from itertools import islice

from prometheus_client import Counter, Gauge

from fraudgate.errors import FraudgateError
from fraudgate_stream.operations.reviews import QueueSummary, now_ms
from fraudgate_stream.review_store.delivery import deliver
from fraudgate_stream.review_store.log import CHECKPOINT_RECORDS, Log, NoQueue, Replica
from fraudgate_stream.review_store.records import TimedOut
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
REST_SECONDS, UNUSED_REST_SECONDS = 2, 10
CASES_A_PASS = 5000
WRITERS_TURN_MS = 10_000  # in which a reviewer's own process sends the verdict
STATES = ("open", "claimed", "overdue", "undelivered")

CASES = Gauge("fraudgate_review_cases", "Cases in the review queue", ["state"])
TIMEOUTS = Counter("fraudgate_review_timeouts", "Cases that nobody answered in time")


class ReviewUpkeep:
    def __init__(self, settings: Settings, is_in_charge: Callable[[], bool]) -> None:
        self._is_in_charge = is_in_charge
        self._replica = Replica(settings)
        self.warning: str | None = None
        _report(None)

    def start(self) -> None:
        threading.Thread(target=self._run, name="reviews", daemon=True).start()

    def _run(self) -> None:
        while True:
            is_behind, is_in_charge = False, self._is_in_charge()
            try:
                if is_in_charge:
                    is_behind = self.run_once()
                else:
                    _report(None)
                self.warning = None
            except Exception as error:  # a failure here must not stop the collector
                self._note(error)
            is_unused = is_in_charge and not self._replica.is_in_use
            time.sleep(0 if is_behind else UNUSED_REST_SECONDS if is_unused else REST_SECONDS)

    def _note(self, error: Exception) -> None:
        if isinstance(error, NoQueue) or not self._replica.is_in_use:
            self._replica.is_in_use, self.warning = False, None  # `status` knows if it is needed
            return
        cause = error if isinstance(error, FraudgateError) else type(error).__name__
        if self.warning is None:
            log.exception("review upkeep failed", extra={"cause": str(cause)})
        self.warning = f"cases are not timing out, or verdicts are not being sent: {cause}"

    def run_once(self) -> bool:
        """Returns whether more is waiting."""
        return self._replica.use(self._pass)

    async def _pass(self, topic: Log) -> bool:
        replica, cases, now = self._replica, self._replica.cases, now_ms()
        _report(QueueSummary.of(cases))
        if due := list(islice((c for c in cases.open.values() if c.due_ms <= now), CASES_A_PASS)):
            offset = await replica.append(topic, TimedOut([case.number for case in due]))
            TIMEOUTS.inc(sum(case.answer.offset == offset for case in due if case.answer))
        if cases.records_since_checkpoint >= CHECKPOINT_RECORDS:
            await replica.append(topic, cases.checkpoint())
        closed = [(case, case.answer) for case in cases.undelivered.values() if case.answer]
        timed_out = [case for case, answer in closed if answer.reviewer is None]
        left = [c for c, x in closed if x.reviewer is not None and x.at_ms + WRITERS_TURN_MS <= now]
        # Apart, so that trouble with `labels` holds up no timeout.
        for unsent in filter(None, (timed_out, left)):
            await deliver(topic, unsent[:CASES_A_PASS])
        return max(map(len, (due, timed_out, left))) >= CASES_A_PASS


def _report(summary: QueueSummary | None) -> None:
    for state in STATES:
        CASES.labels(state).set(getattr(summary, state) if summary else 0)
