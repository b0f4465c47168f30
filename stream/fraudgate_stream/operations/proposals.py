"""The worker's proposals, which wait for an operator's answer."""

from datetime import datetime

from fraudgate.errors import FraudgateError
from fraudgate.learning.run import accept_proposal
from fraudgate.policy.policy import Policy
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.runs import RecordedRun
from fraudgate_stream.operations.editor import Change, Editor
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.redis_client import redis_errors

SHORT_ID = 8
REJECTION_SECONDS = 90 * 86400
# Leaves out a run's policies, which can hold thousands of thresholds.
WITHOUT_POLICIES = {"move": {"policy"}, "proposal": {"policy"}}


class Proposals:
    def __init__(self, store: PolicyStore, archive: Archive) -> None:
        self._store = store
        self._archive = archive

    def waiting(self) -> RecordedRun | None:
        """The newest run, if its proposal is unanswered and still applies."""
        run = self._archive.latest_proposal()
        if run is None or self._why_closed(run, self._store.require()):
            return None
        return run

    def accept(self, editor: Editor, id: str, reason: str = "") -> Change:
        run = self._find(id)

        def edit(live: Policy, _: datetime) -> Policy:
            self._require_open(run, live)
            assert run.proposal
            return accept_proposal(live, run.proposal.policy)

        accepted = f"Accept proposal {run.id[:SHORT_ID]}"
        return editor.amend(edit, f"{accepted}: {reason}" if reason else accepted)

    def reject(self, id: str, author: str, reason: str = "") -> None:
        """Close a proposal. The worker's next run may well make a similar one."""
        run = self._find(id)
        self._require_open(run, self._store.require())
        verdict = f"{author} rejected it" + (f" ({reason})" if reason else "")
        with redis_errors():
            self._store.client.set(self._rejection_key(run), verdict, ex=REJECTION_SECONDS)

    def _find(self, id: str) -> RecordedRun:
        for run in self._archive.runs(50):
            if run.proposal and id in (run.id, run.id[:SHORT_ID]):
                return run
        raise FraudgateError(f"there is no recent proposal {id!r}; see `fraudgate proposals show`")

    def _rejection_key(self, run: RecordedRun) -> str:
        return self._store.settings.redis.key(f"rejected:{run.id}")

    def _require_open(self, run: RecordedRun, live: Policy) -> None:
        if cause := self._why_closed(run, live):
            raise FraudgateError(f"proposal {run.id[:SHORT_ID]} is closed: {cause}")

    def _why_closed(self, run: RecordedRun, live: Policy) -> str | None:
        with redis_errors():
            verdict = self._store.client.get(self._rejection_key(run))
        if isinstance(verdict, bytes):
            return verdict.decode()
        version = run.published_version or run.policy_version
        then = live if live.version == version else self._store.get(version)
        # Overrides may come and go, since a proposal leaves them alone.
        for part in ("model", "segmentation", "costs", "default", "thresholds"):
            if getattr(then, part) != getattr(live, part):
                return f"the policy has changed since version {version}; wait for the next run"
        return None
