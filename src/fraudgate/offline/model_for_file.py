"""Settling a model's schema on a file's rows, and proving it against the model's own scores.

The reference is `predict_proba` on the rows as pandas reads them. It shares the file's cells with
fraudgate's reading, but not the conversion of their values or the frame that is built from them.
"""

import io
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq

from fraudgate.errors import FraudgateError
from fraudgate.io.cells import matching
from fraudgate.io.input_file import InputFile
from fraudgate.models.admission import UNSEEN_WORD, check_score, checked
from fraudgate.models.description import recorded_names
from fraudgate.models.load import admit, as_stated, describe_failure, notes_of, opened
from fraudgate.models.model import Model
from fraudgate.models.plain import PlainScorer, as_objects
from fraudgate.models.structure import wrapped
from fraudgate.policy.model_schema import ColumnSchema, Dtype, ModelSchema
from fraudgate.policy.profiles import Definitions, require_same, used_by
from fraudgate.records.batch import Schema
from fraudgate.records.values import GAP_WORDS, REAL_WORDS
from fraudgate.types import Bools, Floats

SAMPLE_ROWS = 3000
MAX_CATEGORIES = 300  # a column with more values may hold ids, of which none is stored
TOLERANCE = 1e-5  # XGBoost adds up in single precision
UNSEEN_CODE = 987_654
DTYPES = {"boolean": "bool", "integer": "int64", "floating": "float64", "decimal": "float64"}
ADVICE = (
    "Tune it on a Parquet file that pandas wrote with the types used for fitting. Times, codes "
    "above 2^53 and ids with spaces around them must be fitted as plain text, and a step must not "
    "depend on the other rows, as pandas.get_dummies and .cat.codes do"
)


