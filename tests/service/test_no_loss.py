"""Each way in which stock Faust loses a message, tried on the batch transport."""

import asyncio
import os
import signal
from contextlib import suppress

import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from fraudgate.io.packed import Packed
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import connected, new_producer
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.kafka.transport.agent import BatchAgent
from fraudgate_stream.kafka.transport.consumer import BatchConsumer
from fraudgate_stream.kafka.transport.window import Pace
from testbed.deployment import wait_until

PACE = Pace(batch_records=100, smallest_window=1000, largest_window=1000)


class Boom(Exception):
    pass


class Recorder:
    """A processor that notes the offsets it sees, and goes wrong at one of them."""

    def __init__(self, raises_at=None, write_fails_at=None, never_finishes=None):
        self.raises_at, self.write_fails_at = raises_at, write_fails_at
        self.never_finishes = never_finishes
        self.seen = []

    async def process(self, fetch):
        offsets = [item.offset for records in fetch for item in records.items]
        self.seen += offsets
        if self.raises_at in offsets:
            raise Boom
        durable = asyncio.get_running_loop().create_future()
        if self.write_fails_at in offsets:
            durable.set_exception(Boom())
        elif self.never_finishes not in offsets:
            durable.set_result(None)
        return durable

    def flush(self):
        pass


def run_agent(deployment, processor, script, pace=PACE, **options):
    """Run an agent until it fails or `script`, which runs in a thread, returns."""
    agent = BatchAgent(deployment.settings, "screen", [deployment.topic("transactions")], pace)

    async def main():
        running = asyncio.ensure_future(agent.run(processor, **options))
        await asyncio.to_thread(script, agent, running.done)
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running

    asyncio.run(main())
    return agent


def feed(deployment, processor, per_fetch):
    """A script that sends offsets 0 to 11, letting the agent see each group on its own."""

    def script(_, has_ended):
        for start in range(0, 12, per_fetch):
            last = start + per_fetch - 1
            deployment.send("transactions", [{}] * per_fetch, {"linger.ms": 50}, partition=0)
            wait_until(lambda last=last: last in processor.seen or has_ended())
            if {processor.raises_at, processor.write_fails_at} & set(processor.seen):
                wait_until(has_ended)

    return script


def seen_after_restart(deployment, last=11, **options):
    successor = Recorder()
    until_done = lambda *_: wait_until(lambda: last in successor.seen)  # noqa: E731
    run_agent(deployment, successor, until_done, **options)
    return successor.seen


def committed(deployment):
    return deployment.offsets("screen", "transactions")[0][0]


@pytest.mark.parametrize(
    ("per_fetch", "fault", "first_unfinished"),
    [
        pytest.param(1, {"raises_at": 4}, 4, id="the agent raises at offset 4"),
        pytest.param(3, {"raises_at": 4}, 3, id="the agent raises in batch 3-5"),
        pytest.param(3, {"raises_at": 0}, 0, id="a new group's first batch raises"),
        pytest.param(1, {"write_fails_at": 4}, 4, id="the write for offset 4 fails"),
    ],
)
def test_a_failure_ends_the_agent_and_its_successor_starts_there(
    deployment, per_fetch, fault, first_unfinished
):
    processor = Recorder(**fault)

    with pytest.raises(Boom):
        run_agent(deployment, processor, feed(deployment, processor, per_fetch))

    assert committed(deployment) == first_unfinished
    assert seen_after_restart(deployment) == list(range(first_unfinished, 12))


def test_the_commit_never_passes_an_unfinished_offset(deployment):
    deployment.configure(telemetry={"stall_seconds": 1.5})
    processor = Recorder(never_finishes=4)

    def script(agent, has_ended):
        feed(deployment, processor, 1)(agent, has_ended)
        wait_until(lambda: agent.state().stalled)

    run_agent(deployment, processor, script)

    assert processor.seen == list(range(12))
    assert committed(deployment) == 4
    assert seen_after_restart(deployment) == list(range(4, 12))


def test_one_commit_passes_every_gap_and_aborted_records_stay_unseen(deployment):
    for commit in (True, False, True, False):
        deployment.send_in_transaction("transactions", [{}, {}], commit, partition=0)
    processor = Recorder()

    run_agent(deployment, processor, lambda *_: wait_until(lambda: committed(deployment) == 12))

    assert processor.seen == [0, 1, 6, 7]


def test_input_lost_to_retention_is_counted_and_the_rest_is_read(deployment):
    deployment.send("transactions", [{}] * 3, partition=0)
    seen_after_restart(deployment, last=2)
    deployment.send("transactions", [{}] * 9, partition=0)
    deployment.expire("transactions", 0, before=8)
    processor = Recorder()

    agent = run_agent(
        deployment,
        processor,
        lambda *_: wait_until(lambda: 11 in processor.seen),
        start_at_latest=True,
    )

    assert processor.seen == [8, 9, 10, 11]
    assert agent.state().lost_to_retention == 5


def test_starting_at_latest_skips_only_what_came_before_the_group(deployment):
    deployment.send("transactions", [{}] * 5, partition=0)
    joined = lambda agent, _: wait_until(lambda: not agent.state().problems)  # noqa: E731
    run_agent(deployment, Recorder(), joined, start_at_latest=True)
    deployment.send("transactions", [{}] * 7, partition=0)

    assert seen_after_restart(deployment, start_at_latest=True) == list(range(5, 12))


def payments(numbers):
    return [{"id": number, "amount": 1, "score": 0.9} for number in numbers]


def decided_ids(deployment, at_least=0):
    return [int(decision["id"]) for decision in deployment.read("decisions", at_least)]


