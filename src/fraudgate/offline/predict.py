"""`predict_fraud`: the screener's decision, as a function call."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypeAlias, TypedDict, TypeVar, overload

import numpy as np

from fraudgate.engine import Engine
from fraudgate.errors import FraudgateError
from fraudgate.io.normalise import refuse_mostly_refunds
from fraudgate.models.model import Model
from fraudgate.models.store import find_model
from fraudgate.policy.file import read_policy
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import Lists, as_text
from fraudgate.policy.segments import Segmentation
from fraudgate.records.decisions import ACTIONS
from fraudgate.records.fields import Fields

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from fraudgate.io.objects import ObjectReader

Frame = TypeVar("Frame", "pl.DataFrame", "pd.DataFrame")
DEFAULT_FIELDS = Fields()


_Lists: TypeAlias = Mapping[str, Collection[str | int]]


class Prediction(TypedDict):
    fraud_probability: float  # NaN for a refund, as is its threshold
    is_fraud: bool
    threshold: float  # math.inf where the segment flags nothing
    # These two come only from a policy with rules or review bands.
    action: NotRequired[str]
    rule: NotRequired[str | None]


@overload
def predict_fraud(
    transaction: Mapping[str, Any],
    model_path: str | Path | None = ...,
    threshold_path: str | Path = ...,
    fields: Fields = ...,
    lists: _Lists | None = ...,
) -> Prediction: ...
@overload
def predict_fraud(
    transaction: Sequence[Mapping[str, Any]],
    model_path: str | Path | None = ...,
    threshold_path: str | Path = ...,
    fields: Fields = ...,
    lists: _Lists | None = ...,
) -> list[Prediction]: ...
@overload
def predict_fraud(
    transaction: Frame,
    model_path: str | Path | None = ...,
    threshold_path: str | Path = ...,
    fields: Fields = ...,
    lists: _Lists | None = ...,
) -> Frame: ...
def predict_fraud(
    transaction: Any,
    model_path: str | Path | None = "model/model.joblib",
    threshold_path: str | Path = "model/threshold.json",
    fields: Fields = DEFAULT_FIELDS,
    lists: _Lists | None = None,
) -> Any:
    """Decide a dict, a list of dicts or a data frame. The result has the same form and row order.

    Both files are loaded once, and again when they change. With `model_path=None` transactions
    carry a score. `fields` names that score, and the amount and segment for a short-form file.
    `lists` has the values of each list that a rule names.
    """
    paths = threshold_path, model_path
    engine, reader = _loaded(*paths, fields, *map(_identity, paths))
    if engine.policy.rules:
        engine = engine.with_lists(_checked_lists(engine.policy, lists or {}))
    is_single, is_frame = isinstance(transaction, Mapping), hasattr(transaction, "columns")
    if is_frame:
        batch = reader.from_frame(transaction)
    elif is_single or isinstance(transaction, list | tuple):
        batch = reader.from_objects([transaction] if is_single else transaction)
    else:
        raise FraudgateError(
            f"predict_fraud takes a dict, a list or a data frame, not {type(transaction).__name__}"
        )
    decisions = engine.decide(batch, datetime.now(UTC))
    if not is_single:
        refuse_mostly_refunds(decisions.transactions.columns["refund"].sum(), len(batch))
    for row in sorted(rejected := decisions.transactions.rejected):
        which = "the transaction" if is_single else f"the transaction at position {row}"
        raise FraudgateError(f"cannot decide {which}: {rejected[row].reason}")
    columns: dict[str, Any] = {"fraud_probability": decisions.scores}
    columns |= {"is_fraud": decisions.blocked, "threshold": decisions.thresholds}
    if engine.policy.rules or engine.policy.review_bands:
        rules = decisions.rules.columns()["rule"] if decisions.rules else [None] * len(batch)
        columns |= {"action": np.array(ACTIONS)[decisions.actions].tolist(), "rule": rules}
    if is_frame:
        index = {"index": transaction.index} if hasattr(transaction, "index") else {}
        return type(transaction)(columns, **index)
    values = (each if type(each) is list else each.tolist() for each in columns.values())
    predictions = [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
    return predictions[0] if is_single else predictions


def _checked_lists(policy: Policy, given: _Lists) -> Lists:
    from fraudgate.rules.conditions import lists_named  # slow to import

    named = lists_named(policy)
    for name in named - given.keys():
        raise FraudgateError(f"a rule names the list {name}; pass lists={{{name!r}: VALUES}}")
    return {name: _members(frozenset(given[name])) for name in named}


@lru_cache(maxsize=32)
def _members(values: frozenset[str | int]) -> dict[str, float]:
    return dict.fromkeys(filter(None, map(as_text, values)), math.inf)


def load_policy_and_model(
    threshold_path: str | Path,
    model_path: str | Path | None,
    blank: Policy,
    optional_inputs: Collection[str] = (),
) -> tuple[Policy, Model | None]:
    """With no model path, transactions carry their own scores. `blank` completes a short form."""
    policy = read_policy(threshold_path, blank)
    if model_path is None:
        return policy, None

    from fraudgate.models.load import load_model  # slow to import, and ready scores never need it

    model = load_model(find_model(model_path, policy.model), optional_inputs, policy.model_schema)
    # A short form binds to the model. A full file names its own, or none for ready scores.
    return read_policy(threshold_path, blank.replace(model=model.hash)), model


@lru_cache(maxsize=8)
def _loaded(
    thresholds: str | Path, model_path: str | Path | None, fields: Fields, *_identities: object
) -> tuple[Engine, "ObjectReader"]:
    from fraudgate.io.objects import ObjectReader  # brings numba, which `predict` may not need

    segmentation = Segmentation(field=fields.segment, amount_field=fields.amount)
    blank = Policy(default=None, segmentation=segmentation)
    engine = Engine(*load_policy_and_model(thresholds, model_path, blank), fields, needs=())
    return engine, ObjectReader(engine.schema)


def _identity(path: str | Path | None) -> tuple[int, ...] | None:
    """Changes whenever the file does."""
    try:
        status = os.stat(path or "")  # noqa: PTH116, since a Path costs more than the call
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
