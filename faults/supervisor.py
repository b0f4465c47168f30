"""Keeps the processes running, as systemd or a container engine would."""

import signal
import threading

from faults.repeating import Repeating
from testbed.deployment import FRAUDGATE

USUAL = {"screen": 2, "collect": 2, "recalibrate": 1, "console": 1}


class Supervisor(Repeating):
    """`crashes` lists the processes that ended without having been told to."""

    def __init__(self, deployment, roles=USUAL, program=FRAUDGATE):
        super().__init__(self._restart, pause_seconds=0.5)
        self._deployment = deployment
        self._program = program
        self._lock = threading.Lock()
        self._processes = {role: [] for role in roles}
        self._signalled = set()
        self.wanted = dict(roles)
        self.crashes = []

    def running(self, role=None):
        with self._lock:
            roles = [role] if role else self._processes
            return [p for role in roles for p in self._processes[role] if p.poll() is None]

    def is_complete(self):
        return all(len(self.running(role)) == count for role, count in self.wanted.items())

    def signal(self, process, number):
        if number in (signal.SIGKILL, signal.SIGTERM):
            self._signalled.add(process)
        process.send_signal(number)

    def _restart(self):
        with self._lock:
            for role, processes in self._processes.items():
                for process in [p for p in processes if p.poll() is not None]:
                    processes.remove(process)
                    if process not in self._signalled:
                        self.crashes.append(process)
                for _ in range(self.wanted[role] - len(processes)):
                    processes.append(self._deployment.start(role, program=self._program))
