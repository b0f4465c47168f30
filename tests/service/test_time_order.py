"""Reading a backlog in time order, against a simulated broker."""

import random
from collections import defaultdict, deque
from itertools import accumulate, pairwise

import pytest

from fraudgate_stream.kafka.records import Items, Record
from fraudgate_stream.kafka.transport.fetch import BATCH_BYTES, Unread
from fraudgate_stream.kafka.transport.ledger import Ledger
from fraudgate_stream.kafka.transport.time_order import PATIENCE_SECONDS, TimeOrder

NOW = 1000  # seconds


def unread(partition, start, end, records):
    chunks = [Items.of(records[at : at + 3]) for at in range(0, len(records), 3)]
    return Unread("t", partition, start, end, iter(chunks))


def at_times(partition, start, times, value=b"v"):
    records = [Record(offset, time, None, value) for offset, time in enumerate(times, start)]
    return unread(partition, start, start + len(records), records)


def random_log(rng, in_order):
    """Its records and its end. Offsets have gaps, and some keys and values are null."""
    end = rng.randrange(150)
    offsets = sorted(rng.sample(range(end), rng.randint(0, end)))
    if in_order:
        times = accumulate(rng.choice([0, 0, 1, 30]) for _ in offsets)
    else:
        times = (rng.choice([-1, rng.randrange(500), 10**15]) for _ in offsets)
    return [
        Record(offset, time, rng.choice([None, b"k"]), rng.choice([None, b"%d" % offset]))
        for offset, time in zip(offsets, times, strict=True)
    ], end


def read_all(logs, rng, seconds_a_poll):
    """Poll as the consumer does. Partitions answer at random, with up to 40 offsets."""
    order, fetched, found, now = TimeOrder(), dict.fromkeys(logs, 0), [], NOW
    released = dict.fromkeys(logs, 0)
    for _ in range(2000):
        fetch, now, most = [], now + seconds_a_poll, rng.randint(1, 12)
        for partition, (records, end) in logs.items():
            start, is_full = fetched[partition], order.holds_records and partition in order.full
            if start < end and not is_full and rng.random() < 0.4:
                stop = fetched[partition] = min(end, start + rng.randint(1, 40))
                inside = [each for each in records if start <= each.offset < stop]
                fetch.append(unread(partition[1], start, stop, inside))
        behind = {partition for partition, (_, end) in logs.items() if fetched[partition] < end}
        for batch in order.batches(fetch, behind, lambda most=most: most, lambda now=now: now):
            assert sum(len(piece.items) for piece in batch) <= most
            released |= {("t", piece.partition): piece.end for piece in batch}
            found.append(batch)
        for partition, (records, _) in logs.items():
            assert sum(released[partition] <= x.offset < fetched[partition] for x in records) <= 52
        if not behind and not order.holds_records:
            return found
    pytest.fail("it never finished")


@pytest.mark.parametrize("seconds_a_poll", [0, 0.7, -0.7])
def test_each_record_goes_once_and_no_offset_passes_one_that_is_held(seconds_a_poll):
    for rng in map(random.Random, range(100)):
        logs = {("t", n): random_log(rng, in_order=False) for n in range(rng.randint(1, 5))}
        left = {partition: deque(records) for partition, (records, _) in logs.items()}
        ledger = Ledger()
        ledger.reset(dict.fromkeys(logs, 0))

        for batch in read_all(logs, rng, seconds_a_poll):
            for piece in batch:
                assert ledger.jump_before(piece) == 0
                for at in range(len(piece.items)):
                    assert piece.items[at] == left["t", piece.partition].popleft()
            ledger.finish(ledger.open(batch, 0))
            for partition, offset in ledger.finished_up_to.items():
                assert all(offset <= record.offset for record in left[partition])

        committed = defaultdict(int, ledger.finished_up_to)
        assert all(not left[p] and committed[p] == end for p, (_, end) in logs.items())


def test_batches_follow_each_other_in_time():
    for rng in map(random.Random, range(200)):
        logs = {("t", n): random_log(rng, in_order=True) for n in range(rng.randint(2, 5))}

        found = read_all(logs, rng, seconds_a_poll=0)

        times = [[time for piece in batch for time in piece.items.timestamps] for batch in found]
        assert all(max(one) <= min(later) for one, later in pairwise(filter(None, times)))


def poll(order, fetch, behind=(), now=NOW, most=10):
    cut = order.batches(fetch, {("t", number) for number in behind}, lambda: most, lambda: now)
    return [piece for batch in cut for piece in batch]


def count(pieces):
    return sum(len(piece.items) for piece in pieces)


def test_a_silent_partition_delays_the_others_once():
    order, later = TimeOrder(), NOW + PATIENCE_SECONDS

    assert count(poll(order, [at_times(0, 0, [1, 2])], behind=[1])) == 0
    assert count(poll(order, [], behind=[1], now=later)) == 2
    assert count(poll(order, [at_times(0, 2, [3])], behind=[1], now=later)) == 1


def test_a_time_far_ahead_does_not_hold_its_partition_up():
    fetch = [at_times(0, 0, [10**15, 1, 2]), at_times(1, 0, range(3, 30))]

    pieces = [piece for piece in poll(TimeOrder(), fetch) if piece.items]

    assert (pieces[0].partition, pieces[0].end) == (0, 3)


def test_large_records_make_small_batches():
    fetch = [at_times(number, 0, range(9), bytes(BATCH_BYTES // 4)) for number in range(2)]

    cut = TimeOrder().batches(fetch, (), lambda: 10, lambda: NOW)

    assert [count(batch) for batch in cut if count(batch)] == [4, 4, 4, 4, 2]


def test_a_log_that_was_cut_moves_the_offset_back_while_its_new_records_wait():
    order = TimeOrder()
    poll(order, [at_times(0, 100, [1, 2, 3])], behind=[1])

    pieces = poll(order, [at_times(0, 50, [900, 901])], behind=[1])

    assert [(piece.start, piece.end) for piece in pieces] == [(100, 103), (50, 50)]
    assert [(piece.start, piece.end) for piece in poll(order, [])] == [(50, 52)]
