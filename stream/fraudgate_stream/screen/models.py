"""The models that a screener holds, loaded and checked in the background."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from fraudgate.errors import FraudgateError
from fraudgate.models.model import Model
from fraudgate.models.store import find_model
from fraudgate.policy.model_schema import ModelSchema
from fraudgate.policy.policy import Policy
from fraudgate_stream.screen.message_engine import MessageEngine
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
RETRY_SECONDS = 10


class ModelKey(NamedTuple):
    hash: str | None
    schema: ModelSchema | None

    @classmethod
    def of(cls, policy: Policy) -> "ModelKey":
        return cls(policy.model, policy.model_schema)


class Models:
    def __init__(self, settings: Settings, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._on_change = on_change
        self._loading: set[ModelKey] = set()
        self._retry_at: dict[ModelKey, float] = {}
        self.loaded: dict[ModelKey, Model] = {}
        self.refused: dict[ModelKey, str] = {}

    def want(self, policies: Collection[Policy]) -> None:
        """Start loading any of their models that are missing, and forget all others."""
        wanted = {ModelKey.of(policy): policy for policy in policies}
        for known in (self.loaded, self.refused, self._retry_at):
            for unwanted in set(known) - set(wanted):
                del known[unwanted]
        for key in set(wanted) - self._loading - set(self.loaded):
            if time.monotonic() >= self._retry_at.get(key, 0):
                self._loading.add(key)
                threading.Thread(
                    target=self._load_or_refuse, args=[wanted[key]], daemon=True
                ).start()

    def load(self, policy: Policy) -> None:
        """Load a policy's model and build all that a screener needs, so that faults show now."""
        # scikit-learn takes a second to import, which a screener of ready scores never pays.
        from fraudgate.models.load import load_model

        path, optional_inputs = self._settings.model.path, self._settings.model.optional_inputs
        if path is None:
            raise FraudgateError("this screener has no [model] path")
        model = load_model(find_model(path, policy.model), optional_inputs, policy.model_schema)
        MessageEngine(policy, model, self._settings)
        log.info("model loaded", extra={"model": model.hash, "slow": model.why_not_compiled})
        self.loaded[ModelKey.of(policy)] = model

    def _load_or_refuse(self, policy: Policy) -> None:
        key = ModelKey.of(policy)
        try:
            self.load(policy)
            self.refused.pop(key, None)
        except Exception as error:  # a model file is someone's code, and may raise anything
            self.refused[key] = str(error)
            self._retry_at[key] = time.monotonic() + RETRY_SECONDS
            log.warning("model refused", extra={"model": key.hash, "cause": str(error)})
        self._loading.discard(key)
        self._on_change()
