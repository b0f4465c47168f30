"""The answers given lately, so that a retry gets the same one."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from fraudgate_stream.kafka.served_topic import Answer

BYTES_PER_PAYMENT = 1024  # a longer event counts as several, so that memory is bounded too


class Fate(Enum):
    PENDING = auto()  # being written, or in this process's buffer
    RECORDED = auto()
    UNSURE = auto()  # its writer may have died before Kafka had the decision
    WITHDRAWN = auto()  # it could not be kept, so nobody was given it


@dataclass(slots=True)
class Receipt:
    """What became of some answers that were written together."""

    fate: Fate


class AnswerMemory:
    def __init__(self, seconds: float, most_payments: int) -> None:
        self.span_ms, self.most_payments = round(seconds * 1000), most_payments
        self._known: dict[str, tuple[Answer, Receipt]] = {}
        self._oldest_first: deque[tuple[Sequence[Answer], Receipt, int, int]] = deque()
        self._payments = 0

    def __len__(self) -> int:
        return len(self._known)

    def find(self, id: str, now_ms: int) -> tuple[Answer, Receipt] | None:
        found = self._known.get(id)
        is_kept = found and now_ms - found[0].at_ms <= self.span_ms
        return found if found and is_kept and found[1].fate is not Fate.WITHDRAWN else None

    def add(self, answers: Sequence[Answer], receipt: Receipt, now_ms: int) -> None:
        """Of two answers for one id the earlier is kept, since the archive counts that one."""
        known, payments, newest_ms = self._known, 0, 0
        for answer in answers:
            payments += 1 + len(answer.event) // BYTES_PER_PAYMENT
            newest_ms = max(newest_ms, answer.at_ms)
            other = self.find(answer.id, now_ms) if answer.id in known else None
            if other is None or answer.at_ms <= other[0].at_ms:
                known[answer.id] = answer, receipt
        if payments:
            self._oldest_first.append((answers, receipt, payments, newest_ms))
            self._payments += payments
        self._forget(now_ms - self.span_ms)

    def _forget(self, before_ms: int) -> None:
        queue, known = self._oldest_first, self._known
        while queue:
            answers, receipt, payments, newest_ms = queue[0]
            if self._payments <= self.most_payments and newest_ms >= before_ms:
                return
            queue.popleft()
            self._payments -= payments
            for answer in answers:
                if (found := known.get(answer.id)) and found[1] is receipt:
                    del known[answer.id]
