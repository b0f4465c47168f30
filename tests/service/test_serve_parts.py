"""The parts of `serve` that need no Kafka: its connections, its memory and its buffer."""

import asyncio
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from fraudgate import FraudgateError
from fraudgate_stream.demo.redis_server import free_port
from fraudgate_stream.kafka import served_topic
from fraudgate_stream.kafka.served_topic import Answer
from fraudgate_stream.serve import batcher, http
from fraudgate_stream.serve.buffer import BufferFile, Unrecorded
from fraudgate_stream.serve.callers import Callers
from fraudgate_stream.serve.memory import AnswerMemory, Fate, Receipt
from fraudgate_stream.serve.siblings import Siblings
from fraudgate_stream.settings import Settings

POST = b"POST / HTTP/1.1\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"  # as Java's client sends


class Echo:
    """Answers a body of n bytes after n milliseconds."""

    max_body_bytes = 100

    def admit(self, method, target, authorization):
        return None if method == b"POST" else http.Reply(404, b"{}")

    def submit(self, request, body):
        asyncio.get_running_loop().call_later(len(body) / 1000, request.answer, 200, body)


def post(body):
    return POST + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([post(b"slow" * 20) + b"GET / HTTP/1.1\r\n\r\n" + post(b"x")], [200, 404, 200]),
        ([post(b"x") * 200], [200] * 200),
        ([CHUNKED, b"1\r\nx\r\n", b"0\r\n\r\n"], [200]),
        ([POST + b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\n", b"x"], [100, 200]),
        ([post(b"x").replace(POST, POST + UPGRADE) * 2], [200, 200]),
        ([CHUNKED.replace(POST, POST + UPGRADE), b"65\r\n" + b"x" * 101], [413]),
        ([post(b"x" * 101).replace(POST, POST + UPGRADE)], [413]),
        ([b"CONNECT a:1 HTTP/1.1\r\n\r\n"], [400]),
        ([post(b"x" * 101)], [413]),
        ([CHUNKED + b"65\r\n" + b"x" * 101], [413]),
        ([CHUNKED + b"0\r\nTrailer: ", b"x" * 300], [413]),
        ([POST + b"Long: ", b"x" * 20_000], [431]),
        ([POST + b"A: b\r\n" * 5000 + b"\r\n"], [431]),
        ([post(b"x") + b"nonsense\r\n\r\n"], [200, 400]),
        ([POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"], [400]),
        ([POST + b"Content-Length: 9\r\n\r\nslow"], [408]),
        ([], []),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_connection_answers_in_order_keeps_its_limits_and_ends(monkeypatch, pieces, expected):
    for name, seconds in {"REQUEST": 0.4, "IDLE": 0.2, "SWEEP": 0.01, "STOP_GRACE": 0}.items():
        monkeypatch.setattr(http, f"{name}_SECONDS", seconds)

    async def talk():
        serving = asyncio.create_task(http.Server(Echo(), "127.0.0.1", port, None).run())
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.01)
        heard = await asyncio.wait_for(reader.read(), 20)
        writer.close()
        serving.cancel()
        await asyncio.wait([serving])
        return heard

    port = free_port()
    assert list(map(int, re.findall(rb"HTTP/1.1 (\d+)", uvloop.run(talk())))) == expected


def test_callers_refused_for_want_of_any_token_are_reported(tmp_path):
    callers = Callers(Settings(console={"tokens_path": tmp_path / "nowhere"}))
    asyncio.run(callers.load())
    assert callers.warnings() == []

    assert callers.refusal(b"Bearer fg_valid_elsewhere").status == 401

    assert "nowhere holds no decider's token" in callers.warnings()[0]


def test_overload_is_refused_at_once():
    queue, refused = batcher.Batcher(SimpleNamespace(settings=Settings()), None, None), []
    request = SimpleNamespace(answer=lambda status, body: refused.append(status))

    for _ in range(8):
        queue.submit(request, b"[%b]" % b",".join([b"{}"] * 1000))

    assert refused == [503] * 3


def test_answers_are_remembered_for_a_time_and_up_to_a_count():
    memory, receipt = AnswerMemory(seconds=60, most_payments=3), Receipt(Fate.RECORDED)
    for at, id in enumerate("abcd"):
        memory.add([Answer(id, at, b"{}", b"first")], Receipt(Fate.RECORDED), at)
    assert [id for id in "abcd" if memory.find(id, 4)] == ["b", "c", "d"]

    memory.add([Answer("d", 5, b"{}", b"second")], receipt, 5)
    assert memory.find("d", 60_003)[0].decision == b"first"
    assert memory.find("d", 60_004) is None
    memory.add([], receipt, 70_000)
    assert len(memory) == 0


def test_anothers_answer_counts_as_recorded_once_its_writer_goes_on():
    memory = AnswerMemory(seconds=1e10, most_payments=10)
    own, other = Siblings(Settings(), memory), Siblings(Settings(), None)
    keys, strangers = other.keys_for_a_writer(), other.keys_for_a_writer()

    def hear(key, *ids):
        (value,) = served_topic.encode([Answer(id, 0, b"{}", b"{}") for id in ids], 1000)
        own._take([SimpleNamespace(key=key, value=value)])
        return memory.find("a", 0)[1].fate

    assert hear(key := next(keys), "a") == hear(key, "b") == hear(next(strangers)) == Fate.UNSURE
    assert hear(next(keys)) == Fate.RECORDED


@given(st.lists(st.tuples(st.text(max_size=9), st.integers(0, 700)), max_size=9))
def test_served_records_fit_their_topic_and_keep_every_answer(sizes):
    answers = [Answer(id, 2**41, b"x" * size, b"{}") for id, size in sizes]

    values = served_topic.encode(answers, 600)

    assert max(map(len, values)) <= 600
    for given_, read in zip(
        answers, [x for v in values for x in served_topic.decode(v)], strict=True
    ):
        assert read.id == given_.id and (read == given_ or len(given_.event) > 400)


def test_a_buffer_is_locked_private_versioned_and_outlives_its_process(tmp_path):
    batch = Unrecorded([Answer("a", 1, b"4111-secret", b"{}")], [0], [], [b"rows"])
    own, other = BufferFile.first_free(tmp_path), BufferFile.first_free(tmp_path)
    own.append(next(own.numbers), batch)
    assert other.others() == [own.path] and BufferFile.lock(own.path) is None
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    own.close()

    heir = BufferFile.first_free(tmp_path)
    assert (heir.answers, heir.read(0, 1), next(heir.numbers)) == (1, {1: batch}, 2)
    heir.remove([1])
    assert (heir.answers, heir.bytes) == (0, 0)
    assert not any(b"4111-secret" in file.read_bytes() for file in tmp_path.iterdir())
    heir.close()

    with closing(sqlite3.connect(own.path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(FraudgateError, match="newer fraudgate"):
        BufferFile.first_free(tmp_path)
