"""Each library's trees, read into one form."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fraudgate.models.compiled.columns import Unsupported
from fraudgate.models.compiled.ensemble import Tree
from fraudgate.types import Bools, Floats


def from_sklearn(tree: Any, values: Floats) -> Tree:
    return Tree(
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.threshold,
        tree.missing_go_to_left == 0,
        values,
        tree.n_node_samples,
    )


def from_histogram_boosting(predictor: Any) -> Tree:
    nodes = predictor.nodes
    goes_left = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), 1, bitorder="little")
    by_category = np.flatnonzero(nodes["is_categorical"] > nodes["is_leaf"])
    return Tree(
        np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        nodes["right"],
        nodes["feature_idx"],
        nodes["num_threshold"],
        nodes["missing_go_to_left"] == 0,
        nodes["value"],
        nodes["count"].astype(np.float64),
        {at: goes_left[nodes["bitset_idx"][at], :255] == 0 for at in by_category.tolist()},
    )


def from_xgboost(model: Any) -> tuple[list[Tree], float]:
    """The trees that `predict_proba` uses, and the log odds to which they add."""
    booster = model.get_booster()
    if hasattr(model, "best_iteration"):
        booster = booster[: model.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    kind = learner["gradient_booster"]["name"], learner["objective"]["name"]
    if kind != ("gbtree", "binary:logistic") or not math.isnan(model.missing):
        raise Unsupported("this kind of XGBoost model has no compiled form")
    dumps = learner["gradient_booster"]["model"]["trees"]
    width = _width(dump["categories"] for dump in dumps)
    trees = []
    for dump in dumps:
        conditions = np.array(dump["split_conditions"], np.float32).astype(np.float64)
        spans = (dump[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
        tree = Tree(
            np.array(dump["left_children"]),
            np.array(dump["right_children"]),
            np.array(dump["split_indices"]),
            np.nextafter(conditions, -math.inf),  # XGBoost sends a tie to the right
            np.array(dump["default_left"]) == 0,
            conditions,
            np.array(dump["sum_hessian"]),
            {
                at: _members(dump["categories"][start : start + size], width)
                for at, start, size in zip(*spans, strict=True)
            },
        )
        trees.append(tree)
    base_rate = float(learner["learner_model_param"]["base_score"].strip("[]"))
    return trees, math.log(base_rate / (1 - base_rate))


def from_lightgbm(model: Any) -> list[Tree]:
    dump = model.booster_.dump_model()
    is_plain = dump["objective"] == "binary sigmoid:1" and not dump["average_output"]
    if not is_plain or any(
        model.booster_.params.get(x) for x in ("zero_as_missing", "linear_tree")
    ):
        raise Unsupported("this kind of LightGBM model has no compiled form")
    listed = [_list_nodes(tree["tree_structure"]) for tree in dump["tree_info"]]
    width = _width(node["members"] for nodes in listed for node in nodes if "members" in node)
    return [
        Tree(
            np.array([node.get("left", -1) for node in nodes]),
            np.array([node.get("left", -1) + 1 for node in nodes]),
            np.array([node.get("split_feature", 0) for node in nodes]),
            np.array([node.get("threshold", 0) for node in nodes], np.float64),
            np.array([node.get("gap_right", False) for node in nodes]),
            np.array([node.get("leaf_value", 0) for node in nodes], np.float64),
            np.array([node.get("internal_count", 0) for node in nodes]),
            {at: ~_members(n["members"], width) for at, n in enumerate(nodes) if "members" in n},
        )
        for nodes in listed
    ]


def _list_nodes(root: dict[str, Any]) -> list[dict[str, Any]]:
    nodes = [root]
    for node in nodes:
        if "left_child" not in node:
            continue
        node["left"] = len(nodes)
        nodes += [node["left_child"], node["right_child"]]
        if node["decision_type"] == "==":
            node["members"] = [int(category) for category in node.pop("threshold").split("||")]
            node["gap_right"] = True
        elif node["missing_type"] == "None":  # no gaps in training, so one counts as zero
            node["gap_right"] = node["threshold"] < 0
        else:
            node["gap_right"] = not node["default_left"]
    return nodes


def _width(category_lists: Iterable[list[int]]) -> int:
    """Room for every category that a split names, and one more for all the others."""
    width = max((max(categories, default=0) for categories in category_lists), default=0) + 2
    if width > 2**14:
        raise Unsupported("its category codes are too large for the compiled form")
    return width


def _members(categories: list[int], width: int) -> Bools:
    members = np.zeros(width, np.bool_)
    members[categories] = True
    return members
