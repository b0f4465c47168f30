"""Classifiers restated as programs over columns, and proved against the models themselves."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from fraudgate.models.admission import probe_rows
from fraudgate.models.compiled import kernels, tree_formats
from fraudgate.models.compiled.columns import Column, Feature, Program, Text, Unsupported, numeric
from fraudgate.models.compiled.ensemble import MIN_SWEPT_ROWS, Ensemble, Tree
from fraudgate.models.compiled.kernels import Op
from fraudgate.models.compiled.transformers import look_up, transform
from fraudgate.models.description import Description
from fraudgate.models.model import NOT_A_PROBABILITY, Input, Scorer, Scores, Texts
from fraudgate.models.plain import PlainScorer, take
from fraudgate.models.structure import library_name, wrapped
from fraudgate.types import Floats

PROBE_ROWS = 1500
PASS_THROUGH = (
    "GridSearchCV",
    "RandomizedSearchCV",
    "HalvingGridSearchCV",
    "HalvingRandomSearchCV",
    "FrozenEstimator",
    "FixedThresholdClassifier",
    "TunedThresholdClassifierCV",
)


def compile_model(plain: PlainScorer, inputs: Sequence[Input]) -> Scorer:
    if plain.description.why_unclear:
        raise Unsupported(plain.description.why_unclear)
    features = _input_features(plain, inputs)
    compiler = Compiler(features, plain.description)
    try:
        with np.errstate(all="ignore"):
            compiled = compiler.probability(plain.estimator, features)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # The compiler reads private attributes, which another release may arrange differently.
        raise Unsupported(f"its parts could not be read ({error!r})") from error
    if not plain.positive:
        compiled = _then(compiled, lambda second: 1 - second)

    splits = {name: np.concatenate(found) for name, found in compiler.split_points.items()}
    numbers, texts = probe_rows(plain, PROBE_ROWS, splits)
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


class Compiler:
    """Compiles one model, and notes what the check of the result needs to know."""

    def __init__(self, inputs: list[Feature], description: Description) -> None:
        self._inputs = [feature for feature in inputs if isinstance(feature, Column)]
        self._booster_categories = description.booster_categories
        self.split_points: dict[str, list[Floats]] = defaultdict(list)  # by input
        self.tolerance = 1e-12

    def probability(self, model: Any, features: list[Feature]) -> Scorer:
        """That of the model's second class."""
        scorer, is_margin = self._response(model, features)
        return _then(scorer, expit) if is_margin else scorer

    def _response(
        self, model: Any, features: list[Feature], sparse: bool = False
    ) -> tuple[Scorer, bool]:
        """The model's decision function, with True; or, if it has none, its probability."""
        name = library_name(model)
        if name == "Pipeline":
            for _, step in model.steps[:-1]:
                features = transform(step, features)
                sparse |= getattr(step, "sparse_output_", getattr(step, "sparse_output", False))
            return self._response(model[-1], features, sparse)
        if name in PASS_THROUGH:
            return self._response(wrapped(model)[0], features, sparse)
        if name == "CalibratedClassifierCV":
            folds = [self._calibrated(fold, features) for fold in model.calibrated_classifiers_]
            return _average(folds), False
        if name == "VotingClassifier" and model.weights is None:
            return _average([self.probability(x, features) for x in wrapped(model)]), False
        if name in ("LogisticRegression", "LogisticRegressionCV") or (
            name == "SGDClassifier" and model.loss == "log_loss"
        ):
            return self._linear(numeric(features), model.coef_[0], model.intercept_[0]), True
        if name == "HistGradientBoostingClassifier":
            trees = [tree_formats.from_histogram_boosting(tree) for (tree,) in model._predictors]
            columns = numeric(transform(model._preprocessor, features))
            return self._trees(columns, trees, model._baseline_prediction.item()), True
        if name == "GradientBoostingClassifier" and (model.loss, model.init) == ("log_loss", None):
            fitted = [tree.tree_ for tree in model.estimators_[:, 0]]
            rate = model.learning_rate
            trees = [tree_formats.from_sklearn(x, rate * x.value[:, 0, 0]) for x in fitted]
            bias = model._raw_predict_init(np.zeros((1, len(features)))).item()
            return self._trees(_as_float32(features, refuses_gap=True), trees, bias), True
        if name in ("RandomForestClassifier", "ExtraTreesClassifier", "DecisionTreeClassifier"):
            fitted = [tree.tree_ for tree in getattr(model, "estimators_", [model])]
            trees = [tree_formats.from_sklearn(x, x.value[:, 0, 1]) for x in fitted]
            votes, count = self._trees(_as_float32(features), trees, 0), len(trees)
            return _then(votes, lambda total: total / count), False
        if name == "XGBClassifier":
            self.tolerance = 1e-5  # XGBoost adds up in single precision
            columns = [x.then(Op.FLOAT32) for x in self._with_codes(model, features)]
            if sparse:  # it takes what a sparse matrix leaves out for gaps
                columns = [column.then(Op.REPLACE, 0, math.nan) for column in columns]
            return _then(self._trees(columns, *tree_formats.from_xgboost(model)), expit), False
        if name == "LGBMClassifier":
            columns = self._with_codes(model, features)
            margin = self._trees(columns, tree_formats.from_lightgbm(model), 0)
            has_margin = hasattr(model, "decision_function")
            return margin if has_margin else _then(margin, expit), has_margin
        raise Unsupported(f"{type(model).__name__} has no compiled form")

    def _with_codes(self, model: Any, features: list[Feature]) -> list[Column]:
        coded = list(features)
        for at, categories in self._booster_categories[id(model)].items():
            codes = {category: float(code) for code, category in enumerate(categories)}
            coded[at] = look_up(features[at], codes, math.nan, math.nan)
        return numeric(coded)

    def _calibrated(self, fold: Any, features: list[Feature]) -> Scorer:
        response, (curve,) = self._response(fold.estimator, features)[0], fold.calibrators
        if fold.method == "sigmoid":
            return _then(response, lambda x: expit(-(curve.a_ * x + curve.b_)))
        if fold.method == "isotonic":
            return _then(response, lambda x: np.interp(x, curve.X_thresholds_, curve.y_thresholds_))
        raise Unsupported(f"{fold.method} calibration has no compiled form")

    def _linear(self, columns: list[Column], weights: Floats, bias: float) -> Scorer:
        terms: list[tuple[Column, float]] = []
        one_hot: dict[Column, dict[float, float]] = defaultdict(lambda: defaultdict(float))
        for column, weight in zip(columns, weights.tolist(), strict=True):
            if column.op == Op.EQUALS and isinstance(column.source, Column):
                one_hot[column.source][column.a] += weight
            else:
                terms.append((replace(column, refuses_gap=True, refuses_infinity=True), weight))
        # One lookup stands for all of a category's one-hot columns.
        terms += [(code.then(Op.LOOK_UP, pairs=pairs), 1) for code, pairs in one_hot.items()]
        program = Program([*self._inputs, *(column for column, _ in terms)])
        used = np.array([program.position[column] for column, _ in terms])
        factors, bias = np.array([weight for _, weight in terms], np.float64), float(bias)

        def add_up(values: Floats, totals: Floats) -> None:
            kernels.weigh(values, used, factors, bias, totals)

        def score(numbers: Floats, texts: Texts) -> Scores:
            totals, failures = scores = program.run(add_up, numbers, texts)
            for row in np.isnan(totals).nonzero()[0].tolist():  # terms can overflow both ways
                failures.setdefault(row, NOT_A_PROBABILITY)
            return scores

        return score

    def _trees(self, columns: list[Column], trees: Sequence[Tree], bias: float) -> Scorer:
        used = np.unique(np.concatenate([tree.feature[tree.splits()] for tree in trees]))
        widths = {t.feature[at]: len(subset) for t in trees for at, subset in t.subsets.items()}
        for feature, width in widths.items():
            columns[feature] = columns[feature].then(Op.CATEGORY, width - 1)
        # A lookup is kept even if no tree needs it, since it may refuse a row.
        lookups = [x for column in columns for x in column.lineage() if x.pairs]
        program = Program([*self._inputs, *lookups, *(columns[feature] for feature in used)])
        positions = np.array([program.position.get(column, 0) for column in columns])
        ensemble = Ensemble(trees, positions, float(bias))

        features, thresholds = map(np.concatenate, zip(*map(Tree.split_points, trees), strict=True))
        for feature in used:
            column = columns[feature]
            self.split_points[column.origin.name].append(
                column.inputs_giving(thresholds[features == feature])
            )
        return lambda numbers, texts: program.run(ensemble, numbers, texts)


def _as_float32(features: list[Feature], refuses_gap: bool = False) -> list[Column]:
    return [
        column.then(Op.FLOAT32, refuses_gap=refuses_gap, refuses_infinity=True)
        for column in numeric(features)
    ]


def _then(scorer: Scorer, function: Callable[[Floats], Floats]) -> Scorer:
    def score(numbers: Floats, texts: Texts) -> Scores:
        values, failures = scorer(numbers, texts)
        return Scores(function(values), failures)

    return score


def _average(scorers: list[Scorer]) -> Scorer:
    def score(numbers: Floats, texts: Texts) -> Scores:
        total, failures = np.zeros(len(numbers)), dict[int, str]()
        for scorer in scorers:
            scores = scorer(numbers, texts)
            total += scores.values
            failures |= scores.failures
        return Scores(total / len(scorers), failures)

    return score
