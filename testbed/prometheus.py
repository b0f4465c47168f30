"""A real Prometheus server that evaluates config/alerts.yml, sixty times faster than life."""

import re
from pathlib import Path

import httpx
import yaml

from fraudgate_stream.demo.programs import find_program
from fraudgate_stream.demo.redis_server import free_port, wait_for_port
from testbed.deployment import Process, wait_until

RULES = Path(__file__).parents[1] / "config" / "alerts.yml"


class Prometheus:
    """`targets` are HOST:PORT. A minute in the rules lasts a second."""

    def __init__(self, folder, targets):
        folder.mkdir()
        (folder / "alerts.yml").write_text(re.sub(r"\b(\d+)m\b", r"\1s", RULES.read_text()))
        config = {
            "global": {"scrape_interval": "400ms", "evaluation_interval": "400ms"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "fraudgate", "static_configs": [{"targets": targets}]}],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        port = free_port()
        command = [find_program("prometheus", "prometheus"), "--config.file=prometheus.yml"]
        command += [f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=data"]
        self._process = Process(command, folder / "prometheus.log", cwd=folder)
        wait_for_port(port, self._process, self._process.log_path)
        self._client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False
        )

    def firing(self):
        groups = self._client.get("/api/v1/rules").json()["data"]["groups"]
        rules = [rule for group in groups for rule in group["rules"]]
        assert not [rule["lastError"] for rule in rules if rule["health"] == "err"]
        return {rule["name"] for rule in rules if rule["state"] == "firing"}

    def query(self, expression):
        answer = self._client.get("/api/v1/query", params={"query": expression})
        return answer.json()["data"]["result"]

    def __enter__(self):
        wait_until(lambda: self._client.get("/-/ready").is_success)
        return self

    def __exit__(self, *_):
        self._client.close()
        self._process.kill()
        self._process.wait()
