"""Keeps the gate in step with the live policy, and with the last good one through an outage."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from fraudgate.errors import FraudgateError
from fraudgate.models.store import find_model, hash_of
from fraudgate.policy.policy import Policy
from fraudgate_stream.policy_store.journal import latest_journalled
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.screen.gate import Gate
from fraudgate_stream.screen.models import Models
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
RETRY_SECONDS = 1
NO_POLICY = "no policy is published; run `fraudgate thresholds publish FILE`"


class Follower:
    """`gate` is replaced whole, so whoever reads it once has thresholds and model that match."""

    def __init__(self, settings: Settings, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._on_change = on_change
        self._store = PolicyStore(settings)
        self._lock = threading.Lock()
        self._newest: Policy | None = None
        self._staged: str | None = None
        self._store_trouble: str | None = None
        self.models = Models(settings.model, self._reconcile)
        self.gate: Gate | None = None
        self.adoption_ms: float | None = None

    def start(self) -> None:
        """Blocks. A configured model that can never work is an error here, not a wait."""
        if path := self._settings.model.path:
            if path.is_file():
                self.models.load(hash_of(path))
            elif not path.is_dir():
                find_model(path)
        # Redis may be down, wiped or restored from an old copy; the journal is never behind.
        self._newest = latest_journalled(self._settings)
        self._reconcile()
        threading.Thread(target=self._follow, name="policy", daemon=True).start()

    def troubles(self) -> list[str]:
        """Why the gate is absent, or may be out of date."""
        newest, gate = self._newest, self.gate
        troubles = [self._store_trouble] if self._store_trouble else []
        if newest is None:
            return troubles or [NO_POLICY]
        if (gate is None or gate.policy is not newest) and self._settings.model.path:
            if refusal := self.models.refused.get(newest.model):
                troubles.append(f"cannot adopt policy version {newest.version}: {refusal}")
            elif gate is None:
                troubles.append("loading the model")
        return troubles

    def _follow(self) -> None:
        while True:
            try:
                policy, self._staged = self._store.wait_for_change()
                self._consider(policy)
                self._note_trouble(self._how_behind(policy))
            except FraudgateError as error:
                self._note_trouble(str(error))
                time.sleep(RETRY_SECONDS)
            if self._store_trouble or self._newest is None:
                # Others may still reach Redis, or have journalled a change that it then lost.
                with suppress(FraudgateError):
                    self._consider(latest_journalled(self._settings))

    def _how_behind(self, in_redis: Policy | None) -> str | None:
        if self._newest and self._newest.version > (in_redis.version if in_redis else 0):
            return "Redis is behind the journal; run `fraudgate thresholds restore`"
        return None

    def _note_trouble(self, trouble: str | None) -> None:
        if trouble and not self._store_trouble:
            log.warning("keeping the last good policy", extra={"cause": trouble})
        elif self._store_trouble and not trouble:
            log.info("following Redis again")
        self._store_trouble = trouble

    def _consider(self, policy: Policy | None) -> None:
        if policy and (self._newest is None or policy.version > self._newest.version):
            self._newest = policy
        self._reconcile()

    def _reconcile(self) -> None:
        with self._lock:
            newest, needs_model = self._newest, self._settings.model.path is not None
            if newest is None:
                return
            wanted: list[str | None] = [self._staged] if self._staged else []
            self.models.want([*wanted, newest.model] if needs_model else wanted)
            model = self.models.loaded.get(newest.model)
            if (model or not needs_model) and (self.gate is None or self.gate.policy is not newest):
                self._adopt(Gate(newest, model, self._settings))
            elif not self._staged:
                return
        self._on_change()

    def _adopt(self, gate: Gate) -> None:
        previous, self.gate = self.gate, gate
        if previous and gate.policy.created_at:
            delay = datetime.now(UTC) - gate.policy.created_at
            self.adoption_ms = max(0.0, delay.total_seconds() * 1000)
        log.info("policy adopted", extra={"version": gate.policy.version, "model": gate.model_name})
