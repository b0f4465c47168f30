"""Loading a model file: read it, admit it, and compile it where that is possible."""

import io
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import joblib
import numpy as np
from pydantic import BeforeValidator, ValidationError
from sklearn.exceptions import InconsistentVersionWarning

from fraudgate.errors import BadRows, FraudgateError, describe_invalid
from fraudgate.models.admission import TOLERANCE, check_score, checked, positive_class
from fraudgate.models.boosters import IsCategorical, LGBMClassifier, read_lightgbm, read_xgboost
from fraudgate.models.compiled.columns import Unsupported
from fraudgate.models.compiled.compiler import compile_model
from fraudgate.models.description import Description, recorded_names
from fraudgate.models.model import Input, Model, NeedsRows
from fraudgate.models.plain import PlainScorer
from fraudgate.models.store import hash_of_content, model_format, read_model_file
from fraudgate.models.structure import library_name, use_one_job
from fraudgate.policy.model_schema import ColumnSchema, ModelSchema
from fraudgate.policy.profiles import Profile
from fraudgate.records.values import loosely
from fraudgate.types import Document

GIVE_AN_EXAMPLE = (
    'before saving it, set model.fraudgate_ = {"format": 1, "example": ROW}, where ROW is a dict '
    "of every column it was fitted with, in order, and an ordinary value for each"
)


def _plain(value: object) -> object:
    """A row taken from a data frame holds numpy's numbers and pandas' times."""
    if isinstance(value, datetime):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic) else value


class Notes(Document):
    """What a model may say of itself, in a plain dict under its attribute `fraudgate_`."""

    format: Literal[1, 2] = 2
    optional: tuple[str, ...] = ()
    presence: dict[str, float] = {}  # since format 2
    amount: str | None = None  # likewise: the input that takes the amount in the base currency
    currency: str | None = None  # that base currency
    profiles: dict[str, Profile] = {}  # the definitions behind its profile inputs
    example: dict[str, Annotated[str | bool | int | float, BeforeValidator(_plain)]] | None = None


def load_model(
    path: str | Path, optional: Collection[str] = (), schema: ModelSchema | None = None
) -> Model:
    """Load a model file. One that joblib wrote runs any code in it.

    Events may leave out `optional` inputs. `schema` is the one stored with the model's thresholds,
    which a model needs unless it states its inputs' types itself.
    """
    with opened(path) as (estimator, content_hash):
        return admit(estimator, content_hash, optional, schema)


@contextmanager
def opened(path: str | Path) -> Iterator[tuple[Any, str]]:
    """The estimator and its hash. An error raised meanwhile names the file."""
    content = read_model_file(path)
    try:
        yield _parse(content), hash_of_content(content)
    except BadRows:  # no fault of the model's
        raise
    except FraudgateError as error:
        raise type(error)(f"cannot use the model {path}: {error}") from None


def admit(
    estimator: Any,
    content_hash: str,
    optional: Collection[str] = (),
    schema: ModelSchema | None = None,
) -> Model:
    if schema is None or schema.model != content_hash:
        schema = ModelSchema(model=content_hash, columns=())
    stored = {each.name: each for each in schema.columns}
    categoricals = {name for name, each in stored.items() if each.categorical}
    is_categorical = (lambda name, *_: name in categoricals) if stored else None
    plain = as_stated(estimator, list(stored), is_categorical)
    description, notes = plain.description, notes_of(estimator)
    if notes.example or not description.why_unclear:
        plain = checked(plain)
    elif stored:
        plain = PlainScorer(estimator, plain.positive, description, schema.columns)
        if schema.check_score and abs((check_score(plain) or -1) - schema.check_score) > TOLERANCE:
            raise FraudgateError(
                "it scores otherwise than when it was tuned, so its code or a package differs "
                "here; install the same versions, or run `fraudgate tune` again"
            )
    else:
        raise NeedsRows(
            f"the types of its inputs are unknown, since {description.why_unclear}. Run "
            "`fraudgate tune FILE --model MODEL` on labelled rows, and use the thresholds that it "
            f"writes, which record the types; or, {GIVE_AN_EXAMPLE}"
        )
    columns = []
    for each in plain.columns:
        seen = stored.get(each.name, each)
        presence = notes.presence.get(each.name, seen.presence)
        columns.append(each.model_copy(update={"presence": presence, "spellings": seen.spellings}))
    # The setting outlives any one model, so it may name inputs that this one lacks or needs.
    may_be_absent = {loosely(name) for name in (*optional, *notes.optional)}
    as_written = bool(description.why_unclear and not stored)
    inputs = tuple(_input(x, description, may_be_absent, as_written) for x in columns if x.dtype)
    inputs = tuple(
        x._replace(in_base_currency=True, currency=notes.currency) if x.name == notes.amount else x
        for x in inputs
    )
    profiles = tuple(notes.profiles.items()) or schema.profiles
    schema = schema.model_copy(update={"columns": tuple(columns), "profiles": profiles})
    try:
        return Model(content_hash, inputs, compile_model(plain, inputs), None, schema)
    except Unsupported as reason:
        return Model(content_hash, inputs, plain, str(reason), schema)


