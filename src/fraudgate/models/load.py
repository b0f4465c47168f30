"""Loading a model file: read it, admit it, and compile it where that is possible."""

import io
import warnings
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import joblib
import numpy as np
from pydantic import BeforeValidator, ValidationError
from sklearn.exceptions import InconsistentVersionWarning

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.models.admission import (
    check_categories_are_exact,
    check_rows_are_independent,
    positive_class,
)
from fraudgate.models.compiled.columns import Unsupported
from fraudgate.models.compiled.scorer import compile_model
from fraudgate.models.hints import Hints
from fraudgate.models.inputs import find_inputs
from fraudgate.models.model import Model
from fraudgate.models.names import column_names
from fraudgate.models.plain import PlainScorer
from fraudgate.models.store import hash_of_content, read_model_file
from fraudgate.models.structure import use_one_job
from fraudgate.policy.model_schema import ModelSchema
from fraudgate.types import Document


def _plain(value: object) -> object:
    """A row taken from a data frame holds numpy's numbers and pandas' times."""
    if isinstance(value, datetime):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic) else value


class Notes(Document):
    """What a model may say of itself, in a plain dict under its attribute `fraudgate_`."""

    format: Literal[1] = 1
    optional: tuple[str, ...] = ()
    example: dict[str, Annotated[str | bool | int | float, BeforeValidator(_plain)]] | None = None


def load_model(
    path: str | Path, optional: Collection[str] = (), schema: ModelSchema | None = None
) -> Model:
    """Load a joblib file, which runs any code in it. Events may leave out `optional` inputs."""
    content = read_model_file(path)
    try:
        return admit(_unpickle(content), hash_of_content(content), optional)
    except FraudgateError as error:
        raise FraudgateError(f"cannot use the model {path}: {error}") from None


def admit(estimator: Any, content_hash: str, optional: Collection[str] = ()) -> Model:
    positive, notes = positive_class(estimator), _notes(estimator)
    use_one_job(estimator)
    hints = Hints(estimator, list(notes.example or column_names(estimator)))
    check_categories_are_exact(hints)
    found, probes = find_inputs(estimator, positive, hints, notes.example)
    # The setting outlives any one model, so it may name inputs that this one lacks or needs.
    may_be_absent = {*optional, *notes.optional}
    inputs = tuple(x._replace(optional=x.nullable and x.name in may_be_absent) for x in found)
    plain = PlainScorer(estimator, hints, inputs, positive, probes.example)
    check_rows_are_independent(plain, probes)
    words = {each.name: hints.words(each.name) for each in inputs if each.kind == "text"}
    inputs = tuple(x._replace(categories=tuple(sorted(words.get(x.name, ())))) for x in inputs)
    try:
        return Model(content_hash, inputs, compile_model(plain, probes), words=words)
    except Unsupported as reason:
        return Model(content_hash, inputs, plain, str(reason), words)


def _unpickle(content: bytes) -> Any:
    try:
        with warnings.catch_warnings(action="error", category=InconsistentVersionWarning):
            return joblib.load(io.BytesIO(content))
    except InconsistentVersionWarning as versions:
        saved = versions.original_sklearn_version
        raise FraudgateError(
            f"it was saved by scikit-learn {saved}, but {versions.current_sklearn_version} is "
            f"installed and may score it differently; retrain it, or install scikit-learn=={saved}"
        ) from None
    except (ImportError, AttributeError) as error:
        raise FraudgateError(
            f"it needs code that cannot be imported here ({error}); install that package, or put "
            "the module that defines its custom steps on PYTHONPATH"
        ) from None
    except Exception as error:
        raise FraudgateError(
            f"it is damaged, or was not written by joblib.dump ({type(error).__name__})"
        ) from None


def _notes(estimator: Any) -> Notes:
    try:
        return Notes.model_validate(getattr(estimator, "fraudgate_", {}))
    except ValidationError as error:
        raise FraudgateError(f"its fraudgate_ attribute: {describe_invalid(error)}") from None
