import json
import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate import FraudgateError, Policy, Segmentation, read_policy, write_policy
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Override

NOW = datetime(2026, 6, 1, tzinfo=UTC)
SEGMENTATION = Segmentation(field="kind", band_edges=(10, 99.5))
thresholds = st.none() | st.sampled_from([0.0, 0.25, 0.5, 1.0])
names = st.sampled_from([f"{v}/{b}" for v in ("*", "a", "b/c") for b in ("*", *SEGMENTATION.bands)])
policies = st.builds(
    Policy,
    segmentation=st.just(SEGMENTATION),
    default=thresholds,
    thresholds=st.dictionaries(names, thresholds),
    overrides=st.dictionaries(
        names, st.builds(Override, threshold=thresholds, at_most=st.booleans()), max_size=3
    ),
)


def decide_one(policy, score, amount, value, now=NOW, decider=None):
    decider = decider or Decider(policy)
    decisions = decider.decide(np.array([score]), np.array([amount]), [value], now)
    return decisions.threshold[0], decisions.blocked[0]


@given(
    policies,
    st.sampled_from([0, 0.25, 0.3, 1]),
    st.sampled_from([(0, "0-10"), (9.99, "0-10"), (10, "10-99.5"), (99.5, "99.5+")]),
    st.sampled_from(["a", "b/c", "unseen", "", None]),
)
def test_the_most_specific_override_then_threshold_then_default(policy, score, amount, value):
    amount, band = amount
    order = [f"{value}/{band}", f"{value}/*", f"*/{band}", "*/*"]
    found = next((policy.thresholds[n] for n in order if n in policy.thresholds), policy.default)
    expected = math.inf if found is None else found
    for override in [policy.overrides[name] for name in order if name in policy.overrides][:1]:
        own = math.inf if override.threshold is None else override.threshold
        expected = min(own, expected) if override.at_most else own

    assert decide_one(policy, score, amount, value) == (expected, score >= expected)


def test_an_override_expires_under_a_running_decider():
    hour = timedelta(hours=1)
    policy = Policy(default=0.5, overrides={"*/*": Override(threshold=0.1, expires_at=NOW + hour)})
    decider = Decider(policy)

    assert decide_one(policy, 0.3, 5, None, NOW, decider) == (0.1, True)
    assert decide_one(policy, 0.3, 5, None, NOW + hour, decider) == (0.5, False)


@given(policies)
def test_a_policy_survives_its_file(tmp_path_factory, policy):
    file = tmp_path_factory.getbasetemp() / "round-trip.json"
    write_policy(policy, file)

    assert read_policy(file) == policy


def test_a_short_form_as_notepad_saves_it(tmp_path):
    table = {"travel": 0.1, "100-250": None, "default": 1}
    (tmp_path / "t.json").write_text(json.dumps(table), encoding="utf-8-sig")

    policy = read_policy(tmp_path / "t.json")

    assert (policy.default, policy.thresholds) == (1, {"travel/*": 0.1, "*/100-250": None})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"threshold": NaN}', "finite"),
        ('{"threshold": 18}', "less than or equal to 1"),
        ('{"threshold": true}', "valid number"),
        ('{"travel": 0.1}', 'needs a "default"'),
        ('{"travel/100-205": 0.1, "default": 0.2}', "did you mean 'travel/100-250'"),
        ('{"travel": 0.1, "travel/*": 0.2, "default": 0.2}', "same segment"),
        ('{"travel": 0.1, "travel": 0.2, "default": 0.2}', "'travel' appears twice"),
        ('{"format": 3}', "needs a newer fraudgate"),
        ('{"format": 1, "default": 0.1, "treshold": 1}', "treshold: unknown key"),
        ("[0.1]", "JSON object"),
        ("{", "line 1"),
        pytest.param("[" * 100_000, "recursion", id="too deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "t.json").write_text(text)

    with pytest.raises(FraudgateError, match=cause):
        read_policy(tmp_path / "t.json")
