"""A threshold file together with the model that it was tuned for."""

from collections.abc import Collection
from pathlib import Path

from fraudgate.errors import FraudgateError
from fraudgate.models.model import Model
from fraudgate.models.store import find_model
from fraudgate.policy.file import read_policy
from fraudgate.policy.policy import Policy


def load_pair(
    threshold_path: str | Path,
    model_path: str | Path | None,
    blank: Policy,
    optional_inputs: Collection[str] = (),
) -> tuple[Policy, Model | None]:
    """With no model path, transactions carry their own scores. `blank` completes a short form."""
    policy = read_policy(threshold_path, blank)
    if model_path is None:
        if policy.model:
            raise FraudgateError(
                f"{threshold_path} was tuned for model {policy.model}; give that model's path"
            )
        return policy, None

    from fraudgate.models.load import load_model  # slow to import, and ready scores never need it

    model = load_model(find_model(model_path, policy.model), optional_inputs, policy.model_schema)
    # A short form binds to the model. A full file names its own, or none for ready scores.
    policy = read_policy(threshold_path, blank.replace(model=model.hash))
    if policy.model != model.hash:
        raise FraudgateError(
            f"{threshold_path} was tuned on ready scores, not for model {model.hash}; "
            "tune with that model, or predict without one"
        )
    return policy, model
