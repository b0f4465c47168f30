"""One fraudgate installation with topics and keys of its own, driven as a user drives it."""

import json
import signal
import subprocess
import sys
import time
import uuid
from contextlib import closing
from functools import cached_property
from pathlib import Path

import tomli_w
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
)

from fraudgate_stream.kafka.reading import run_blocking
from fraudgate_stream.kafka.topics import create_topics
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.redis_client import connect_redis
from fraudgate_stream.settings import Topics, load_settings
from fraudgate_stream.telemetry.registry import ProcessRegistry

FRAUDGATE = [sys.executable, "-m", "fraudgate_stream"]


def wait_until(condition, timeout=60, interval=0.05):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise TimeoutError(f"waited {timeout} s at {code.co_filename}:{code.co_firstlineno}")
        time.sleep(interval)
    return value


class Process(subprocess.Popen):
    def __init__(self, command, log_path, **options):
        self.log_path = log_path
        with log_path.open("wb") as output:
            super().__init__(command, stdout=output, stderr=output, **options)

    def log(self):
        return self.log_path.read_text()

    def stop(self, how=signal.SIGTERM):
        self.send_signal(how)
        return self.wait(60)


class Deployment:
    """Topics are named by their key in `[topics]`: "transactions", "flags" and so on.

    Kafka is read and written through librdkafka, which shares no code with the product's client.
    """

    def __init__(self, folder, brokers, redis_url, **sections):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = self.folder / "fraudgate.toml"
        self.brokers = brokers
        self.processes = []
        name = uuid.uuid4().hex[:8]
        self._sections = {
            "kafka": {"brokers": brokers, "group_prefix": name, "partitions": 2},
            "topics": {key: f"{name}-{topic}" for key, topic in Topics()},
            "redis": {"url": redis_url, "prefix": name},
            "archive": {"path": self.folder / "archive"},
            "telemetry": {"port": 0},
        }
        self.configure(**sections)

    def configure(self, **sections):
        """Merge keys into the configuration, for the processes started from now on."""
        for name, keys in sections.items():
            self._sections.setdefault(name, {}).update(keys)
        with_paths_as_text = json.loads(json.dumps(self._sections, default=str))
        self.config.write_text(tomli_w.dumps(with_paths_as_text))
        self.settings = load_settings(self.config)

    def init(self):
        run_blocking(create_topics(self.settings))

    def topic(self, key):
        return getattr(self.settings.topics, key)

    def run(self, *arguments, check=True):
        command = [*FRAUDGATE, *map(str, arguments), "--config", self.config]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def json(self, *arguments, check=True):
        return json.loads(self.run(*arguments, "--json", check=check).stdout)

    def start(self, *arguments, program=FRAUDGATE, **options):
        log_path = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        command = [*program, *map(str, arguments), "--config", self.config]
        self.processes.append(Process(command, log_path, cwd=self.folder, **options))
        return self.processes[-1]

    def publish(self, **changes):
        """Publish the live policy, or else the blank one, with these fields changed."""
        store = PolicyStore(self.settings)
        current = store.current() or self.settings.blank_policy()
        return store.commit(current.replace(**changes), current.version)

    def heartbeats(self, role=None):
        roles = [role] if role else []
        with connect_redis(self.settings.redis) as client:
            return ProcessRegistry(client, self.settings.redis).processes(*roles)

    def send(self, topic, values, producer_options=None, **record):
        """Send bytes and tombstones as they are, and anything else as JSON."""
        producer = Producer({"bootstrap.servers": self.brokers, **(producer_options or {})})
        failures = []
        for count, value in enumerate(values, 1):
            raw = value if isinstance(value, bytes | None) else json.dumps(value).encode()
            producer.produce(
                self.topic(topic), raw, on_delivery=lambda e, _: e and failures.append(e), **record
            )
            if count % 50_000 == 0:
                producer.flush(60)
        assert producer.flush(60) == 0 and not failures, failures[:1]

    def send_in_transaction(self, topic, values, commit=True, **record):
        producer = Producer({"bootstrap.servers": self.brokers, "transactional.id": uuid.uuid4()})
        producer.init_transactions(60)
        producer.begin_transaction()
        for value in values:
            producer.produce(self.topic(topic), json.dumps(value), **record)
        producer.flush(60)
        (producer.commit_transaction if commit else producer.abort_transaction)(60)

    def alter_topic(self, topic, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.topic(topic), incremental_configs=[entry])
        self._admin.incremental_alter_configs([resource])[resource].result(30)

        def in_force():  # the broker hears of it after the controller has confirmed it
            (described,) = self._admin.describe_configs(
                [ConfigResource("topic", resource.name)]
            ).values()
            return described.result(30)[name].value == str(value)

        wait_until(in_force)
        time.sleep(0.1)

    def grow_topic(self, topic, partitions):
        name = self.topic(topic)
        self._admin.create_partitions([NewPartitions(name, partitions)])[name].result(30)

    def delete_topic(self, topic):
        name = self.topic(topic)
        self._admin.delete_topics([name])[name].result(30)
        wait_until(lambda: name not in self._admin.list_topics(timeout=30).topics)

    def expire(self, topic, partition, before):
        """Delete records, as retention does."""
        target = TopicPartition(self.topic(topic), partition, before)
        for deletion in self._admin.delete_records([target]).values():
            deletion.result(30)

    @cached_property
    def _admin(self):
        return AdminClient({"bootstrap.servers": self.brokers, "log_level": 0})

    def _consumer(self, group):
        return Consumer(
            {
                "bootstrap.servers": self.brokers,
                "group.id": group,
                "log_level": 0,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 10,
            }
        )

    def _partitions(self, consumer, topic, timeout=30):
        name = self.topic(topic)
        numbers = consumer.list_topics(name, timeout).topics[name].partitions
        return [TopicPartition(name, number, OFFSET_BEGINNING) for number in sorted(numbers)]

    def records(self, topic):
        """Yield every record now in a topic."""
        consumer = self._consumer("testbed")
        try:
            partitions = self._partitions(consumer, topic)
            consumer.assign(partitions)
            unfinished = {partition.partition for partition in partitions}
            while unfinished:
                for record in consumer.consume(10_000, 0.02):
                    if not record.error():
                        yield record
                    elif record.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(record.partition())
        finally:
            consumer.close()

    def read(self, topic, at_least=0, timeout=60):
        """Every message in a topic, once it holds that many."""

        def enough():
            messages = [json.loads(record.value()) for record in self.records(topic)]
            return len(messages) >= at_least and [messages]

        return wait_until(enough, timeout, interval=0.2)[0]

    def offsets(self, role, topic):
        """Each partition's committed offset (0 if none) and its end."""

        def ask():
            # A leader or coordinator may be dead, or still to be elected, so ask afresh.
            with closing(self._consumer(self.settings.kafka.group(role))) as consumer:
                try:
                    commits = consumer.committed(self._partitions(consumer, topic, 5), 5)
                    return [
                        (max(partition.offset, 0), consumer.get_watermark_offsets(partition, 5)[1])
                        for partition in commits
                    ]
                except KafkaException:
                    return None

        return wait_until(ask, timeout=150)

    def move_offset(self, role, topic, partition, offset):
        """As `kafka-consumer-groups --reset-offsets` does, while the group has no member."""
        with closing(self._consumer(self.settings.kafka.group(role))) as consumer:
            target = TopicPartition(self.topic(topic), partition, offset)
            consumer.commit(offsets=[target], asynchronous=False)

    def lag(self, role, topic):
        return sum(end - committed for committed, end in self.offsets(role, topic))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.stop(signal.SIGKILL)
