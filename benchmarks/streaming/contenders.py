"""Starting each contender on topics of its own, and watching it from outside."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import psutil
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from testbed.deployment import Deployment, Process
from testbed.schema_registry import SchemaRegistry

PEERS = Path(__file__).parent / "peers"
ENVIRONMENT = Path(__file__).parents[2] / ".venv-peers"
SHARED_PACKAGES = (
    "scikit-learn",
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
    "joblib",
    "msgspec",
    "fastavro",
)
TITLES = {
    "fraudgate": "fraudgate",
    "quix": "Quix Streams",
    "bytewax": "Bytewax",
    "loop": "Hand-written loop",
    "faust": "Textbook Faust",
    "copy": "Plain copy",
}
SCRIPTS = {
    "quix": ["on_quix.py"],
    "bytewax": ["on_bytewax.py"],
    "loop": ["by_hand.py"],
    "faust": ["on_faust.py"],
    "copy": ["by_hand.py", "copy"],
}


def install_peers(requirements=PEERS / "requirements.txt", environment=ENVIRONMENT):
    """Make the peers' environment unless it is up to date. Returns what is pinned in it."""
    listed = requirements.read_text().splitlines()
    pins = [line for line in listed if not line.startswith("#")]
    pins += [f"{name}=={version(name)}" for name in SHARED_PACKAGES]
    marker = environment / "installed.txt"
    if not marker.exists() or marker.read_text().split() != pins:
        print(f"Installing the peers into {environment.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = [environment / "bin" / "python", "-m", "pip", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", *pins], check=True)
        marker.write_text("\n".join(pins))
    return pins


def peer_variables(workload, folder, **more):
    """The environment for a process that imports `job`."""
    by = workload.policy.segmentation
    job = {
        **workload.inputs,
        "rate": None,
        "profiles": bool(workload.profiles),
        "avro_schema": workload.avro_schema,
        "model_path": workload.model_path,
        "model": workload.policy.model,
        "policy_version": 1,
        "thresholds": workload.thresholds,
        "amount": by.amount_field,
        "segment": by.field,
        "bands": by.bands,
        "band_edges": by.band_edges,
    }
    (file := folder / "job.json").write_text(json.dumps(job | more, default=str))
    # Idle worker threads spin, which would count against a peer's CPU time.
    return os.environ | {"JOB": str(file), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Arena:
    """The broker and the Redis server that all contenders share."""

    def __init__(self, folder, brokers, redis_url):
        self.folder, self.brokers, self.redis_url = folder, brokers, redis_url
        self._admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})

    @contextmanager
    def input_topic(self, partitions, events=()):
        name = f"input-{uuid.uuid4().hex[:8]}"
        self._admin.create_topics([NewTopic(name, partitions)])[name].result()
        options = {
            "linger.ms": 50,
            "delivery.report.only.error": True,
            "enable.idempotence": True,
            "log_level": 3,
        }
        producer = Producer({"bootstrap.servers": self.brokers, **options})
        for count, (key, value) in enumerate(events, 1):
            producer.produce(name, value, key)
            if count % 50_000 == 0:
                producer.flush()
        producer.flush()
        yield name
        self._delete([name])

    @contextmanager
    def run(self, contender, workload, topic, partitions, rate=None):
        """`rate` tells a peer to tune itself for latency. fraudgate always runs on its defaults."""
        by = workload.policy.segmentation
        with (
            SchemaRegistry() as registry,
            Deployment(
                self.folder / f"{contender}-{uuid.uuid4().hex[:8]}",
                self.brokers,
                self.redis_url,
                kafka={"partitions": partitions},
                topics={"transactions": topic},
                fields={"amount": by.amount_field, "segment": by.field},
                profiles=workload.profiles,
                model={"path": workload.model_path} if workload.model_path else {},
            ) as deployment,
        ):
            if workload.avro_schema:
                registry.register("payments", {"schema": json.dumps(workload.avro_schema)})
                deployment.configure(schema_registry={"url": registry.url})
            deployment.init()
            if contender == "fraudgate":
                for name, file in workload.lists.items():
                    deployment.run("lists", "import", name, file)
                deployment.publish(**dict(workload.policy))
                process = deployment.start("screen")
            else:
                process = self._start_peer(contender, deployment, workload, rate)
            run = Run(deployment, process, partitions)
            try:
                yield run
            finally:
                run.close()
        self._delete(
            [
                name
                for key, name in deployment.settings.topics_in_use.items()
                if key != "transactions"
            ]
        )

    def _start_peer(self, contender, deployment, workload, rate):
        variables = peer_variables(
            workload,
            deployment.folder,
            **{key: deployment.topic(key) for key in ("transactions", "decisions", "flags")},
            brokers=self.brokers,
            redis=self.redis_url,
            group=deployment.settings.kafka.group("screen"),
            rate=rate,
            model_path=workload.model_path if contender != "copy" else None,
        )
        script, *arguments = SCRIPTS[contender]
        command = [ENVIRONMENT / "bin" / "python", PEERS / script, *arguments]
        log = deployment.folder / "peer.log"
        deployment.processes.append(Process(command, log, cwd=deployment.folder, env=variables))
        return deployment.processes[-1]

    def _delete(self, topics):
        for deletion in self._admin.delete_topics(topics).values():
            deletion.result()


class Run:
    def __init__(self, deployment, process, partitions):
        self.deployment, self.process = deployment, process
        self._usage = psutil.Process(process.pid)
        self.consumer = Consumer(
            {
                "bootstrap.servers": deployment.brokers,
                "group.id": "observer",
                "enable.auto.commit": False,
            }
        )
        topic = deployment.topic("decisions")
        self.partitions = [TopicPartition(topic, number, 0) for number in range(partitions)]

    def require_alive(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.process.args} ended:\n{self.process.log()[-3000:]}")

    def decided(self):
        """How many decisions the broker holds."""
        self.require_alive()
        latest = [TopicPartition(each.topic, each.partition, -1) for each in self.partitions]
        try:
            return sum(each.offset for each in self.consumer.offsets_for_times(latest, 30))
        except KafkaException:  # a new topic has no leader at first
            return 0

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:4]) for each in self._family())

    def megabytes(self):
        return sum(each.memory_info().rss for each in self._family()) / 1e6

    def _family(self):
        return [self._usage, *self._usage.children(recursive=True)]

    def close(self):
        self.consumer.close()
