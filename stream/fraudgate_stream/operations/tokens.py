"""Named access tokens. They are kept in files, so people can sign in while Redis is down."""

import hashlib
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeAlias

from pydantic import AwareDatetime, ValidationError

from fraudgate.errors import FraudgateError
from fraudgate.types import Document
from fraudgate_stream.settings import ConsoleSettings, Settings

Role: TypeAlias = Literal["viewer", "reviewer", "operator", "decider"]
WORKER_NAME = "recalibrate"
_NAME = re.compile(r"\w[\w.@+-]{0,59}")


class Holder(Document):
    name: str
    role: Role
    created_by: str
    created_at: AwareDatetime


class _Stored(Document):
    format: Literal[1] = 1
    holder: Holder
    sha256: str  # a secret has 256 random bits, so a slow hash would add nothing


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._folder = settings.console.tokens_path

    def create(self, name: str, role: Role, created_by: str = "") -> str:
        """Make a token and return its secret, which is not kept."""
        if name.lower() == WORKER_NAME:
            raise FraudgateError(f"{name!r} stands for the worker in the history; choose another")
        secret = f"fg_{secrets.token_urlsafe(32)}"
        holder = Holder(name=name, role=role, created_by=created_by, created_at=datetime.now(UTC))
        file = self._file(name)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with file.open("x", encoding="utf-8") as output:
                output.write(_Stored(holder=holder, sha256=digest(secret)).model_dump_json())
        except FileExistsError:
            raise FraudgateError(f"there is already a token {name!r}; revoke it first") from None
        return secret

    def revoke(self, name: str) -> None:
        try:
            self._file(name).unlink()
        except FileNotFoundError:
            raise FraudgateError(f"there is no token {name!r} in {self._folder}") from None

    def holders(self) -> list[Holder]:
        return [token.holder for token in self._stored()]

    def roles(self) -> dict[str, Role]:
        """By the `digest` of each secret."""
        return {token.sha256: token.holder.role for token in self._stored()}

    def holder_of(self, secret: str) -> Holder | None:
        hashed = digest(secret)
        matches = (t.holder for t in self._stored() if secrets.compare_digest(t.sha256, hashed))
        return next(matches, None)

    def _file(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise FraudgateError("a token's name is up to 60 letters, digits and . @ + - _")
        return self._folder / f"{name}.json"

    def _stored(self) -> list[_Stored]:
        tokens = []
        for file in sorted(self._folder.glob("*.json")):
            try:
                tokens.append(_Stored.model_validate_json(file.read_bytes()))
            except (FileNotFoundError, ValidationError):
                continue  # just revoked, half written or damaged: it lets nobody in
        return tokens


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def console_url(console: ConsoleSettings) -> str:
    host = "localhost" if console.host in ("0.0.0.0", "::") else console.host
    return f"http://[{host}]:{console.port}" if ":" in host else f"http://{host}:{console.port}"


def sign_in_link(console: ConsoleSettings, secret: str) -> str:
    """Browsers do not send the fragment, so the secret reaches no log."""
    return f"{console_url(console)}/#token={secret}"
