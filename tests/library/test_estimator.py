import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer
from sklearn.model_selection import TimeSeriesSplit, TunedThresholdClassifierCV, cross_val_predict
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from fraudgate import (
    CostMatrix,
    CostThresholdClassifier,
    Limits,
    expected_cost,
    optimal_threshold_by_cost,
)

X, Y = make_classification(600, weights=[0.9], flip_y=0.05, random_state=0)


def run_checks(centred, **options):
    with threadpool_limits(1), np.errstate(invalid="ignore"):
        estimator = CostThresholdClassifier(LogisticRegression(), cv=2, centred=centred)
        return {each["status"] for each in check_estimator(estimator, on_skip=None, **options)}


def test_centred_outputs_pass_every_scikit_learn_check():
    assert run_checks(centred=True) - {"skipped"} == {"passed"}


def test_raw_outputs_need_the_one_exemption_that_any_moved_threshold_does():
    exempt = {"check_classifiers_train": "takes the threshold to be 0.5"}

    statuses = run_checks(centred=False, expected_failed_checks=exempt)

    assert statuses - {"skipped"} == {"passed", "xfail"}


def test_it_stands_in_for_scikit_learns_tuner_and_costs_no_more():
    fitted = LogisticRegression().fit(X, Y)
    scoring = make_scorer(expected_cost, greater_is_better=False)
    theirs = TunedThresholdClassifierCV(fitted, scoring=scoring, cv="prefit", refit=False).fit(X, Y)

    ours = CostThresholdClassifier(fitted, cv="prefit", refit=False).fit(X, Y)

    assert np.array_equal(ours.predict_proba(X), theirs.predict_proba(X))
    assert np.array_equal(ours.predict(X), ours.predict_proba(X)[:, 1] >= ours.best_threshold_)
    assert -ours.best_score_ * len(Y) == pytest.approx(expected_cost(Y, ours.predict(X)))
    assert expected_cost(Y, ours.predict(X)) <= expected_cost(Y, theirs.predict(X))


def test_the_threshold_comes_from_held_out_scores_priced_by_amount():
    amounts, cost = np.random.default_rng(0).lognormal(3, 1, len(Y)), CostMatrix("amount")
    held_out = cross_val_predict(LogisticRegression(), X, Y, method="predict_proba")[:, 1]

    tuned = CostThresholdClassifier(LogisticRegression(), cost=cost).fit(X, Y, amounts=amounts)

    best = optimal_threshold_by_cost(Y, held_out, cost, amounts=amounts)
    assert tuned.best_threshold_ == pytest.approx(best.threshold)


@pytest.mark.parametrize("cv", [3, 0.3, TimeSeriesSplit(3)])
def test_any_split_works_with_named_classes_and_no_probabilities(cv):
    named = np.array(["good", "stolen"])[Y]
    tuned = CostThresholdClassifier(RidgeClassifier(), cv=cv, random_state=0)

    predicted = tuned.fit(X, named, sample_weight=np.ones(len(Y))).predict(X)

    assert not hasattr(tuned, "predict_proba")
    assert np.array_equal(
        predicted == "stolen", tuned.decision_function(X) >= tuned.best_threshold_
    )


@pytest.mark.parametrize("flag_rate", [0, 0.05])
def test_limits_hold_and_centred_outputs_agree_with_predictions(flag_rate):
    options = {"limits": Limits(max_flag_rate=flag_rate), "cv": "prefit", "centred": True}
    tuned = CostThresholdClassifier(LogisticRegression().fit(X, Y), **options).fit(X, Y)

    predicted = tuned.predict(X)

    assert flag_rate / 2 <= predicted.mean() <= flag_rate
    assert np.array_equal(predicted, tuned.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize("inner", [LogisticRegression(), RidgeClassifier()])
@pytest.mark.parametrize(("fraud", "good", "named"), [("fraud", "legit", None), ("a", "b", "a")])
def test_fraud_may_be_the_first_class(inner, fraud, good, named):
    expected = CostThresholdClassifier(inner).fit(X, Y).predict(X) == 1
    classifier = CostThresholdClassifier(inner, pos_label=named, centred=True)
    classifier.fit(X, np.where(Y, fraud, good))
    assert (classifier.predict(X) == fraud).tolist() == expected.tolist()
    assert (classifier.decision_function(X) < 0).tolist() == expected.tolist()
