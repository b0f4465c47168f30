"""Finding a program on PATH, or else fetching conda-forge's build into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from fraudgate.errors import FraudgateError

CACHE = user_cache_path("fraudgate")


def find_program(name: str, package: str) -> Path:
    return Path(shutil.which(name) or fetch_package(package) / "bin" / name)


@contextmanager
def cache_lock(name: str) -> Iterator[None]:
    """Of several processes that need one thing, the first fetches it while the others wait."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def fetch_package(package: str) -> Path:
    """The folder in which a conda-forge package is installed, with all that it needs."""
    prefix = CACHE / "".join(character for character in package if character.isalnum())
    finished = prefix / ".finished"
    with cache_lock("conda"):
        if not finished.exists():
            # rattler's threads can crash an interpreter as it exits, so it gets one of its own.
            command = [sys.executable, "-m", __name__, package, str(prefix)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                cause = result.stderr.strip().rpartition("\n")[2]
                raise FraudgateError(
                    f"cannot fetch {package} from conda-forge ({cause}); "
                    "install it and put it on PATH"
                )
            finished.touch()
    return prefix


async def _install(package: str, prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)
