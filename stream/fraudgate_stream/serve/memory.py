"""The answers given lately, so that a retry gets the same one."""

from collections import deque
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import repeat

import msgspec

from fraudgate_stream.kafka.served_topic import Answer

BYTES_PER_PAYMENT = 1024  # a longer event counts as several, so that memory is bounded too


class Fate(Enum):
    PENDING = auto()  # being written, or in this process's buffer
    RECORDED = auto()
    UNSURE = auto()  # its writer may have died before Kafka had the decision
    WITHDRAWN = auto()  # it could not be kept, so nobody was given it


class Receipt(msgspec.Struct, gc=False):
    """What became of some answers that were written together."""

    fate: Fate


class AnswerMemory:
    def __init__(self, seconds: float, most_payments: int) -> None:
        self.span_ms, self.most_payments = round(seconds * 1000), most_payments
        self._known: dict[str, tuple[Answer, Receipt]] = {}
        self._oldest_first: deque[tuple[list[str], Receipt, int, int]] = deque()
        self._payments = 0

    def __len__(self) -> int:
        return len(self._known)

    def may_know(self, ids: Iterable[str]) -> bool:
        return not self._known.keys().isdisjoint(ids)

    def find(self, id: str, now_ms: int) -> tuple[Answer, Receipt] | None:
        found = self._known.get(id)
        is_kept = found and now_ms - found[0].at_ms <= self.span_ms
        return found if found and is_kept and found[1].fate is not Fate.WITHDRAWN else None

    def add(self, answers: Sequence[Answer], receipt: Receipt, now_ms: int) -> None:
        """Of two answers for one id the earlier is kept, since the archive counts that one."""
        ids, entries = [answer.id for answer in answers], zip(answers, repeat(receipt))
        if self.may_know(ids):
            for id, entry in zip(ids, entries, strict=True):
                other = self.find(id, now_ms)
                if other is None or entry[0].at_ms <= other[0].at_ms:
                    self._known[id] = entry
        else:
            self._known.update(zip(ids, entries, strict=True))
        if answers:
            payments = len(ids) + sum([len(x.event) // BYTES_PER_PAYMENT for x in answers])
            self._oldest_first.append((ids, receipt, payments, max([x.at_ms for x in answers])))
            self._payments += payments
        self._forget(now_ms - self.span_ms)

    def _forget(self, before_ms: int) -> None:
        queue, known = self._oldest_first, self._known
        while queue:
            ids, receipt, payments, newest_ms = queue[0]
            if self._payments <= self.most_payments and newest_ms >= before_ms:
                return
            queue.popleft()
            self._payments -= payments
            for id in ids:
                if (found := known.pop(id, None)) and found[1] is not receipt:
                    known[id] = found
