"""The steps that every change of the policy goes through."""

import random
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeAlias

from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate_stream.errors import Conflict, Unavailable
from fraudgate_stream.operations.difference import Difference, difference
from fraudgate_stream.operations.swap import loaded_everywhere
from fraudgate_stream.policy_store.policies import PolicyStore, as_stored, existing
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.registry import DECIDING, ProcessRegistry

ADOPTION_WAIT_SECONDS = 0.3
Edit: TypeAlias = Callable[[Policy | None, datetime], Policy]
MAX_REASON_LENGTH = 1000
RETRY_SECONDS = 20


class Adoption(BaseModel):
    screener: str
    version: int | None
    adoption_ms: float | None


def adoptions(registry: ProcessRegistry, version: int) -> list[Adoption]:
    """Each screener's version, after a short wait for them to adopt this one."""
    deadline = time.monotonic() + ADOPTION_WAIT_SECONDS
    while True:
        try:
            screeners = registry.processes(*DECIDING)
        except Unavailable:
            return []  # the change itself succeeded, and must not look like a failure
        all_have_it = all((s.policy_version or 0) >= version for s in screeners)
        if all_have_it or time.monotonic() > deadline:
            return [
                Adoption(screener=s.name, version=s.policy_version, adoption_ms=s.adoption_ms)
                for s in screeners
            ]
        time.sleep(0.01)


class Change(BaseModel):
    version: int | None = Field(description="The new version; null in a preview")
    based_on: int
    difference: Difference
    notes: list[str]
    screeners: list[Adoption] = []
    before: Policy | None = Field(exclude=True)
    after: Policy = Field(exclude=True)


@dataclass
class Editor:
    """Makes changes in one person's name.

    With `based_on`, a change is refused unless that version is still in force. Without it, the
    change is made to whatever is in force. With `dry_run`, nothing is published.
    """

    settings: Settings
    author: str
    based_on: int | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        self.store = PolicyStore(self.settings)

    def apply(self, edit: Edit, reason: str, based_on: int | None = None) -> Change:
        if not (reason.strip() or self.dry_run):
            raise FraudgateError("give a reason, for whoever reads the history")
        if len(reason) > MAX_REASON_LENGTH:
            raise FraudgateError(f"the reason is longer than {MAX_REASON_LENGTH} characters")
        based_on = based_on if self.based_on is None else self.based_on
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                return self._attempt(edit, reason, based_on)
            except Conflict as conflict:
                if based_on is not None or time.monotonic() > deadline:
                    raise self._explained(conflict) from None
                time.sleep(random.uniform(0, 0.05))

    def amend(self, edit: Callable[[Policy, datetime], Policy], reason: str) -> Change:
        """Like `apply`, for an edit that needs a published policy to start from."""
        return self.apply(lambda live, now: edit(existing(live), now), reason)

    def _attempt(self, edit: Edit, reason: str, based_on: int | None) -> Change:
        live, now = self.store.in_force(), datetime.now(UTC)
        version = live.version if live else 0
        if based_on not in (None, version):
            raise Conflict(based_on or 0, existing(self.store.verified()))
        after = as_stored(edit(live, now).replace(author=self.author, reason=reason.strip()))
        after.require_sound_costs(live)
        change = Change(
            version=None,
            based_on=version,
            difference=difference(live, after, now),
            notes=[],
            before=live,
            after=after,
        )
        if self.dry_run:
            return change
        swaps = live and (live.model, live.model_schema) != (after.model, after.model_schema)
        with loaded_everywhere(self.store, after) if swaps else nullcontext():
            change.after = self.store.commit(after, version)
        change.version = change.after.version
        change.screeners = adoptions(self.store.registry, change.version)
        return change

    def _explained(self, conflict: Conflict) -> Conflict:
        if not 0 < conflict.based_on < conflict.newer.version:
            return conflict
        since = difference(self.store.get(conflict.based_on), conflict.newer, datetime.now(UTC))
        return Conflict(conflict.based_on, conflict.newer, str(since))
