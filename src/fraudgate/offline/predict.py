"""`predict_fraud`: the screener's decision, as a function call."""

import math
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, overload

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.events import kinds
from fraudgate.events.decoder import Decoded, Wanted
from fraudgate.events.transactions import EventScorer
from fraudgate.offline.pairing import load_pair
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, Segmentation, split_segment
from fraudgate.records.fields import Fields
from fraudgate.types import Bools, Floats

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Frame = TypeVar("Frame", "pl.DataFrame", "pd.DataFrame")
DEFAULT_FIELDS = Fields()


class Prediction(TypedDict):
    fraud_probability: float
    is_fraud: bool
    threshold: float  # math.inf where the segment flags nothing


@overload
def predict_fraud(
    transaction: Mapping[str, Any],
    model_path: str | Path | None = ...,
    threshold_path: str | Path = ...,
    fields: Fields = ...,
) -> Prediction: ...
@overload
def predict_fraud(
    transaction: Sequence[Mapping[str, Any]],
    model_path: str | Path | None = ...,
    threshold_path: str | Path = ...,
    fields: Fields = ...,
) -> list[Prediction]: ...
@overload
def predict_fraud(
    transaction: Frame,
    model_path: str | Path | None = ...,
    threshold_path: str | Path = ...,
    fields: Fields = ...,
) -> Frame: ...
def predict_fraud(
    transaction: Any,
    model_path: str | Path | None = "model/model.joblib",
    threshold_path: str | Path = "model/threshold.json",
    fields: Fields = DEFAULT_FIELDS,
) -> Any:
    """Decide a dict, a list of dicts or a data frame. The result has the same form and row order.

    Both files are loaded once, and again when they change. With `model_path=None` transactions
    carry a score. `fields` names that score, and the amount and segment for a short-form file.
    """
    paths = threshold_path, model_path
    predictor = _predictor(*paths, fields, *map(_identity, paths))
    if isinstance(transaction, Mapping):
        return predictor.for_objects([transaction], is_single=True)[0]
    if hasattr(transaction, "columns"):
        return predictor.for_frame(transaction)
    if isinstance(transaction, list | tuple):
        return predictor.for_objects(transaction)
    raise FraudgateError(
        f"predict_fraud takes a dict, a list or a data frame, not {type(transaction).__name__}"
    )


class _Predictor:
    def __init__(self, thresholds: str | Path, model_path: str | Path | None, fields: Fields):
        unbound = Segmentation(field=fields.segment, amount_field=fields.amount)
        blank = Policy(default=None, segmentation=unbound)
        policy, model = load_pair(thresholds, model_path, blank)
        # Ask only for the fields on which some threshold depends.
        wanted = {}
        self._segment = self._amount = None
        if policy.segment_values:
            self._segment = policy.segmentation.field or fields.segment
            if self._segment is None:
                raise FraudgateError(
                    f"{thresholds} has thresholds for {policy.segment_values[0]!r}; "
                    'name the field with such values, as in fields=Fields(segment="category")'
                )
            wanted[self._segment] = Wanted(kinds.NAME.or_null(), required=False)
        if any(split_segment(name)[1] != ANY for name in (*policy.thresholds, *policy.overrides)):
            self._amount = policy.segmentation.amount_field
            wanted[self._amount] = Wanted(kinds.AMOUNT)
        self._scorer = EventScorer(model, fields.score, wanted)
        self._decider = Decider(policy, datetime.now(UTC))

    def for_objects(self, objects: Sequence[Any], is_single: bool = False) -> list[Prediction]:
        decoded = self._scorer.decoder.from_objects(objects)
        if decoded.rejected:
            decoded = self._scorer.decoder.from_objects(list(map(_as_json_would_be, objects)))
        scores, flags, thresholds = self._decide(decoded, is_single)
        return [
            {"fraud_probability": score, "is_fraud": flag, "threshold": threshold}
            for score, flag, threshold in zip(
                scores.tolist(), flags.tolist(), thresholds.tolist(), strict=True
            )
        ]

    def for_frame(self, frame: Any) -> Any:
        is_pandas = hasattr(frame, "index")

        def column_of(name: str) -> list[Any] | None:
            if name not in frame.columns:
                return _nested_column(column_of, name)
            column = frame[name]
            if is_pandas and column.hasnans:
                column = column.astype(object).where(column.notna(), None)
            elif not is_pandas and column.dtype.is_float():
                column = column.fill_nan(None)
            values: list[Any] = column.to_list()
            return values

        decoded = self._scorer.decoder.from_columns(column_of, len(frame))
        columns = dict(zip(Prediction.__annotations__, self._decide(decoded), strict=True))
        return type(frame)(columns, **({"index": frame.index} if is_pandas else {}))

    def _decide(self, decoded: Decoded, is_single: bool = False) -> tuple[Floats, Bools, Floats]:
        events = self._scorer.score(decoded)
        for row in sorted(events.rejected):
            which = "the transaction" if is_single else f"the transaction at position {row}"
            raise FraudgateError(f"cannot decide {which}: {events.rejected[row].reason}")
        amounts = events.numbers(self._amount) if self._amount else np.zeros(len(events.rows))
        values = events.texts(self._segment)
        decisions = self._decider.decide(events.scores, amounts, values, datetime.now(UTC))
        return events.scores, decisions.is_fraud, decisions.threshold


@lru_cache(maxsize=8)
def _predictor(
    thresholds: str | Path, model: str | Path | None, fields: Fields, *_identities: object
) -> _Predictor:
    return _Predictor(thresholds, model, fields)


def _identity(path: str | Path | None) -> tuple[int, ...] | None:
    """Changes whenever the file does."""
    try:
        status = os.stat(path or "")  # noqa: PTH116, since a Path costs more than the call
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _as_json_would_be(value: Any) -> Any:
    """A row taken from a data frame holds numpy's numbers, and NaN for a gap."""
    if isinstance(value, Mapping):
        return {key: _as_json_would_be(inner) for key, inner in value.items()}
    plain = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(plain, float) and math.isnan(plain) else plain


def _nested_column(column_of: Any, name: str) -> list[Any] | None:
    parent, _, key = name.rpartition(".")
    objects = column_of(parent) if parent else None
    if objects is None or not any(isinstance(each, Mapping) and key in each for each in objects):
        return None
    return [each.get(key) if isinstance(each, Mapping) else None for each in objects]
