"""A real Redis server on loopback."""

import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fraudgate.errors import FraudgateError
from fraudgate_stream.demo.programs import find_program


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for_port(
    port: int,
    process: subprocess.Popen[bytes],
    log: Path,
    host: str = "127.0.0.1",
    seconds: float = 120,
) -> None:
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((host, port)) == 0:
                return
        time.sleep(0.02)
    process.kill()
    raise FraudgateError(f"{log.stem} did not start:\n{log.read_text()[-2000:]}")


class RedisServer:
    """Keeps nothing on disk unless `options` say so, and keeps its port across restarts."""

    def __init__(
        self, folder: Path, options: Sequence[str] = (), config: Path | None = None
    ) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._folder = folder
        self._options = options
        self._config = [str(config)] if config else []

    def start(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        log = self._folder / "redis.log"
        command = [str(find_program("redis-server", "redis-server")), *self._config]
        command += ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self._options]
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, cwd=self._folder, stdout=output, stderr=output, process_group=0
            )
        wait_for_port(self.port, self.process, log)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
