"""Finding a program on PATH, or else fetching conda-forge's build into the user's cache."""

import asyncio
import shutil
from pathlib import Path

from platformdirs import user_cache_path

from fraudgate.errors import FraudgateError

CACHE = user_cache_path("fraudgate")


def find_program(name: str, package: str) -> Path:
    return Path(shutil.which(name) or fetch_package(package) / "bin" / name)


def fetch_package(package: str) -> Path:
    """The folder in which a conda-forge package is installed, with all that it needs."""
    prefix = CACHE / "".join(character for character in package if character.isalnum())
    finished = prefix / ".finished"
    if not finished.exists():
        asyncio.run(_install(package, prefix))
        finished.touch()
    return prefix


async def _install(package: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    try:
        records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise FraudgateError(
            f"cannot fetch {package} from conda-forge ({error}); install it and put it on PATH"
        ) from error
