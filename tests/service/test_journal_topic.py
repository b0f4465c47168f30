"""A `policies` topic that someone else made, with settings that would remove versions."""

import re

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.operations.status import system_status
from fraudgate_stream.policy_store.journal import with_journal
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.deployment import Deployment, wait_until


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({}, "retention.ms=604800000"),
        ({"retention.ms": "-1", "retention.bytes": "1000000"}, "retention.bytes=1000000"),
        ({"cleanup.policy": "compact"}, "cleanup.policy=compact"),
        ({"cleanup.policy": "compact,delete", "retention.ms": "-1"}, "policy=compact,delete"),
    ],
)
def test_init_writers_and_status_name_a_fix_that_works(
    kafka, redis_server, tmp_path, config, named
):
    deployment = Deployment(tmp_path, kafka.address, redis_server.url)
    topic, admin = deployment.topic("policies"), AdminClient({"bootstrap.servers": kafka.address})
    admin.create_topics([NewTopic(topic, 1, config=config)])[topic].result(30)
    wait_until(lambda: topic in admin.list_topics(timeout=30).topics)
    store = PolicyStore(deployment.settings)

    def problems():
        return " ".join(system_status(store, Archive(deployment.settings.archive)).problems)

    with pytest.raises(FraudgateError, match=named):
        deployment.init()
    with pytest.raises(FraudgateError, match=named) as refusal:
        store.commit(Policy(default=0.5), based_on=0)
    assert str(refusal.value) in problems()
    assert deployment.read("policies") == []

    for setting in re.search(r"--add-config (\S+)`", str(refusal.value))[1].split(","):
        deployment.alter_topic("policies", *setting.split("="))

    wait_until(lambda: topic not in problems())
    deployment.init()
    assert store.commit(Policy(default=0.5), based_on=0).version == 1


def test_compaction_leaves_each_version_its_winner(deployment):
    store = PolicyStore(deployment.settings)
    first = store.commit(Policy(default=0.1), based_on=0)

    async def race(journal):
        parent = await journal.head()
        for author in ("winner", "loser"):
            await journal.append(first.replace(version=2, author=author), parent)

    with_journal(deployment.settings, race)

    deployment.send("policies", [b"replaced", b"last"], key="witness")
    eager = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.0, "segment.ms": 1}
    for name, value in eager.items():
        deployment.alter_topic("policies", name, value)

    def is_compacted():
        deployment.send("policies", [b"begins a segment"], key="filler")
        return b"replaced" not in [record.value() for record in deployment.records("policies")]

    wait_until(is_compacted, timeout=120, interval=1)
    assert [policy.author for policy in store.history()] == ["winner", first.author]
    assert store.get(2).author == "winner"
