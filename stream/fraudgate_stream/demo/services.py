"""The demo's Kafka-compatible broker, its Redis and fraudgate's own processes."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomli_w
from confluent_kafka import Producer

from fraudgate.errors import FraudgateError
from fraudgate_stream.demo.redis_server import RedisServer, free_port
from fraudgate_stream.settings import ENV_PREFIX, Settings, Topics, load_settings

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
USERS_SECTIONS = {"fields", "segments", "costs", "limits", "profiles"}


class Services:
    def __init__(self, config: Path, cleanup: ExitStack) -> None:
        self.config = config
        self.settings = load_settings(config)
        self._cleanup = cleanup
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, command: str) -> None:
        arguments = [sys.executable, "-m", "fraudgate_stream", command, f"--config={self.config}"]
        with self._log(command).open("wb") as log:
            # In a group of its own it does not get Ctrl-C, so the demo ends it in good order.
            process = subprocess.Popen(arguments, stdout=log, stderr=log, process_group=0)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        self._processes[command] = process

    def require_running(self) -> None:
        for command, process in self._processes.items():
            if process.poll() is not None:
                log_tail = self._log(command).read_text()[-2000:]
                raise FraudgateError(f"`fraudgate {command}` stopped:\n{log_tail}")

    def _log(self, command: str) -> Path:
        return self.config.with_name(f"{command}.log")


@contextmanager
def embedded_services(users: Settings, report_delay_days: float) -> Iterator[Services]:
    """A whole installation in a temporary folder. Of `users`, it takes what describes the data."""
    # These would point the demo's processes at a real installation.
    for name in [name for name in os.environ if name.upper().startswith(ENV_PREFIX)]:
        del os.environ[name]
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fraudgate-demo-")))
        (folder / "model").mkdir()  # in which the screener waits for one
        sections = users.model_dump(mode="json", include=USERS_SECTIONS, exclude_none=True) | {
            "kafka": {"brokers": cleanup.enter_context(_broker())},
            "redis": {"url": cleanup.enter_context(RedisServer(folder)).url},
            "model": {"path": str(folder / "model")},
            "archive": {"path": str(folder / "archive"), "flush_seconds": 1},
            "recalibrate": {"interval_seconds": 2, "report_delay_days": report_delay_days},
            "serve": {"port": free_port(), "buffer_path": str(folder / "buffer")},
            "console": {"port": free_port(), "tokens_path": str(folder / "tokens")},
        }
        config = folder / "fraudgate.toml"
        config.write_text(tomli_w.dumps(sections), encoding="utf-8")
        try:
            yield Services(config, cleanup)
        finally:
            for number in STOP_SIGNALS:  # a second Ctrl-C must not interrupt the clean-up
                signal.signal(number, signal.SIG_IGN)


@contextmanager
def _broker() -> Iterator[str]:
    """librdkafka's built-in cluster. It lives as long as the client that asked for it."""
    quiet = logging.getLogger("librdkafka")
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0, "logger": quiet})
    for _, topic in Topics():
        cluster = host.list_topics(topic, timeout=30)  # asking for a topic creates it
    (broker,) = cluster.brokers.values()
    yield f"{broker.host}:{broker.port}"
