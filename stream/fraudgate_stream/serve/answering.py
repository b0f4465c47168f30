"""One batch of HTTP payments: retries get their first answer, and the rest are decided."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import repeat
from typing import NamedTuple, TypeAlias

import numpy as np

from fraudgate.io.packed import Packed
from fraudgate.records.batch import Rejection
from fraudgate.types import Ints
from fraudgate_stream.kafka import profile_topic
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.served_topic import Answer
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.screen.message_engine import MessageEngine
from fraudgate_stream.serve.buffer import Unrecorded
from fraudgate_stream.serve.http import Reply, refusal
from fraudgate_stream.serve.memory import AnswerMemory, Fate, Receipt

Outcome: TypeAlias = tuple[Answer, Receipt] | Reply
PROFILE_BYTES = 2**20


class Answered(NamedTuple):
    outcomes: list[Outcome]  # for each event
    batch: Unrecorded
    receipt: Receipt
    new: int  # how many were decided
    unscored: int
    retries: int


async def answer(
    live: LiveEngine, memory: AnswerMemory, events: Sequence[bytes], stamps_ms: Ints
) -> Answered:
    engine, now = live.engine, datetime.now(UTC)
    now_ms, none = int(now.timestamp() * 1000), np.zeros(len(events), np.int64)
    records = Items(none, stamps_ms, Packed(b"", none, none), Packed.of(events))
    read = engine.read(records.values)

    outcomes: dict[int, Outcome] = {}
    ids = read.columns["id"]
    first_rows: dict[str, int] = dict(zip(ids[::-1], read.rows[::-1], strict=True))
    repeats: list[tuple[int, str]] = []
    if len(first_rows) < len(ids) or memory.may_know(ids):
        for row, id in zip(read.rows, ids, strict=True):
            if known := memory.find(id, now_ms):
                outcomes[row] = known
            if known or first_rows[id] != row:
                repeats.append((row, id))
        read = read.where(~np.isin(np.asarray(read.rows), [row for row, _ in repeats]))

    batch, receipt = Unrecorded([], [], [], []), Receipt(Fate.PENDING)
    rejected, unscored = read.rejected, 0
    if read.rows:
        decided = await live.call(engine, engine.decide_read, read, records, now)
        id_of = dict(zip(read.rows, read.columns["id"], strict=True))
        batch.answers += [
            Answer(id_of[row], now_ms, events[row], message)
            for row, message in zip(decided.rows, decided.messages, strict=True)
        ]
        outcomes.update(zip(decided.rows, zip(batch.answers, repeat(receipt)), strict=True))
        batch.blocked = decided.blocked.nonzero()[0].tolist()
        batch.reviewed = decided.reviewed.nonzero()[0].tolist()
        if decided.profile_rows:
            batch.profile_rows = profile_topic.encode(decided.profile_rows, PROFILE_BYTES)
        rejected, unscored = decided.rejected, decided.unscored
    for row, why in rejected.items():
        outcomes[row] = _invalid(why)

    new = len(batch.answers)
    retries = _settle_repeats(engine, events, repeats, first_rows, outcomes) if repeats else []
    # The same decision is written again where its first writer may not have finished.
    again: dict[str, Answer] = {}
    for row in retries:
        if not isinstance(found := outcomes[row], Reply) and found[1].fate is Fate.UNSURE:
            outcomes[row] = again.setdefault(found[0].id, found[0]), receipt
    batch.answers += again.values()
    memory.add(batch.answers, receipt, now_ms)
    in_order = list(map(outcomes.__getitem__, range(len(events))))
    return Answered(in_order, batch, receipt, new, unscored, len(retries))


def _settle_repeats(
    engine: MessageEngine,
    events: Sequence[bytes],
    repeats: list[tuple[int, str]],
    first_rows: dict[str, int],
    outcomes: dict[int, Outcome],
) -> list[int]:
    """Give each the outcome of its first, unless it is another payment. Returns the retries."""
    changed: dict[int, bytes] = {}
    for row, id in repeats:
        if row not in outcomes:
            outcomes[row] = outcomes[first_rows[id]]
        found = outcomes[row]
        first = events[first_rows[id]] if isinstance(found, Reply) else found[0].event
        if first != events[row]:
            changed[row] = first
    if changed:
        pairs = [(first, events[row]) for row, first in changed.items()]
        for row, field in zip(changed, engine.differences(pairs), strict=True):
            if field is not None:
                outcomes[row] = _reused(field)
    return [row for row, _ in repeats if not isinstance(outcomes[row], Reply)]


def _reused(field: str) -> Reply:
    other = f"another {field}" if field else "other fields"
    message = f"this id was just used for a payment with {other}; give each payment its own id"
    return refusal(409, message, "id_reused", field=field or None)


def _invalid(why: Rejection) -> Reply:
    return refusal(422, why.reason, why.cause, field=why.spec.name if why.spec else None)