def test_a_failed_delivery_ends_the_screener_with_its_input_uncommitted(deployment):
    deployment.publish(default=0.5)
    screener = deployment.start("screen")
    deployment.send("transactions", payments(range(4)), partition=0)
    wait_until(lambda: committed(deployment) == 4)

    deployment.alter_topic("flags", "max.message.bytes", 100)
    with pytest.raises(AssertionError):  # proves that the broker has applied the limit
        wait_until(lambda: deployment.send("flags", [b"0" + b" " * 200], partition=1))
    deployment.send("transactions", payments(range(4, 12)), partition=0)

    assert screener.wait(60) == 1
    assert "is too large for topic" in screener.log()
    assert "amount" not in screener.log()
    assert committed(deployment) == 4
    assert decided_ids(deployment) == list(range(4)), "a block went out without its flag"

    deployment.alter_topic("flags", "max.message.bytes", 1000)
    deployment.start("screen")
    wait_until(lambda: committed(deployment) == 12)
    assert [int(flag["id"]) for flag in deployment.read("flags") if flag] == list(range(12))


def test_invalid_json_is_set_aside_and_the_screener_carries_on(deployment):
    deployment.publish(default=0.5)
    messages = [*payments(range(4)), b"{oops", *payments(range(5, 12))]
    deployment.send("transactions", messages, partition=0)

    screener = deployment.start("screen")

    wait_until(lambda: committed(deployment) == 12)
    assert decided_ids(deployment) == [0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11]
    assert [letter["offset"] for letter in deployment.read("dead_letters")] == [4]
    assert screener.poll() is None


def test_whatever_was_committed_has_output_that_a_read_committed_consumer_sees(deployment):
    """Faust's exactly-once mode lets sends escape its transaction, so nothing here rests on it."""
    deployment.publish(default=0.5)
    screener = deployment.start("screen")
    deployment.send("transactions", payments(range(6)), partition=0)
    wait_until(lambda: committed(deployment) > 0)
    deployment.send("transactions", payments(range(6, 12)), partition=0)

    screener.stop(signal.SIGKILL)

    done = set(range(committed(deployment)))
    assert done <= set(decided_ids(deployment))
    assert done <= {int(flag["id"]) for flag in deployment.read("flags")}


def test_a_fetch_that_is_queued_as_a_rebalance_begins_does_not_stop_the_agent(
    deployment, monkeypatch
):
    hand_to_agent = BatchConsumer._hand_to_agent

    async def hand_over_then_rebalance(consumer, *fetch):
        monkeypatch.undo()
        await hand_to_agent(consumer, *fetch)
        consumer.app.flow_control.suspend()  # as Faust does, first thing
        consumer.group._client._coordinator.request_rejoin()

    monkeypatch.setattr(BatchConsumer, "_hand_to_agent", hand_over_then_rebalance)
    processor = Recorder()

    run_agent(deployment, processor, feed(deployment, processor, 6))

    assert set(processor.seen) == set(range(12))


def test_rebalances_lose_nothing_that_was_held_back_for_time_order(deployment):
    for partition, commit in [(0, True), (1, False), (1, True), (0, True)]:
        values = ["x" * 1000] * 1500  # more than a fetch
        deployment.send_in_transaction("transactions", values, commit, partition=partition)
    seen, held, agents = set(), [], []

    class Rejoining(Recorder):
        async def process(self, fetch):
            seen.update((each.partition, item.offset) for each in fetch for item in each.items)
            if agents and len(seen) > 1000 * (len(held) + 1) and len(held) < 3:
                held.append(agents[0]._consumer._order.holds_records)
                agents[0]._consumer.group._client._coordinator.request_rejoin()
                await asyncio.sleep(0.05)
            return await super().process(fetch)

    def script(agent, _):
        agents.append(agent)
        wait_until(lambda: deployment.lag("screen", "transactions") == 0)

    run_agent(deployment, Rejoining(), script, PACE._replace(in_time_order=True))

    assert held == [True] * 3
    assert seen == {(x.partition(), x.offset()) for x in deployment.records("transactions")}
    assert len(seen) == 4500


@pytest.mark.parametrize("compression_type", [None, "gzip"])
def test_a_header_that_is_not_text_is_no_obstacle(deployment, compression_type):
    class NotText(str):
        def encode(self, *_):
            return b"\xff\xfe"

    async def send():
        producer = new_producer(deployment.settings.kafka, compression_type=compression_type)
        async with connected(producer):
            batch = producer.create_batch()
            batch._builder = _DefaultRecordBatchBuilderPy(
                2, bool(compression_type), 0, -1, -1, 0, 10**6
            )
            for _ in range(12):
                batch.append(timestamp=None, key=None, value=b"{}" * 50, headers=[(NotText(), b"")])
            batch._set_producer_state = batch._builder.set_producer_state
            await (await producer.send_batch(batch, deployment.topic("transactions"), partition=0))

    asyncio.run(send())

    assert seen_after_restart(deployment) == list(range(12))


def test_a_sender_gives_up_while_kafka_is_still_silent(deployment, kafka):
    deployment.configure(kafka={"delivery_timeout_seconds": 1})

    async def send_to_a_frozen_broker():
        topic = deployment.topic("decisions")
        async with open_sender(deployment.settings.kafka, [topic]) as sender:
            await sender.send(topic, Packed.of([b"k"]), Packed.of([b"1"]), 0)
            await sender.confirmation()
            kafka.process.send_signal(signal.SIGSTOP)
            os.waitpid(kafka.process.pid, os.WUNTRACED)  # its threads take a moment to stop
            await sender.send(topic, Packed.of([b"k"]), Packed.of([b"2"]), 0)
            await sender.confirmation()

    try:
        with pytest.raises(Unavailable, match="did not confirm"):
            asyncio.run(send_to_a_frozen_broker())
    finally:
        kafka.process.send_signal(signal.SIGCONT)
