import asyncio
import json

import polars as pl
import pytest

from fraudgate.errors import FraudgateError
from fraudgate.io.pieces import Rows
from fraudgate_stream.operations.sending import send_rows


def test_replay_delivers_every_row_under_its_id(deployment):
    rows = pl.select(number=pl.int_range(45_000)).select(
        id=pl.col("number").cast(pl.String).str.zfill(6), amount=pl.col("number") / 7, is_fraud=0
    )
    rows.write_csv(deployment.folder / "rows.csv")

    assert deployment.json("replay", "rows.csv")["sent"] == rows.height

    records = list(deployment.records("transactions"))
    sent = sorted(
        (record.key().decode(), *json.loads(record.value()).values()) for record in records
    )
    assert sent == [(name, name, amount) for name, amount, _ in rows.rows()]
    assert {record.partition() for record in records} == {0, 1}


def test_importing_twice_sends_identical_messages(deployment):
    (deployment.folder / "labels.csv").write_text("id,is_fraud\n007,yes\n8,\n9,no\n")

    results = [deployment.json("labels", "import", "labels.csv") for _ in range(2)]

    assert [(each["sent"], each["frauds"], each["skipped"]) for each in results] == [(2, 1, 1)] * 2
    assert sorted(record.value() for record in deployment.records("labels")) == [
        *[b'{"id":"007","is_fraud":true}'] * 2,
        *[b'{"id":"9","is_fraud":false}'] * 2,
    ]


def test_a_rate_spreads_the_messages_out(deployment):
    rows = Rows.of(pl.DataFrame({"id": range(100)}))

    asyncio.run(send_rows(deployment.settings.kafka, deployment.topic("labels"), rows, rate=200))

    stamps = {record.timestamp()[1] for record in deployment.records("labels")}
    assert len(deployment.read("labels")) == 100
    assert len(stamps) > 1


def test_a_message_too_large_for_the_topic_is_named_and_nothing_is_sent(deployment):
    notes = {"id": [*["small"] * 30_000, "huge"], "note": [*[""] * 30_000, "x" * 2_000_000]}
    rows = Rows.of(pl.DataFrame(notes))

    with pytest.raises(FraudgateError, match="id 'huge' has 2,000,0"):
        asyncio.run(send_rows(deployment.settings.kafka, deployment.topic("labels"), rows))
    assert not list(deployment.records("labels"))