def model_for_file(
    path: str | Path,
    file: InputFile,
    optional: Collection[str] = (),
    definitions: Definitions | None = None,
) -> Model:
    """Load a model as `load_model` will with `model.schema`, and prove it on rows of the file.

    `definitions` are those behind the file's profile inputs.
    """
    step = -(-len(file) // SAMPLE_ROWS)
    with opened(path) as (estimator, content_hash), warnings.catch_warnings(action="ignore"):
        in_sample = file.row_numbers.positions().marks(lambda at: (at - 1) % step == 0)
        sample = file.where(in_sample).in_one_piece()
        require_same(notes_of(estimator).profiles, definitions or {})
        # 1. Ask the model for its columns.
        names = recorded_names(estimator) or _names_behind_custom_steps(estimator, sample)
        plain = as_stated(estimator, names, partial(_is_categorical, sample))
        # 2. Have pandas read them in the model's types, and find those if it does not state them.
        if plain.description.why_unclear and not plain.description.example:
            rows = file.where(_with_rare_values(file, plain.columns, in_sample)).in_one_piece()
            reference = _in_found_types(plain, rows)
            plain = _with_types_of(reference, plain)
        else:
            rows, reference = sample, _in_stated_types(plain, sample)
        # 3. Load it as a screener will, and compare the scores.
        columns = [_with_statistics(x, plain, reference, rows, sample) for x in plain.columns]
        used = used_by([each.name for each in columns if each.dtype], definitions or {})
        schema = ModelSchema(
            model=content_hash,
            columns=tuple(columns),
            check_score=check_score(plain),
            profiles=tuple(used.items()),
        )
        model = admit(estimator, content_hash, optional, schema)
        _prove(model, plain, reference, rows)
        return model


def _read(file: InputFile, name: str, as_text: bool = False) -> pd.Series:
    """A column as pandas reads it."""
    if not file.has(name):
        return pd.Series(np.nan, range(len(file)))
    cells, kind = file.column(name).joined(), file.format
    # However a time is spelled, a model gets it as events do.
    if cells.dtype == pl.String and file.is_event_time(name):
        cells = file.event_times().joined()
    if kind == "csv":
        options = {"skip_blank_lines": False, "low_memory": False, "float_precision": "round_trip"}
        text = io.StringIO(cells.alias("cell").to_frame().write_csv())
        return pd.read_csv(text, dtype=str if as_text else None, **options)["cell"]
    column = (cells.cast(pl.String) if as_text else cells).to_pandas()
    if kind == "parquet" and not as_text:
        with suppress(KeyError, ValueError, OSError):  # only pandas records its nullable types
            saved = pq.read_schema(file.path).empty_table().to_pandas()[cells.name].dtype
            return column.astype(saved) if getattr(saved, "na_value", 0) is pd.NA else column
    return column


def _is_categorical(file: InputFile, name: str, categories: list[Any], met: Sequence[int]) -> bool:
    """Whether what LightGBM `met` in a column fits the file as categories' codes, or as it is."""
    values = _read(file, name, as_text=all(isinstance(x, str) for x in categories)).dropna()
    as_codes = values.astype(object).isin([categories[code] for code in met] or categories).sum()
    as_numbers = pd.to_numeric(values, errors="coerce").astype(float).isin(met).sum()
    return bool(values.empty or as_codes >= max(as_numbers, 1))


def _with_rare_values(
    file: InputFile, columns: Collection[ColumnSchema], in_sample: pl.Series
) -> pl.Series:
    """Add each column's first gap, and the first row with each of its categories."""
    rows = in_sample.clone()
    for cells in (file.column(each.name).joined() for each in columns if file.has(each.name)):
        rows.scatter(cells.is_null().arg_true().head(1), True)
        if len(firsts := cells.arg_unique()) <= MAX_CATEGORIES:
            rows.scatter(firsts, True)
    return rows


def _names_behind_custom_steps(pipeline: Any, file: InputFile) -> list[str]:
    """Custom steps seldom record names. Find the columns from which they make the next step's."""
    while inner := wrapped(pipeline):
        pipeline = inner[0]
    steps = [step for _, step in getattr(pipeline, "steps", ())]
    first = next((at for at, step in enumerate(steps) if recorded_names(step)), 0)
    if not first:
        return []
    made = recorded_names(steps[first])
    names = dict.fromkeys([*filter(file.has, made), *file.columns])
    frame = pd.DataFrame({name: _read(file, name, _is_zero_padded(file, name)) for name in names})

    def output(frame: pd.DataFrame) -> Any:
        with suppress(Exception):
            for step in steps[:first]:
                frame = step.transform(frame.copy()) if hasattr(step, "transform") else frame
            return frame[made]

    if (whole := output(frame)) is None:
        return []
    return [name for name in names if not whole.equals(output(frame.drop(columns=name)))]


def _in_stated_types(plain: PlainScorer, file: InputFile) -> pd.DataFrame:
    """Rows that an integer or boolean column cannot hold are left out."""
    frame = pd.DataFrame({x.name: _stated_column(x, plain, file) for x in plain.columns})
    exact = {x.name: x.dtype for x in plain.numbers if x.dtype != "float64"}
    return frame[(frame[list(exact)] % 1 == 0).all(axis=1)].astype(exact)


def _stated_column(stated: ColumnSchema, plain: PlainScorer, file: InputFile) -> Any:
    name, is_text, description = stated.name, stated.kind == "text", plain.description
    column, known = _read(file, name, is_text), description.categories.get(name, [])
    if not (stated.dtype and file.has(name)):
        return column
    if not is_text:  # pandas leaves "$1,200" as text
        is_read = column.dtype.kind in "biuf"
        column = (column if is_read else file.numbers(name).joined().to_pandas()).astype(float)
    elif known and not description.why_unclear:  # and "NA" a gap, though it was learned
        column = column.where(column.isin(known), file.texts(name, known).joined().to_pandas())
    if stated.categorical:
        return pd.Categorical(column.map({x: x for x in known}.get), known)
    if is_text or (stated.dtype == "float64" and name in description.objects):
        return as_objects(stated, column)
    return column


def _in_found_types(plain: PlainScorer, file: InputFile) -> pd.DataFrame:
    """Keep pandas' reading of each column, unless the model fails on it or knows only another."""
    frame = pd.DataFrame({each.name: _read(file, each.name) for each in plain.columns})
    others = {x.name: _other_readings(file, frame[x.name]) for x in plain.columns if x.dtype}
    frame, scores = _first_scored(plain, _frames(frame, others, plain.description.categoricals))
    for name, readings in others.items():
        lost_zeros = _is_zero_padded(file, name) and frame[name].dtype.kind in "iuf"
        for reading in readings[-1:] if lost_zeros else readings:
            if (changed := _scores_with(plain, frame, name, reading)) is None:
                continue
            # Take this reading if the model does not know the present one, as when a code that it
            # learned as "01067" is read as 1067. If it cannot tell them apart, keep the zeros.
            differ = changed != scores
            if _is_unknown(plain, frame, name, scores, differ) if differ.any() else lost_zeros:
                frame[name], scores = reading, changed
                break
            if lost_zeros and not _is_unknown(plain, frame, name, changed, differ):
                raise FraudgateError(f"{name!r} may have been text or numbers in fitting. {ADVICE}")
    return frame


def _with_types_of(frame: pd.DataFrame, plain: PlainScorer) -> PlainScorer:
    """The model with the frame's types, checked on rows made up from the frame's values."""
    columns = [_typed(each, frame[each.name]) if each.dtype else each for each in plain.columns]
    plain, usual = replace(plain, columns=columns), plain.description.usual
    plain.description.categories.clear()  # they may be of what a step made of a column
    for each in columns:
        values = frame[each.name].dropna().drop_duplicates().head(MAX_CATEGORIES).tolist()
        usual[each.name] = list(map(str, values)) if each.kind == "text" else values
    try:
        plain.predict(*plain.batch(plain.ordinary_row))
    except Exception as error:
        raise FraudgateError(f"it fails on one row {describe_failure(error)}. {ADVICE}") from None
    return checked(plain)


def _restore_gap_words(
    plain: PlainScorer, frame: pd.DataFrame, name: str, file: InputFile
) -> list[str]:
    """pandas reads "NA" as a gap, but a model that tells it from a new word has learned it."""
    text = file.texts(name, GAP_WORDS).joined()
    unseen = _scores_with(plain, frame, name, UNSEEN_WORD)
    learned = []
    for word in GAP_WORDS.intersection(text).union(REAL_WORDS) if unseen is not None else ():
        if (known := _scores_with(plain, frame, name, word)) is not None and any(known != unseen):
            learned.append(word)
            frame[name] = frame[name].mask(text.eq_missing(word).to_numpy()[frame.index], word)
    return learned


def _other_readings(file: InputFile, column: pd.Series) -> list[pd.Series]:
    """How else a column may have been read for fitting. fraudgate's way first, and text last."""
    readings = [file.typed(column.name).joined().to_pandas()]
    if column.dtype.kind == "f" and (column.dropna() % 1).any():  # fractions are no codes
        return [column]
    if column.dtype.kind in "iuf":
        readings += [column.astype("Int64" if column.dtype.kind == "f" else float)]
    return [*readings, _read(file, column.name, as_text=True)]


def _frames(
    frame: pd.DataFrame, others: dict[str, list[pd.Series]], categoricals: Collection[str]
) -> Iterator[pd.DataFrame]:
    """Pandas' reading, then fraudgate's, each with ever more categories; then a column as text."""
    for base in (frame, frame.assign(**{name: each[0] for name, each in others.items()})):
        texts = [name for name in others if base[name].dtype.kind == "O"]
        for names in ((), categoricals, (*categoricals, *texts)):
            yield base.astype({name: "category" for name in names if name in base})
    yield from (frame.assign(**{name: readings[-1]}) for name, readings in others.items())


def _first_scored(plain: PlainScorer, frames: Iterable[pd.DataFrame]) -> tuple[Any, Floats]:
    errors = []
    for frame in frames:
        try:
            return frame, plain.predict_frame(frame.copy())
        except Exception as error:
            errors.append(error)
    raise FraudgateError(f"it fails on the file's rows {describe_failure(errors[0])}. {ADVICE}")


def _scores_with(plain: PlainScorer, frame: pd.DataFrame, name: str, values: Any) -> Floats | None:
    """The scores with one column replaced, or None if the model then fails."""
    with suppress(Exception):
        return plain.predict_frame(frame.assign(**{name: values}))
    return None


def _is_unknown(
    plain: PlainScorer, frame: pd.DataFrame, name: str, scores: Floats, rows: Bools
) -> bool:
    """Whether these rows have the scores that a value never seen in that column gives them."""
    unseen = UNSEEN_CODE if frame[name].dtype.kind in "iuf" else UNSEEN_WORD
    as_unseen = _scores_with(plain, frame, name, unseen)
    return as_unseen is not None and bool((as_unseen == scores)[rows].all())


def _is_zero_padded(file: InputFile, name: str) -> bool:
    cells = file.column(name)
    return cells.dtype == pl.String and cells.any(matching(r"^0\d+$"))


def _typed(stated: ColumnSchema, column: pd.Series) -> ColumnSchema:
    dtype: Any = str(column.dtype)
    if dtype == "object" or dtype not in get_args(Dtype):
        dtype = DTYPES.get(pd.api.types.infer_dtype(column.dropna().tolist()), "object")
    return ColumnSchema(
        name=stated.name,
        dtype=dtype,
        categorical=column.dtype == "category",
        gap_is_none=stated.gap_is_none or any(x is None for x in column),
    )


def _with_statistics(
    column: ColumnSchema,
    plain: PlainScorer,
    reference: pd.DataFrame,
    rows: InputFile,
    sample: InputFile,
) -> ColumnSchema:
    """Add how often it has a value, and the spellings that fraudgate's reading would alter."""
    if not (column.dtype and rows.has(column.name)):
        return column
    spellings: set[str] = set()
    if column.kind == "number":
        read = sample.numbers(column.name)
    else:
        if plain.description.why_unclear and not column.categorical:
            spellings.update(_restore_gap_words(plain, reference, column.name, rows))
        given, ours = reference[column.name], rows.texts(column.name).to_list()
        spellings |= {x for at, x in given.items() if isinstance(x, str) and x != ours[at]}
        if given.nunique() > min(MAX_CATEGORIES, len(given) / 10):  # may be personal data
            spellings = {x for x in spellings if x in GAP_WORDS or x.lower() in ("true", "false")}
        read = sample.texts(column.name, spellings)
    presence = round(1 - read.joined().null_count() / len(read), 4)
    return column.model_copy(update={"presence": presence, "spellings": tuple(sorted(spellings))})


def _prove(model: Model, plain: PlainScorer, reference: pd.DataFrame, file: InputFile) -> None:
    """Refuse the model unless the engine's reading of each row scores as pandas' does."""
    ours, failures = np.full(len(file), np.nan), dict[int, str]()
    for batch in file.batches(Schema({}, [each.spec(file.fields) for each in model.inputs])):
        ours[list(batch.rows)], refused = model.score(batch.numbers, batch.texts)
        failures |= {row: rejection.reason for row, rejection in batch.rejected.items()}
        failures |= {batch.rows[at]: reason for at, reason in refused.items()}
    if not plain.description.why_unclear:  # scoring the file will name any row that it refuses
        reference = reference.drop(index=list(failures), errors="ignore")
    expected = _first_scored(plain, [reference])[1] if len(reference) else np.empty(0)
    for at in reference.index[~np.isclose(ours[reference.index], expected, 0, TOLERANCE)]:
        raise FraudgateError(
            f"it scores {file.place(at)} otherwise in fraudgate than in pandas "
            f"({failures.get(at, 'the scores differ')}). {ADVICE}"
        )
