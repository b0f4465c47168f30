"""Compiling a model, and proving the result against the model itself before it is used."""

import math
from collections.abc import Sequence

import numpy as np

from fraudgate.models.compiled.classifiers import Compiler
from fraudgate.models.compiled.columns import Column, Feature, Text, Unsupported
from fraudgate.models.compiled.ensemble import MIN_SWEPT_ROWS
from fraudgate.models.compiled.kernels import Op
from fraudgate.models.model import Input, Scorer
from fraudgate.models.plain import PlainScorer
from fraudgate.models.probes import probe_rows, take

PROBE_ROWS = 1500


def compile_model(plain: PlainScorer, inputs: Sequence[Input]) -> Scorer:
    if plain.description.why_unclear:
        raise Unsupported(plain.description.why_unclear)
    features = _input_features(plain, inputs)
    compiler = Compiler(features, plain.positive, plain.description.is_categorical)
    try:
        with np.errstate(all="ignore"):
            compiled = compiler.compile(plain.estimator, features)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # The compiler reads private attributes, which another release may arrange differently.
        raise Unsupported(f"its parts could not be read ({error!r})") from error

    splits = {name: np.concatenate(found) for name, found in compiler.split_points.items()}
    numbers, texts = probe_rows(plain.columns, plain.description, PROBE_ROWS, splits)
    batch = compiled(numbers, texts)
    scored = np.flatnonzero(~np.isnan(batch.values))
    refused = list(batch.failures)[:8]
    expected = plain(*take(numbers, texts, scored)).values
    # Small batches take another kernel than large ones.
    few = np.array_split(scored, len(scored) // (MIN_SWEPT_ROWS - 1) + 1)
    in_small_batches = np.concatenate(
        [compiled(*take(numbers, texts, x)).values for x in few if len(x)]
    )
    agrees = (
        len(scored) + len(batch.failures) == PROBE_ROWS
        and np.allclose(batch.values[scored], expected, rtol=0, atol=compiler.tolerance)
        and np.array_equal(batch.values[scored], in_small_batches)
        and len(plain(*take(numbers, texts, refused)).failures) == len(refused)
    )
    if not agrees:
        raise Unsupported("its compiled form did not give the same scores")
    return compiled


def _input_features(plain: PlainScorer, inputs: Sequence[Input]) -> list[Feature]:
    named, features = {each.name: each for each in inputs}, dict[str, Feature]()
    for at, each in enumerate(plain.numbers):
        features[each.name] = column = Column(named[each.name], Op.NUMBER, at)
        column.refuses_gap, column.refuses_infinity = not each.nullable, not each.takes_infinity
    for at, each in enumerate(plain.texts):
        features[each.name] = Text(named[each.name], at, None if each.gap_is_none else math.nan)
    return [features.get(each.name) for each in plain.columns]
