"""People who change thresholds all through the run, by the API and by the command line."""

import json
import random
from itertools import count

import httpx

from faults.payments import CATEGORIES
from faults.repeating import Repeating

# The first categories stay with the worker, so that learned thresholds decide too.
SEGMENTS = [
    *(f"{value}/{band}" for value in CATEGORIES[3:] for band in ("*", "25-50", "100-250")),
    "*/0-10",
    "*/1000+",
]


class Operator(Repeating):
    """`acknowledged` lists the changes that fraudgate said it had made."""

    def __init__(self, name, send, seed, pause_seconds):
        super().__init__(self._change, pause_seconds)
        self._send = send
        self._random = random.Random(f"{name} {seed}")
        self._reasons = (f"{name} change {number}" for number in count(1))
        self.acknowledged = []
        self.refused = 0

    def _change(self):
        change = {
            "segment": self._random.choice(SEGMENTS),
            "threshold": self._random.randint(1, 60) / 100,
            "mode": self._random.choice(["exact", "at_most"]),
            "reason": next(self._reasons),
        }
        if version := self._send(**change):
            self.acknowledged.append({**change, "version": version})
        else:
            self.refused += 1


def through_api(port, token):
    def send(**change):
        try:
            answer = httpx.post(
                f"http://127.0.0.1:{port}/api/changes",
                json={"kind": "set", "new": True, **change},
                headers={"Authorization": f"Bearer {token}"},
                timeout=60,
                trust_env=False,
                verify=False,  # plain HTTP, and loading the certificates takes longer than the call
            )
        except httpx.TransportError:
            return None
        return answer.json()["version"] if answer.is_success else None

    return send


def through_command_line(deployment):
    def send(segment, threshold, mode, reason):
        options = ["--reason", reason, "--new", "--json", f"--{mode.replace('_', '-')}"]
        result = deployment.run("thresholds", "set", segment, threshold, *options, check=False)
        return None if result.returncode else json.loads(result.stdout)["version"]

    return send
