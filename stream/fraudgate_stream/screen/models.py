"""The models that a screener holds, loaded and checked in the background."""

import logging
import threading
import time
from collections.abc import Callable, Collection

from fraudgate.errors import FraudgateError
from fraudgate.models.model import Model
from fraudgate.models.store import find_model
from fraudgate_stream.settings import ModelSettings

log = logging.getLogger(__name__)
RETRY_SECONDS = 10


class Models:
    """Models are asked for by hash. None asks for the only one at the configured path."""

    def __init__(self, settings: ModelSettings, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._on_change = on_change
        self._loading: set[str | None] = set()
        self._retry_at: dict[str | None, float] = {}
        self.loaded: dict[str | None, Model] = {}
        self.refused: dict[str | None, str] = {}

    def want(self, hashes: Collection[str | None]) -> None:
        """Start loading any of these that are missing, and forget all others."""
        for known in (self.loaded, self.refused, self._retry_at):
            for unwanted in set(known) - set(hashes):
                del known[unwanted]
        for wanted in set(hashes) - self._loading - set(self.loaded):
            if time.monotonic() >= self._retry_at.get(wanted, 0):
                self._loading.add(wanted)
                threading.Thread(target=self._load_or_refuse, args=[wanted], daemon=True).start()

    def load(self, wanted: str | None) -> Model:
        # scikit-learn takes a second to import, which a screener of ready scores never pays.
        from fraudgate.models.load import load_model

        if self._settings.path is None:
            raise FraudgateError("this screener has no [model] path")
        model = load_model(find_model(self._settings.path, wanted), self._settings.optional_inputs)
        if wanted not in (None, model.hash):
            raise FraudgateError(f"the file of model {wanted} changed while it was read")
        log.info("model loaded", extra={"model": model.hash, "slow": model.why_not_compiled})
        self.loaded[wanted] = model
        return model

    def _load_or_refuse(self, wanted: str | None) -> None:
        try:
            self.load(wanted)
            self.refused.pop(wanted, None)
        except Exception as error:  # a model file is someone's code, and may raise anything
            self.refused[wanted] = str(error)
            self._retry_at[wanted] = time.monotonic() + RETRY_SECONDS
            log.warning("model refused", extra={"model": wanted, "cause": str(error)})
        self._loading.discard(wanted)
        self._on_change()
