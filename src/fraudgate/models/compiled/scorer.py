"""Compiling a model, and proving the result against the model itself before it is used."""

import numpy as np

from fraudgate.models.compiled.classifiers import Compiler
from fraudgate.models.compiled.columns import Column, Feature, Text, Unsupported
from fraudgate.models.compiled.ensemble import MIN_SWEPT_ROWS
from fraudgate.models.compiled.kernels import Op
from fraudgate.models.model import Scorer
from fraudgate.models.plain import PlainScorer
from fraudgate.models.probes import Probes, take

PROBE_ROWS = 1500


def compile_model(plain: PlainScorer, probes: Probes) -> Scorer:
    features = _input_features(plain)
    compiler = Compiler(features, plain.positive)
    try:
        with np.errstate(all="ignore"):
            compiled = compiler.compile(plain.estimator, features)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # The compiler reads private attributes, which another release may arrange differently.
        raise Unsupported(f"its parts could not be read ({error!r})") from error

    edges = {name: np.concatenate(found) for name, found in compiler.edges.items()}
    numbers, texts = probes.with_edges(edges).rows(plain.inputs, PROBE_ROWS)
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


def _input_features(plain: PlainScorer) -> list[Feature]:
    features: dict[str, Feature] = {}
    for at, each in enumerate(each for each in plain.inputs if each.kind == "number"):
        features[each.name] = Column(
            each,
            Op.NUMBER,
            at,
            refuses_gap=not each.nullable,
            refuses_infinity=not each.takes_infinity,
        )
    for at, each in enumerate(each for each in plain.inputs if each.kind == "text"):
        features[each.name] = Text(each, at, plain.hints.gap_in(each.name))
    return [features.get(name) for name in plain.hints.columns]
