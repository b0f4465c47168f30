"""The library as a user meets it: edge cases, errors, imports and the manual."""

import math
import re
import subprocess
import sys
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fraudgate
from fraudgate import (
    CostMatrix,
    FraudgateError,
    best_recall_at_precision,
    expected_cost,
    optimal_threshold_by_cost,
)


@pytest.mark.parametrize(
    ("y", "scores", "optimum"),
    [
        ([0, 0], [0.2, 0.9], (math.inf, 0)),
        ([1, 1], [0.2, 0.9], (0.2, 0)),
        ([0, 1], [0.5, 0.5], (0.5, 5)),
        ([0] * 30 + [1], [0.5] * 31, (math.inf, 120)),
    ],
)
def test_one_class_and_constant_scores_get_the_true_optimum(y, scores, optimum):
    assert optimal_threshold_by_cost(y, scores) == optimum


@pytest.mark.parametrize("vector", [list, np.array, pd.Series, pl.Series])
def test_costs_by_segment_and_band_from_any_kind_of_array(vector):
    cost = CostMatrix("amount", segments={"7": {"cost_fn": 1}, "*/100-250": {"cost_fn": 30}})
    details = {"amounts": vector([120.0, 120.0, 4.0]), "segments": vector([7, None, 8])}

    assert expected_cost(vector([1, 1, 1]), vector([False] * 3), cost, **details) == 1 + 30 + 4


@pytest.mark.parametrize(
    ("y", "scores", "options", "cause"),
    [
        ([], [], {}, "y_true is empty"),
        ([0, 1], [0.1], {}, "lengths differ"),
        ([0, 1], [0.1, math.nan], {}, r"y_proba\[1\] is nan"),
        ([0, math.nan], [0.1, 0.2], {}, r"y_true\[1\] is nan"),
        ([-1, 1], [0.1, 0.2], {}, r"binary.*y_true\[0\] is -1"),
        ([0, 0.5], [0.1, 0.2], {}, "binary"),
        (["no", "yes"], [0.1, 0.2], {}, "must hold numbers"),
        ([0, 1], [[0.9, 0.1], [0.2, 0.8]], {}, "predict_proba"),
        ([0, 1], [0.1, 0.2], {"amounts": [1, -2]}, r"amounts\[1\] is negative"),
        ([0, 1], [0.1, 0.2], {"weights": [0, 0]}, "all zero"),
        ([0, 1], [0.1, 0.2], {"cost": CostMatrix("amount")}, "pass `amounts`"),
        ([0, 1], [0.1, 0.2], {"cost": CostMatrix(segments={"a": {"cost_fp": 1}})}, "`segments`"),
    ],
)
def test_bad_input_names_its_cause(y, scores, options, cause):
    with pytest.raises(FraudgateError, match=cause):
        optimal_threshold_by_cost(y, scores, **options)


def test_an_unmet_limit_says_what_can_be_met():
    with pytest.raises(FraudgateError, match=r"precision of 0.9; the best is 0.6666"):
        best_recall_at_precision([0, 1, 1, 0], [0.1, 0.2, 0.3, 0.4], 0.9)


def test_costs_are_frozen():
    with pytest.raises(FrozenInstanceError):
        CostMatrix().cost_fp = 1


def test_the_library_imports_only_what_a_name_needs():
    script = """
import sys, fraudgate
fraudgate.optimal_threshold_by_cost([0, 1], [0.1, 0.9]), fraudgate.Policy
assert not {"sklearn", "polars", "numba", "scipy"} & set(sys.modules)
from fraudgate import *
assert not {"aiokafka", "faust", "redis", "fastapi", "fraudgate_stream"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not hasattr(fraudgate, "no_such_name")


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "thresholds.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)

    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})

    assert fraudgate.read_policy("threshold.json").thresholds
