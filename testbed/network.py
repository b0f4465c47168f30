"""Hosts that can be cut off, as Linux network namespaces. The machine's network is not touched."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from testbed.deployment import wait_until

SUBNET = "192.0.2"  # reserved for examples
CLIENTS = 254  # this process and its children


def enter_private_network():
    """Start this program again with only a loopback interface, unless that is so already."""
    if not _is_private():
        os.environ["TESTBED_LEFT_NETWORK"] = _namespace("self")
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", *as_root, "--net", sys.executable, *sys.orig_argv[1:]])
    _ip("link set lo up")


def _is_private():
    return os.environ.get("TESTBED_LEFT_NETWORK") not in (None, _namespace("self"))


def _namespace(pid):
    return str(Path(f"/proc/{pid}/ns/net").readlink())


def _ip(command, launcher=()):
    subprocess.run([*launcher, "ip", *command.split()], check=True)


class Network:
    """A bridge with a host for each node. Call `enter_private_network` first."""

    def __init__(self):
        assert _is_private(), "this would change the machine's own network"
        self._holders = {}
        _ip("link add switch type bridge")
        _ip(f"address add {SUBNET}.{CLIENTS}/24 dev switch")
        _ip("link set switch up")

    def add(self, node):
        """Make a host, and return the options that put a `KafkaBroker` on it."""
        # The namespace lasts as long as `cat`, which ends when this process does.
        holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        self._holders[node] = holder
        wait_until(lambda: _namespace(holder.pid) != _namespace("self"))
        _ip(f"link add port{node} type veth peer name eth0 netns {holder.pid}")
        _ip(f"link set port{node} master switch up")
        for command in (
            f"address add {SUBNET}.{node}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        ):
            _ip(command, self._launcher(node))
        return {"host": f"{SUBNET}.{node}", "launcher": self._launcher(node)}

    @contextmanager
    def cut_off(self, node, from_clients):
        """Drop all that a node sends to the other nodes, and perhaps to the clients too."""
        others = (self._holders.keys() - {node}) | ({CLIENTS} if from_clients else set())
        # Frames go to an address that nobody has, so neither side gets an error.
        entries = [f"{SUBNET}.{other} lladdr 02:00:00:00:00:00 dev eth0" for other in others]
        for entry in entries:
            _ip(f"neighbour replace {entry} nud permanent", self._launcher(node))
        try:
            yield
        finally:
            for entry in entries:
                _ip(f"neighbour delete {entry}", self._launcher(node))

    def _launcher(self, node):
        return ["nsenter", f"--net=/proc/{self._holders[node].pid}/ns/net"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for holder in self._holders.values():
            holder.communicate()
