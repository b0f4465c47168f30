"""Runs the services of docker-compose.yml as plain processes, where no container engine is.

Commands, environment, start order and health checks are the file's own. Only places change:
host names become loopback, ports become free ones, and volumes become folders.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from fraudgate_stream.demo.programs import find_program
from fraudgate_stream.demo.redis_server import free_port
from testbed.deployment import Process, wait_until
from testbed.kafka import QUICK_START, kafka_command

ROOT = Path(__file__).parents[1]
SHARED_PORTS = ["6379", "8400", "8500", "9092", "19092", "19093"]
OWN_PORT = "9400"  # each container has its own


def compose_config(**variables):
    """What `docker-compose config` makes of the file, with every profile."""
    command = [find_program("docker-compose", "docker-compose"), "--env-file", os.devnull]
    command += ["--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


class Stack:
    def __init__(self, folder, **variables):
        result = compose_config(**variables)
        assert result.returncode == 0, result.stderr
        self.services = json.loads(result.stdout)["services"]
        self.ports = {port: str(free_port()) for port in SHARED_PORTS}
        self.processes = {name: [] for name in self.services}
        self._folder = folder
        self._places = {}  # for each process, its service as it runs here
        redis = find_program("redis-server", "redis-server").parent
        self._path = os.pathsep.join(map(str, [Path(sys.executable).parent, redis, os.defpath]))

    def up(self, name, scale=1):
        for needed, how in self.services[name].get("depends_on", {}).items():
            self.up(needed)
            if how["condition"] == "service_healthy":
                self.await_health(needed)
            else:
                assert self.processes[needed][0].wait(120) == 0, self.processes[needed][0].log()
        while len(self.processes[name]) < scale:
            self._start(name)

    def await_health(self, name):
        for process in self.processes[name]:
            _, *test = self._places[process]["healthcheck"]["test"]

            def is_healthy(process=process, test=test):
                assert process.poll() is None, process.log()
                return self.execute(process, *test).returncode == 0

            wait_until(is_healthy, timeout=120, interval=0.5)

    def execute(self, process, *command):
        """As `docker compose exec`."""
        options = self._surroundings(self._places[process])
        return subprocess.run(command, capture_output=True, text=True, **options)

    def stop(self, name, how=signal.SIGTERM):
        processes, self.processes[name] = self.processes[name], []
        return [process.stop(how) for process in processes]

    def _start(self, name):
        root = self._folder / f"{name}-{len(self._places)}"
        service = self._localised(self.services[name], root)
        options = self._surroundings(service)
        if name == "kafka":
            command = _as_the_kafka_image(root, options)
        elif name == "redis":
            command = [*service["command"], "--bind", "127.0.0.1", "--port", self.ports["6379"]]
        else:
            command = ["fraudgate", *service["command"]]
        process = Process(command, root / "output.log", **options)
        self._places[process] = service
        self.processes[name].append(process)

    def _localised(self, service, root):
        (root / "app").mkdir(parents=True)
        text = json.dumps({k: service.get(k) for k in ("command", "environment", "healthcheck")})
        ports = {**self.ports, OWN_PORT: str(free_port())}
        text = re.sub(r"\b(kafka|redis)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"\b\d{4,5}\b", lambda number: ports.get(number[0], number[0]), text)
        for volume in service["volumes"]:
            source = self._folder / "volumes" / volume["source"]
            target = root / volume["target"].lstrip("/")
            if volume["type"] == "volume":
                source.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)
            text = text.replace(f'"{volume["target"]}"', json.dumps(str(target)))
        return {**json.loads(text), "cwd": root / "app"}

    def _surroundings(self, service):
        return {"cwd": service["cwd"], "env": {"PATH": self._path, **service["environment"]}}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._places:
            process.stop(signal.SIGKILL)


def _as_the_kafka_image(root, options):
    """The image turns its environment into properties with this class of Kafka's own."""
    java, final = [*kafka_command(), QUICK_START], root / "config"
    final.mkdir()
    setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", root, "-M", root, "-F", final]
    result = subprocess.run([*java, *setup], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return [*java, "-Xmx1g", "kafka.Kafka", final / "server.properties"]
