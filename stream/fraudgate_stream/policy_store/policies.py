"""The versioned policy: written to the journal first, then put in force through Redis."""

from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate_stream.errors import (
    Conflict,
    CorruptPolicy,
    Denied,
    NeedsRestore,
    NoPolicy,
    Unavailable,
)
from fraudgate_stream.kafka.topics import require_topics
from fraudgate_stream.policy_store.journal import Entry, Journal, with_journal
from fraudgate_stream.policy_store.live import LiveState
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.registry import ProcessRegistry


def as_stored(policy: Policy) -> Policy:
    """The policy after a round trip through JSON, so that an unreadable one is never stored."""
    try:
        return Policy.model_validate_json(policy.model_dump_json())
    except (PydanticSerializationError, ValidationError):
        raise FraudgateError("the policy holds text that is not valid Unicode") from None


def existing(policy: Policy | None) -> Policy:
    if policy is None:
        raise NoPolicy
    return policy


async def _check_before_writing(journal: Journal) -> None:
    with suppress(Denied):  # `status` reports that, and it should not hold up an urgent change
        await journal.check()


class PolicyStore(LiveState):
    """Every method blocks, so async code calls them in a thread."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.redis)
        self.settings = settings
        self.registry = ProcessRegistry(self.client, settings.redis)

    def commit(self, policy: Policy, based_on: int) -> Policy:
        """Publish the version after `based_on` (0 for the first), or raise `Conflict`."""
        in_doubt = False

        async def write(journal: Journal) -> Policy:
            nonlocal in_doubt
            await _check_before_writing(journal)
            head = await journal.head()
            live = self._reconcile(head)
            if live and live.version != based_on:
                raise Conflict(based_on, live)
            if based_on != (head.version if head else 0):
                raise NeedsRestore(f"the journal lacks version {based_on}")
            if policy.uses_review and not (live and live.uses_review):
                # Screeners would refuse it, and so every later version too.
                await require_topics(self.settings.kafka, [self.settings.topics.reviews])
            mine = as_stored(policy.replace(version=based_on + 1, created_at=datetime.now(UTC)))
            in_doubt = True
            winner = await journal.append(mine, head)
            in_doubt = False
            return self._put_in_force(mine, winner.policy())

        try:
            return with_journal(self.settings, write)
        except Unavailable as error:
            if not in_doubt or isinstance(error, Denied):
                raise
            raise Unavailable(
                f"{error}; `fraudgate thresholds history` will show if the change was recorded"
            ) from error

    def _put_in_force(self, mine: Policy, winner: Policy) -> Policy:
        if winner != mine:
            with suppress(Unavailable):
                self._install(winner)
            raise Conflict(mine.version - 1, winner)
        try:
            self._install(mine)
        except Unavailable as error:
            raise Unavailable(
                f"version {mine.version} is recorded but may not be in force: {error}; "
                "run `fraudgate thresholds restore` once Redis is back"
            ) from error
        return mine

    def _reconcile(self, head: Entry | None) -> Policy | None:
        """The policy in force, once Redis is known not to be behind the journal."""
        live = self.current()
        if head is None or (live and live.version > head.version):
            return live
        if live is None or live.version < head.version - 1:
            held = f"version {live.version}" if live else "no policy"
            raise NeedsRestore(f"Redis holds {held}, but the journal is at version {head.version}")
        journalled = head.policy()
        if live.version < head.version:
            # Its writer has journalled it but not yet updated Redis, or died. Finish the job.
            self._install(journalled)
        elif live != journalled:
            raise CorruptPolicy(f"version {live.version} in Redis differs from the journal")
        return journalled

    def in_force(self) -> Policy | None:
        """Like `current`, but an empty Redis is checked against the journal: it may be wiped."""
        return self.current() or self.verified()

    def require(self, version: int | None = None) -> Policy:
        """That version, or else the one in force."""
        return existing(self.in_force()) if version is None else self.get(version)

    def verified(self) -> Policy | None:
        """Like `current`, but raises `NeedsRestore` unless the journal agrees."""
        earlier = self.current()
        head = with_journal(self.settings, Journal.head)
        if earlier and earlier.version > (head.version if head else 0):
            raise NeedsRestore(f"the journal lacks version {earlier.version}")
        return self._reconcile(head)

    def restore(self) -> Policy:
        """Bring Redis up to the journal, or the journal up to Redis if Kafka lost its data."""
        live = None
        with suppress(CorruptPolicy):
            live = self.current()

        async def newest(journal: Journal) -> Entry | None:
            head = await journal.head()
            if live and live.version > (head.version if head else 0):
                await _check_before_writing(journal)
                return await journal.append(live, head)
            return head

        head = with_journal(self.settings, newest)
        if head is None:
            raise FraudgateError(
                "the journal holds no policy to restore; run `fraudgate thresholds publish FILE`"
            )
        self._install(policy := head.policy())
        return policy

    def get(self, version: int) -> Policy:
        """Any version, from the journal."""
        entry = with_journal(self.settings, lambda journal: journal.find(version))
        if entry is None:
            raise FraudgateError(
                f"there is no version {version}; `fraudgate thresholds history` lists them"
            )
        return entry.policy()

    def history(self, limit: int = 20, before: int | None = None) -> list[Policy]:
        """The last versions, or the last below `before`, newest first."""

        async def read(journal: Journal) -> list[Entry]:
            if before and (entry := await journal.find(before)):
                return await journal.newest(limit, entry.offset)
            return [e for e in await journal.newest(limit) if before is None or e.version < before]

        return [entry.policy() for entry in with_journal(self.settings, read)]
