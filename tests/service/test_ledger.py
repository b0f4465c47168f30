from hypothesis import given
from hypothesis import strategies as st

from fraudgate_stream.kafka.records import Records
from fraudgate_stream.kafka.transport.ledger import Ledger
from fraudgate_stream.kafka.transport.window import Pace, Window


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 5)), min_size=1), st.randoms())
def test_no_offset_counts_while_an_earlier_one_is_unfinished(fetches, random):
    ledger, ends, unfinished = Ledger(), {}, {}
    for partition, length in fetches:
        start = ends.get(("t", partition), 0)
        ends["t", partition] = start + length
        records = Records("t", partition, start, start + length, [None] * length)
        unfinished[ledger.open([records], now=0)] = records

    for entry in random.sample(list(unfinished), len(unfinished)):
        ledger.finish(entry)
        del unfinished[entry]
        for records in unfinished.values():
            assert ledger.finished_up_to.get(("t", records.partition), 0) <= records.start

    assert ledger.finished_up_to == ends
    assert ledger.finished_records == sum(ends.values())


def test_work_from_before_a_rebalance_commits_nothing():
    ledger = Ledger()
    before = ledger.open([Records("t", 0, 0, 10, [])], now=0)
    ledger.reset({})
    ledger.open([Records("t", 0, 0, 4, [])], now=1)

    ledger.finish(before)

    assert ledger.finished_up_to == {}


def test_only_a_sustained_load_widens_the_window():
    window = Window(Pace(batch_records=2000, smallest_window=1000, largest_window=20_000))
    window.update(now=1, started_records=6000)
    assert (window.records, window.batch_records()) == (1000, 500)

    for round_trip in range(200):  # as much as it allows, with brokers that are far away
        window.update(1 + round_trip * 0.25, window.records)
    assert (window.records, window.batch_records()) == (20_000, 2000)

    window.update(now=120)
    assert window.records == 1000
