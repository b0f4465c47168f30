"""Getting a model into every process that decides, before the policy that names it takes effect."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fraudgate.errors import FraudgateError
from fraudgate.models.store import SUFFIXES, find_model, hash_of, store_model
from fraudgate.policy.policy import Policy
from fraudgate_stream.kafka.members import count_members
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.registry import (
    ABSENT_AFTER_SECONDS,
    DECIDING,
    HEARTBEAT_SECONDS,
    Process,
)

LOAD_SECONDS = 120
POLL_SECONDS = 0.05


class ModelRefused(FraudgateError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; the model and thresholds in force stay as they are")


@contextmanager
def stored_model(settings: Settings, file: Path) -> Iterator[None]:
    """Put a model where the screeners look. One that they refuse is taken away again."""
    configured, model = settings.model.path, hash_of(file)
    if configured is None:
        raise FraudgateError("no model is configured; set [model] path to a folder for models")
    if configured.is_file() or configured.suffix in SUFFIXES:
        if hash_of(configured) != model:
            raise FraudgateError(
                f"[model] path is the single file {configured}, which cannot hold two models; "
                f"point it at a folder, such as {configured.parent}, and restart the screeners"
            )
        yield
        return
    copy = configured / (model + file.suffix)
    was_there = copy.exists()
    store_model(configured, file)
    try:
        yield
    except ModelRefused:
        if not was_there:
            copy.unlink(missing_ok=True)
        raise


@contextmanager
def loaded_everywhere(store: PolicyStore, policy: Policy) -> Iterator[None]:
    """Enter once every live screener has loaded the model and built an engine for the policy."""
    settings, registry = store.settings, store.registry
    screeners = _all_screeners(store)
    if settings.model.path is None and not any(s.loaded_models for s in screeners):
        yield  # the events carry their scores
        return
    if (model := policy.model) is None:
        raise ModelRefused("those thresholds are for ready scores, but the screeners run a model")
    with store.staging(policy, 2 * LOAD_SECONDS):
        if not screeners:
            check_model(settings, policy)
        deadline = time.monotonic() + LOAD_SECONDS
        # The first look is cheap. The second makes sure that nobody dropped out of sight.
        while waiting := (
            _still_loading(registry.processes(*DECIDING), model, screeners)
            or _still_loading(_all_screeners(store), model, screeners)
        ):
            if store.staged() != policy:
                raise FraudgateError("another model swap interrupted this one; try again")
            if time.monotonic() > deadline:
                raise ModelRefused(f"{', '.join(waiting)} did not load it in {LOAD_SECONDS} s")
            time.sleep(POLL_SECONDS)
        yield


def _all_screeners(store: PolicyStore) -> list[Process]:
    """The heartbeats of all that decide. A failover can hide some, so Kafka counts the screeners.

    `serve` is in no group. One that is missed keeps its old model and thresholds until it is ready.
    """
    kafka = store.settings.kafka
    # One that has just crashed stays in the group until its session ends.
    deadline = time.monotonic() + 2 * kafka.session_timeout_seconds + ABSENT_AFTER_SECONDS
    while True:
        members, screeners = count_members(kafka, "screen"), store.registry.processes("screen")
        if len(screeners) >= members:
            return screeners + store.registry.processes("serve")
        if time.monotonic() > deadline:
            raise ModelRefused(
                f"{members - len(screeners)} of the {members} screeners in Kafka's consumer group "
                "send no heartbeat to this Redis, so they cannot be asked"
            )
        time.sleep(HEARTBEAT_SECONDS / 2)


def _still_loading(screeners: list[Process], model: str, earlier: list[Process]) -> list[str]:
    waiting = []
    for screener in screeners:
        is_news = screener not in earlier  # an older heartbeat may speak of an earlier attempt
        if is_news and (reason := screener.refused_models.get(model)):
            raise ModelRefused(f"{screener.name} refused model {model}: {reason}")
        if not (is_news and model in screener.loaded_models):
            waiting.append(screener.name)
    return waiting


def check_model(settings: Settings, policy: Policy) -> None:
    """With no screener to ask, make the check that the next one to start will make."""
    from fraudgate.models.load import load_model  # scikit-learn takes a second to import

    assert settings.model.path
    try:
        file = find_model(settings.model.path, policy.model)
        model = load_model(file, settings.model.optional_inputs, policy.model_schema)
        settings.engine(policy, model)
    except FraudgateError as error:
        raise ModelRefused(str(error)) from None
