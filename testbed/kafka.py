"""An Apache Kafka broker, fetched through Maven and cached."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from fraudgate.errors import FraudgateError
from fraudgate_stream.demo.programs import CACHE, cache_lock, fetch_package, find_program
from fraudgate_stream.demo.redis_server import free_port, wait_for_port

KAFKA_VERSION = "4.4.0"
MAVEN_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.7.0"
OLDEST_JAVA = 17
START_SECONDS = 600  # a broker that recovers its logs on a busy machine takes minutes
CLUSTER_ID = "ZnJhdWRnYXRlLXRlc3RiZQ"
# Skipping the optimising compiler halves start-up, but benchmarks want it.
QUICK_START = "-XX:TieredStopAtLevel=1"
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>fraudgate</groupId><artifactId>testbed</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
    <version>{KAFKA_VERSION}</version>
  </dependency></dependencies>
</project>"""


class KafkaUnavailable(Exception):
    pass


@cache
def java():
    if found := shutil.which("java"):
        banner = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(\d+)', banner)
        if version and int(version[1]) >= OLDEST_JAVA:
            return Path(found).resolve()
    return (fetch_package("openjdk=21") / "bin" / "java").resolve()


@cache
def kafka_command():
    """The start of a command line that runs one of Kafka's classes."""
    jars = CACHE / f"kafka-{KAFKA_VERSION}"
    try:
        fetch_with_maven(jars, "copy-dependencies")
        return [str(java()), "-cp", f"{jars}/*"]
    except FraudgateError as error:
        raise KafkaUnavailable(f"cannot fetch Apache Kafka {KAFKA_VERSION}: {error}") from error


def fetch_with_maven(target, goal, *options):
    with cache_lock("maven"), tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if target.exists():
            return
        (Path(folder) / "pom.xml").write_text(POM)
        maven = subprocess.run(
            [find_program("mvn", "maven"), "-q", "-B", f"{MAVEN_PLUGIN}:{goal}", *options],
            cwd=folder,
            env={"JAVA_HOME": str(java().parents[1]), **os.environ},
            capture_output=True,
            text=True,
        )
        if maven.returncode:
            raise FraudgateError(f"Maven failed: {(maven.stdout + maven.stderr)[:300]}")
        (Path(folder) / "target" / "dependency").rename(target)


class KafkaBroker:
    """Keeps its port and its data across restarts.

    `listeners` maps further listener names to security protocols; `ports` holds their ports.
    A property of None keeps Kafka's own default. `launcher` goes before the command line.
    """

    def __init__(
        self,
        folder,
        properties=None,
        listeners=None,
        format_options=(),
        quick_start=True,
        host="127.0.0.1",
        launcher=(),
    ):
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.ports = {name: free_port() for name in protocols}
        self.host = host
        self.address = f"{host}:{self.ports['PLAINTEXT']}"
        self.process = None
        self._launcher = launcher
        self._folder = Path(folder)
        self.data = self._folder / "data"
        self._format_options = format_options
        self._jvm_options = ["-Xmx1g", *([QUICK_START] if quick_start else [])]
        self.properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{host}:{self.ports['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(f"{n}://{host}:{port}" for n, port in self.ports.items()),
            "listener.security.protocol.map": ",".join(f"{n}:{p}" for n, p in protocols.items()),
            "log.dirs": self.data,
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            **(properties or {}),
        }

    def start(self):
        config, log = self._folder / "server.properties", self._folder / "kafka.log"
        command = [*kafka_command(), *self._jvm_options]
        if not config.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            lines = (f"{k}={v}\n" for k, v in self.properties.items() if v is not None)
            config.write_text("".join(lines))
            formatting = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", config]
            subprocess.run(
                [*command, *formatting, *self._format_options], check=True, capture_output=True
            )
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [*self._launcher, *command, "kafka.Kafka", config], stdout=output, stderr=output
            )
        wait_for_port(self.ports["PLAINTEXT"], self.process, log, self.host, START_SECONDS)

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
