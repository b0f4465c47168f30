"""A scikit-learn classifier that predicts with the threshold of least cost."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import StratifiedShuffleSplit, check_cv
from sklearn.utils import _safe_indexing, check_consistent_length, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fraudgate.errors import FraudgateError
from fraudgate.optimise.limits import optimal_threshold_within_limits
from fraudgate.optimise.rows import Details
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.records.values import NO, YES
from fraudgate.types import Floats, Ints


def _estimator_has(method: str) -> Callable[["CostThresholdClassifier"], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class CostThresholdClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Tune a binary classifier's threshold exactly, on scores it was not trained on.

    `cv`, `refit`, `response_method`, `n_jobs` and `random_state` mean what they do in
    `TunedThresholdClassifierCV`. Fraud is `pos_label`. By default it is the class that words such
    as "fraud" and "legit" point to, or else the second of `classes_`.

    As there, `predict_proba` and `decision_function` are the inner estimator's, to be compared
    with `best_threshold_`. With `centred=True` they are instead moved, in the same order, so that
    the threshold falls at 0.5 and at 0, as generic code may assume.

    Fitting sets `estimator_`, `best_threshold_` and `best_score_`, minus the mean cost of a row.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        cost: CostMatrix | None = None,
        limits: Limits | None = None,
        pos_label: Any = None,
        cv: Any = None,
        refit: bool = True,
        response_method: str = "auto",
        centred: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.cost = cost
        self.limits = limits
        self.pos_label = pos_label
        self.cv = cv
        self.refit = refit
        self.response_method = response_method
        self.centred = centred
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        amounts: ArrayLike | None = None,
        segments: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        days: float | None = None,
        **params: Any,
    ) -> Self:
        """`amounts` and `segments` price each row, and `days` is the time that the rows span.

        Other keywords go to the estimator's `fit`. A `sample_weight` also weights the costs.
        """
        labels = column_or_1d(y, warn=True)
        if (target := type_of_target(labels, "y", raise_unknown=True)) != "binary":
            raise FraudgateError(f"Only binary classification is supported, and y is {target}.")
        X, labels = indexable(X, labels)
        check_consistent_length(labels, amounts, segments)
        if self.cv == "prefit":
            check_is_fitted(self.estimator)
            self.estimator_, tested = self.estimator, np.arange(len(labels))
            scores = self._response(self.estimator_, X)
        else:
            tested, scores = self._fit_folds(X, labels, groups, params)

        def of_tested(values: ArrayLike | None) -> NDArray[Any] | None:
            return None if values is None else np.asarray(values)[tested]

        weights = of_tested(params.get("sample_weight"))
        self.best_threshold_, cost = optimal_threshold_within_limits(
            labels[tested] == self.classes_[self._fraud_at],
            scores,
            self.cost,
            limits=self.limits or Limits(),
            days=days and days * len(tested) / len(labels),
            **Details(amounts=of_tested(amounts), segments=of_tested(segments), weights=weights),
        )
        self.best_score_ = -cost / (len(tested) if weights is None else weights.sum())
        return self

    def _fit_folds(
        self, X: Any, y: NDArray[Any], groups: ArrayLike | None, params: dict[str, Any]
    ) -> tuple[Ints, Floats]:
        """Set `estimator_`, and return the held-out rows of every fold with their scores."""
        if len(np.unique(y)) < 2:
            raise FraudgateError("y has only one class, and a threshold needs two")
        if isinstance(self.cv, Real) and not isinstance(self.cv, Integral):
            splitter = StratifiedShuffleSplit(1, test_size=self.cv, random_state=self.random_state)
        else:
            splitter = check_cv(self.cv, y, classifier=True)
        folds = list(splitter.split(X, y, groups))
        if not self.refit and len(folds) > 1:
            raise FraudgateError("refit=False needs a single split, or cv='prefit'")
        fitted = Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_on)(clone(self.estimator), X, y, train, params) for train, _ in folds
        )
        self.estimator_ = clone(self.estimator).fit(X, y, **params) if self.refit else fitted[0]
        scores = [
            self._response(estimator, _safe_indexing(X, test))
            for estimator, (_, test) in zip(fitted, folds, strict=True)
        ]
        return np.concatenate([test for _, test in folds]), np.concatenate(scores)

    @property
    def _uses_probabilities(self) -> bool:
        if self.response_method not in ("auto", "predict_proba", "decision_function"):
            raise FraudgateError(
                "response_method is 'auto', 'predict_proba' or 'decision_function'"
            )
        if self.response_method == "auto":
            return hasattr(self.estimator, "predict_proba")
        return self.response_method == "predict_proba"

    @property
    def _fraud_at(self) -> int:
        classes = self.classes_.tolist()
        if self.pos_label is not None:
            if self.pos_label not in classes:
                raise FraudgateError(f"pos_label is {self.pos_label!r}, not one of {classes}")
            return int(classes.index(self.pos_label))
        first, second = (str(name).strip().lower() for name in classes)
        return 0 if not first.isdigit() and (first in YES or second in NO) else 1

    def _response(self, estimator: Any, X: Any) -> Floats:
        if self._uses_probabilities:
            return np.asarray(estimator.predict_proba(X)[:, self._fraud_at], np.float64)
        towards_second = np.asarray(estimator.decision_function(X), np.float64)
        return towards_second if self._fraud_at else -towards_second

    def predict(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        flagged = self._response(self.estimator_, X) >= self.best_threshold_
        return self.classes_.take(np.where(flagged, self._fraud_at, 1 - self._fraud_at))

    @available_if(_estimator_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._margin(X) if self.centred else self.estimator_.decision_function(X)

    @available_if(_estimator_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self)
        if not self.centred:
            return self.estimator_.predict_proba(X)
        margin = self._margin(X)
        return np.column_stack((0.5 - margin / 2, 0.5 + margin / 2))

    @available_if(_estimator_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        return np.log(self.predict_proba(X))

    def _margin(self, X: Any) -> Floats:
        """From -1 to 1, and positive exactly where the second class is predicted."""
        sign = 1 if self._fraud_at else -1
        scores = self._response(self.estimator_, X)
        if np.isinf(self.best_threshold_):
            return sign * (scores / (2 + 2 * abs(scores)) - 0.5)
        above = scores - self.best_threshold_
        # A score at the threshold is flagged, so it must come out above zero.
        above += np.where(above >= 0, 1e-12, 0)
        return sign * above / (1 + abs(above))

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self.estimator_.classes_)

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return np.asarray(self.estimator_.feature_names_in_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True  # it minimises cost, at the expense of accuracy
        return tags


def _fit_on(estimator: Any, X: Any, y: NDArray[Any], rows: Ints, params: dict[str, Any]) -> Any:
    def of_rows(value: Any) -> Any:
        is_per_row = hasattr(value, "__array__") or isinstance(value, list)
        return np.asarray(value)[rows] if is_per_row and np.shape(value) == y.shape else value

    per_fold = {name: of_rows(value) for name, value in params.items()}
    return estimator.fit(_safe_indexing(X, rows), y[rows], **per_fold)
