"""The rules by which the records of the `reviews` topic add up to a queue."""

import random

import msgspec
import pytest

from fraudgate.errors import FraudgateError
from fraudgate_stream.review_store.cases import DAY_MS, Cases, as_time, needed_from
from fraudgate_stream.review_store.records import (
    Answered,
    Checkpoint,
    Claimed,
    Delivered,
    Ready,
    Released,
    TimedOut,
    decode,
)
from testbed.reviews import opened


def replayed(timed_records, start=0):
    cases = Cases()
    for offset, (at_ms, record) in list(enumerate(timed_records))[start:]:
        cases.apply(record, offset, at_ms)
    return cases


def test_a_claim_keeps_others_out_until_it_ends_and_the_first_valid_verdict_wins():
    log = [
        (0, opened("p")),
        (1, Claimed(0, "first", 10)),
        (2, Claimed(0, "second", 10)),
        (3, Released(0, "second")),
        (10, Answered(0, "second", "block", "")),
        (11, Claimed(0, "second", 10)),
        (12, Answered(0, "first", "block", "")),
        (13, Answered(0, "second", "allow", "fine")),
        (14, Answered(0, "second", "block", "")),
        (15, TimedOut([0])),
    ]

    assert replayed(log[:5]).open[0].holder(10) == "first"
    assert replayed(log[:7]).open[0].holder(12) == "second"
    assert replayed(log).undelivered[0].answer == (7, 13, "allow", "second", "fine")


@pytest.mark.parametrize(
    ("amount", "time", "days_later", "is_new"),
    [(1, 0, 0, False), (1, 9, 6, False), (2, 0, 6, False), (2, 9, 0, True), (1, 0, 7, True)],
)
def test_a_repeat_opens_no_case_and_a_reused_id_does(amount, time, days_later, is_new):
    log = [(0, opened("p", 1, time=as_time(0))), (0, TimedOut([0])), (0, Delivered([0]))]
    log.append((days_later * DAY_MS, opened("p", amount, time=as_time(time))))

    assert len(replayed(log).open) == is_new


@pytest.mark.parametrize("seed", range(20))
def test_a_reader_that_starts_from_any_checkpoint_agrees_with_one_that_read_everything(seed):
    chance, whole, log, now = random.Random(seed), Cases(), [], 0
    for offset in range(600):
        now += chance.randrange(DAY_MS // 2)
        case, name = chance.choice([*whole.open, 0]), chance.choice("ab")
        again = opened(chance.choice("pqrstu"), chance.randrange(2), time=as_time(now))
        others = [Claimed(case, name, DAY_MS), Released(case, name), TimedOut([case])]
        others += [Answered(case, name, "block", ""), Delivered(list(whole.undelivered)[:2])]
        record = chance.choice([again, again, again, whole.checkpoint(), *others])
        log.append((now + chance.randrange(DAY_MS // 2), record))  # the writers' clocks differ
        whole.apply(record, offset, log[-1][0])

    starts = set()
    for end in range(100, 601, 25):
        checkpoint = [record for _, record in log[:end] if isinstance(record, Checkpoint)][-1]
        start = next(at for at, (ms, _) in enumerate(log) if ms >= needed_from(checkpoint.since_ms))
        no_checkpoints = [(ms, Ready() if isinstance(r, Checkpoint) else r) for ms, r in log[:end]]
        late, full = replayed(log[:end], start), replayed(no_checkpoints)
        assert (late.open, late.undelivered) == (full.open, full.undelivered)
        starts.add(start)
    assert max(starts) > 200


def test_foreign_records_are_passed_over_and_newer_ones_refused():
    junk = [None, b"", b"\xff", b"[" * 100_000, b'{"kind": "claimed"}', b'{"stars": 5}']
    assert [decode(each) for each in junk] == [None] * len(junk)
    assert decode(msgspec.json.encode(record := opened("p"))) == record
    for kind in ("ready", "escalated"):
        with pytest.raises(FraudgateError, match="upgrade"):
            decode(msgspec.json.encode({"kind": kind, "fraudgate": 2}))
