"""Three Apache Kafka nodes, each a broker and a controller, with Kafka's own timeouts."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from testbed.deployment import wait_until
from testbed.kafka import KafkaBroker, kafka_command

NODES = (1, 2, 3)
PATIENCE_SECONDS = 240
ASK_SECONDS = 5


class KafkaCluster:
    """`brokers` is keyed by node id. They share loopback, unless a `Network` gives each a host."""

    def __init__(self, folder, properties=None, network=None):
        self.network = network
        self.brokers = {
            node: KafkaBroker(Path(folder, str(node)), **(network.add(node) if network else {}))
            for node in NODES
        }
        self.address = ",".join(broker.address for broker in self.brokers.values())
        voters = (f"{node}@{b.host}:{b.ports['CONTROLLER']}" for node, b in self.brokers.items())
        shared = {
            "controller.quorum.voters": ",".join(voters),
            "group.initial.rebalance.delay.ms": None,
            "group.min.session.timeout.ms": None,
            "offsets.topic.num.partitions": len(NODES),
            "offsets.topic.replication.factor": None,
            "transaction.state.log.replication.factor": None,
            "transaction.state.log.min.isr": None,
            **(properties or {}),
        }
        for node, broker in self.brokers.items():
            broker.properties |= {**shared, "node.id": node}

    def leader(self, topic, partition=0):
        """The id of the node that leads a partition."""

        def ask(admin):
            leader = (
                admin.list_topics(timeout=ASK_SECONDS).topics[topic].partitions[partition].leader
            )
            return leader in NODES and leader

        return self._until(ask)

    def coordinator(self, group):
        """The id of the node that coordinates a consumer group."""

        def ask(admin):
            answers = admin.describe_consumer_groups([group], request_timeout=ASK_SECONDS)
            return answers[group].result().coordinator.id

        return self._until(ask)

    def bring_back(self, broker):
        broker.start()
        self.await_in_sync()

    def await_in_sync(self):
        """Wait until every broker has joined and every replica has caught up."""

        def ask(admin):
            cluster = admin.list_topics(timeout=ASK_SECONDS)
            partitions = [p for topic in cluster.topics.values() for p in topic.partitions.values()]
            is_whole = len(cluster.brokers) == len(NODES)
            return is_whole and all(len(p.isrs) == len(p.replicas) for p in partitions)

        for broker in self.brokers.values():  # one that was cut off remembers a healthy cluster
            self._until(ask, broker.address)

    def _until(self, ask, address=None):
        admin = AdminClient({"bootstrap.servers": address or self.address, "log_level": 0})

        def answer():
            try:
                return ask(admin)
            except KafkaException:
                return None

        return wait_until(answer, PATIENCE_SECONDS, interval=0.5)

    def __enter__(self):
        kafka_command()  # fetched once, before the threads need it
        try:
            with ThreadPoolExecutor() as pool:  # none opens its port until a majority is up
                list(pool.map(KafkaBroker.start, self.brokers.values()))
            self.await_in_sync()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for broker in self.brokers.values():
            if broker.process:
                broker.stop()
