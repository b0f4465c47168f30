"""Keeps the engine in step with the live policy, and with the last good one through an outage."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from fraudgate.errors import FraudgateError
from fraudgate.models.model import NeedsRows
from fraudgate.models.store import find_model, hash_of
from fraudgate.policy.policy import Policy
from fraudgate.profiles.profiles import Profiles
from fraudgate.rules.matcher import warm_up
from fraudgate_stream.policy_store.journal import latest_journalled
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.screen.message_engine import MessageEngine
from fraudgate_stream.screen.models import ModelKey, Models
from fraudgate_stream.screen.shared_lists import SharedLists, lists_needed
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
RETRY_SECONDS = 1
NO_POLICY = "no policy is published; run `fraudgate thresholds publish FILE`"
REDIS_BEHIND = "Redis is behind the journal; run `fraudgate thresholds restore`"


class Follower:
    """`engine` is replaced whole, so whoever reads it once has thresholds and model that match."""

    def __init__(
        self,
        settings: Settings,
        on_change: Callable[[], None],
        require_outputs: Callable[[Policy], None],
    ) -> None:
        """`require_outputs` raises while what a policy would decide cannot be written."""
        self._settings = settings
        self._require_outputs = require_outputs
        self._on_change = on_change
        self._store = PolicyStore(settings)
        self._lock = threading.Lock()
        self._newest: Policy | None = None
        self._staged: Policy | None = None
        self._refused: Policy | None = None
        self._refusal: str | None = None
        self._store_problem: str | None = None
        self._output_problem: str | None = None
        self.models = Models(settings, self._reconcile)
        self._lists = SharedLists(settings, self._reconcile)
        self.engine: MessageEngine | None = None
        self.adoption_ms: float | None = None

    def start(self, profiles: Profiles | None) -> None:
        """Blocks. A configured model that can never work is an error here, not a wait."""
        self._profiles, path = profiles, self._settings.model.path
        only = hash_of(find_model(path)) if path and not path.is_dir() else None
        # Redis may be down, wiped or restored from an old copy; the journal is never behind.
        self._newest = newest = latest_journalled(self._settings)
        if only and newest and newest.model == only:
            self.models.load(newest)
        elif only:
            with suppress(NeedsRows):  # its schema will come with its thresholds
                self.models.load(self._settings.blank_policy().replace(model=only))
        warm_up()  # so that the first rule is live as quickly as any other change
        self._reconcile()
        threading.Thread(target=self._follow, name="policy", daemon=True).start()

    def problems(self) -> list[str]:
        """Why the engine is absent, or may be out of date."""
        newest, engine = self._newest, self.engine
        problems = [self._store_problem] if self._store_problem else []
        if newest is None:
            return problems or [NO_POLICY]
        if engine is None or engine.policy is not newest:
            waiting = self._lists.failure_to_load(lists_needed(newest)) or self._output_problem
            refusal = self._refusal if self._refused is newest else waiting
            if refusal := refusal or self.models.refused.get(ModelKey.of(newest)):
                problems.append(f"cannot adopt policy version {newest.version}: {refusal}")
            elif engine is None:
                problems.append("loading the model" + " and lists" * bool(lists_needed(newest)))
        return problems + self._lists.warnings(lists_needed(engine.policy) if engine else ())

    def swap_state(self) -> tuple[list[str], dict[str, str]]:
        """The hashes of the loaded models, and why the staged one is refused, if it is.

        A model may be staged with a new schema, so how it fared with another does not count.
        """
        loaded = {key.hash for key in list(self.models.loaded) if key.hash}
        if (staged := self._staged) and staged.model:
            key = ModelKey.of(staged)
            if key not in self.models.loaded:
                refusal = self.models.refused.get(key)
                return sorted(loaded - {staged.model}), {staged.model: refusal} if refusal else {}
        return sorted(loaded), {}

    def _follow(self) -> None:
        while True:
            try:
                policy, self._staged = self._store.wait_for_change()
                self._consider(policy)
                behind = self._newest and self._newest.version > (policy.version if policy else 0)
                self._note_problem(REDIS_BEHIND if behind else None)
            except FraudgateError as error:
                self._note_problem(str(error))
                time.sleep(RETRY_SECONDS)
            if self._store_problem or self._newest is None:
                # Others may still reach Redis, or have journalled a change that it then lost.
                with suppress(FraudgateError):
                    self._consider(latest_journalled(self._settings))

    def _note_problem(self, problem: str | None) -> None:
        if problem and not self._store_problem:
            log.warning("keeping the last good policy", extra={"cause": problem})
        elif self._store_problem and not problem:
            log.info("following Redis again")
        self._store_problem = problem

    def _consider(self, policy: Policy | None) -> None:
        if policy and (self._newest is None or policy.version > self._newest.version):
            self._newest = policy
        self._reconcile()

    def _reconcile(self) -> None:
        with self._lock:
            newest, needs_model = self._newest, self._settings.model.path is not None
            if newest is None:
                return
            wanted = [self._staged] if self._staged else []
            self.models.want([*wanted, newest] if needs_model else wanted)
            model = self.models.loaded.get(ModelKey.of(newest))
            names = lists_needed(newest)
            self._lists.want(names | lists_needed(self.engine.policy) if self.engine else names)
            lists = self._lists.loaded(names)
            is_new = newest is not self._refused and not (
                self.engine and self.engine.policy is newest
            )
            is_loaded = (model or not needs_model) and lists is not None
            if is_new and is_loaded and self._has_outputs(newest):
                try:
                    self._adopt(MessageEngine(newest, model, self._settings, self._profiles, lists))
                except FraudgateError as error:
                    self._refusal, self._refused = str(error), newest
                    log.warning("policy refused", extra={"cause": self._refusal})
            elif not self._staged:
                return
        self._on_change()

    def _has_outputs(self, policy: Policy) -> bool:
        """Asked again at each look, since `init` or an ACL can put this right."""
        try:
            self._require_outputs(policy)
        except FraudgateError as error:
            if str(error) != self._output_problem:
                log.warning("policy refused", extra={"cause": str(error)})
            self._output_problem = str(error)
            return False
        self._output_problem = None
        return True

    def _adopt(self, engine: MessageEngine) -> None:
        engine.refunds = self.engine.refunds if self.engine else engine.refunds
        previous, self.engine = self.engine, engine
        if previous and engine.policy.created_at:
            delay = datetime.now(UTC) - engine.policy.created_at
            self.adoption_ms = max(0.0, delay.total_seconds() * 1000)
        log.info(
            "policy adopted", extra={"version": engine.policy.version, "model": engine.policy.model}
        )