def as_stated(
    estimator: Any, names: Sequence[str], is_categorical: IsCategorical | None
) -> PlainScorer:
    """The model with the columns that it states. `names` are used if it records none."""
    positive, example = positive_class(estimator), notes_of(estimator).example or {}
    if not (names := list(example) or recorded_names(estimator) or names):
        raise NeedsRows(
            "it does not know its inputs' names, so they cannot be matched to fields. Fit it on a "
            "data frame with named columns, and choose its thresholds with `fraudgate tune`; "
            f"or, {GIVE_AN_EXAMPLE}"
        )
    use_one_job(estimator)
    description = Description(estimator, names, example, is_categorical)
    plain = PlainScorer(estimator, positive, description, description.columns())
    try:
        if example or not description.why_unclear:
            plain.predict(*plain.batch(plain.ordinary_row))
    except Exception as error:
        if example:
            raise FraudgateError(
                f"it failed on its example row {describe_failure(error)}"
            ) from None
        description.why_unclear = f"it failed on a row of those it states ({type(error).__name__})"
    return plain


def describe_failure(error: Exception) -> str:
    cause = f"({type(error).__name__}: {' '.join(str(error).split())[:300]})"
    if ".dt accessor" not in cause:
        return cause
    return (
        f"{cause}. Times reach a model as text, as they come in events, so have the step parse "
        'them: pandas.to_datetime(X["time"], format="ISO8601", utc=True).dt'
    )


def _input(
    column: ColumnSchema, description: Description, optional: set[str], as_written: bool
) -> Input:
    # An encoder behind custom code may spell a value otherwise than that code must be given it.
    respelled = {word.strip().lower() for word in column.spellings}
    learned = description.categories.get(column.name, ()) if column.kind == "text" else ()
    words = [x for x in learned if isinstance(x, str) and x.strip().lower() not in respelled]
    return Input(
        column.name,
        column.kind,
        column.nullable,
        column.nullable and loosely(column.name) in optional,
        column.takes_infinity,
        column.presence,
        (*words, *column.spellings),
        as_written=as_written,
    )


def _parse(content: bytes) -> Any:
    try:
        if read := {".txt": read_lightgbm, ".json": read_xgboost}.get(model_format(content)):
            return read(content)
        with warnings.catch_warnings(action="error", category=InconsistentVersionWarning):
            estimator = joblib.load(io.BytesIO(content))
        if library_name(estimator) != "Booster":
            return estimator
        is_xgboost = hasattr(estimator, "save_raw")
        return read_xgboost(estimator.save_raw()) if is_xgboost else LGBMClassifier(estimator)
    except FraudgateError:
        raise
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
            "it is damaged, or was not written by joblib.dump, or by save_model of LightGBM or "
            f"XGBoost ({type(error).__name__})"
        ) from None


def notes_of(estimator: Any) -> Notes:
    try:
        return Notes.model_validate(getattr(estimator, "fraudgate_", {}))
    except ValidationError as error:
        raise FraudgateError(f"its fraudgate_ attribute: {describe_invalid(error)}") from None
