"""The archive's storage: a folder, or a prefix of an S3 bucket."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeAlias

import obstore
from deltalake.exceptions import DeltaError
from obstore.store import S3Store
from polars.exceptions import ComputeError

from fraudgate_stream.errors import Unavailable
from fraudgate_stream.settings import ArchiveSettings

# The clients would retry for minutes. Callers retry too, and show the cause meanwhile.
S3_RETRIES = 2
S3_RETRY_SECONDS = 10


class Folder:
    def __init__(self, settings: ArchiveSettings) -> None:
        self._root = Path(settings.path).expanduser().absolute()
        self.delta_options: dict[str, str] | None = None
        self.polars_options: dict[str, Any] | None = None

    def uri(self, name: str = "") -> str:
        return str(self._root / name)

    def check_access(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            os.scandir(self._root / folder).close()

    def get(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, name: str, content: bytes) -> None:
        """Create or replace a file, all at once and durably."""
        target = self._root / name
        draft = target.with_name(f"{uuid.uuid4().hex}.draft")
        try:
            draft.write_bytes(content)
            _fsync(draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        _fsync(target.parent)

    def make_durable(self, name: str) -> None:
        """Flush a file that another library wrote, so that it survives a power cut."""
        _fsync(self._root / name)
        _fsync((self._root / name).parent)


class Bucket:
    def __init__(self, settings: ArchiveSettings) -> None:
        self._root = settings.path.rstrip("/")
        secret = settings.s3_secret_access_key
        given = {
            "aws_endpoint": settings.s3_endpoint,
            "aws_region": settings.s3_region,
            "aws_access_key_id": settings.s3_access_key_id,
            "aws_secret_access_key": secret.get_secret_value() if secret else None,
        }
        access: dict[str, Any] = {key: value for key, value in given.items() if value}
        is_plain = (settings.s3_endpoint or "").startswith("http://")
        self._store = S3Store.from_url(
            self._root,
            client_options={"allow_http": True} if is_plain else None,
            retry_config={
                "max_retries": S3_RETRIES,
                "retry_timeout": timedelta(seconds=S3_RETRY_SECONDS),
            },
            **access,
        )
        if is_plain:
            access["aws_allow_http"] = "true"
        self.polars_options = access | {"max_retries": S3_RETRIES}
        self.delta_options = access | {
            "max_retries": str(S3_RETRIES),
            "retry_timeout": f"{S3_RETRY_SECONDS}s",
        }

    def uri(self, name: str = "") -> str:
        return f"{self._root}/{name}"

    def check_access(self, folder: str) -> None:
        self._store.list_with_delimiter(folder)

    def get(self, name: str) -> bytes | None:
        try:
            return self._store.get(name).bytes().to_bytes()
        except FileNotFoundError:
            return None

    def put(self, name: str, content: bytes) -> None:
        self._store.put(name, content, use_multipart=False)

    def make_durable(self, name: str) -> None:
        """S3 acknowledges only what is already durable."""


Storage: TypeAlias = Folder | Bucket


def open_storage(settings: ArchiveSettings) -> Storage:
    with archive_errors(settings.path):
        return Bucket(settings) if settings.is_on_s3 else Folder(settings)


@contextmanager
def archive_errors(location: str) -> Iterator[None]:
    """Raise any failure of the storage as `Unavailable`."""
    try:
        yield
    except (OSError, DeltaError, ComputeError, obstore.exceptions.BaseError) as error:
        # deltalake colours its messages and spreads them over lines; obstore appends a dump.
        text = re.sub(r"\x1b\[\d*m|↳", "", str(error)).partition("Debug source")[0]
        cause = " ".join(text.split())[:500]
        raise Unavailable(f"cannot use the archive at {location}: {cause}") from error


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
