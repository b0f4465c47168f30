"""A sum of decision trees, laid out for the two tree kernels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fraudgate.models.compiled import kernels
from fraudgate.models.compiled.kernels import CROWN, CUT, EXIT, GAP_BIN, LANE, NODE, Records
from fraudgate.types import Bools, Bytes, Floats, Ints

MAX_SWEPT_SPLITS = 255  # so that a byte can number the exits
# Sweeping a split costs every row about a hundredth of what walking it costs one.
LEAST_SWEPT_TRAFFIC = 0.01
EDGES_A_LANE = GAP_BIN - 1
# The sweep visits every split, whatever the rows, so the walk is quicker for only a few.
MIN_SWEPT_ROWS = 20


@dataclass(frozen=True)
class Tree:
    """Arrays by node, root first. A row goes right when its feature exceeds the threshold."""

    left: Ints  # negative at a leaf
    right: Ints
    feature: Ints
    threshold: Floats
    gap_right: Bools
    value: Floats
    traffic: Floats  # how much of the training data passed through
    # For the nodes that split by category instead: whether each category goes right.
    subsets: Mapping[int, Bools] = field(default_factory=dict)

    def splits(self) -> Ints:
        return np.flatnonzero(self.left >= 0)

    def edges(self) -> tuple[Ints, Floats]:
        numeric = self.left >= 0
        numeric[list(self.subsets)] = False
        return self.feature[numeric], self.threshold[numeric]


class Ensemble:
    def __init__(self, trees: Sequence[Tree], positions: Ints, bias: float) -> None:
        """`positions` says where each feature lies among the columns."""
        self._bias = bias
        subsets = [np.zeros(GAP_BIN + 1, np.uint8)]  # number 0 stands for none
        packed, roots = [], [0]
        for tree in trees:
            packed.append(_pack(tree, positions, roots[-1], subsets))
            roots.append(roots[-1] + len(packed[-1]))
        self._roots, self._nodes = np.array(roots[:-1]), np.concatenate(packed, dtype=NODE)
        width = max(map(len, subsets))
        self._subsets = np.array([np.pad(subset, (0, width - len(subset))) for subset in subsets])
        self._sweep = None
        if width <= GAP_BIN + 1:
            in_crown = np.concatenate([_crown(tree) for tree in trees])
            self._sweep = _lay_out_sweep(self._roots, self._nodes, in_crown)

    def __call__(self, columns: Floats, totals: Floats) -> None:
        if self._sweep and len(totals) >= MIN_SWEPT_ROWS:
            kernels.sweep(columns, *self._sweep, self._nodes, self._subsets, self._bias, totals)
        else:
            kernels.walk(columns, self._roots, self._nodes, self._subsets, self._bias, totals)


def _places(tree: Tree) -> Ints:
    """Each node's position once siblings are put side by side."""
    splits, place = tree.splits(), np.zeros(len(tree.left), np.int64)
    place[tree.left[splits]] = 1 + 2 * np.arange(len(splits))
    place[tree.right[splits]] = place[tree.left[splits]] + 1
    return place


def _pack(tree: Tree, positions: Ints, root: int, subsets: list[Bytes]) -> Records:
    splits, place = tree.splits(), _places(tree)
    reached = np.concatenate([[0], tree.left[splits], tree.right[splits]])
    nodes = np.zeros(len(reached), NODE)
    nodes["threshold"][place[reached]] = tree.value[reached]
    nodes["threshold"][place[splits]] = tree.threshold[splits]
    nodes["left"][place[splits]] = root + place[tree.left[splits]]
    nodes["column"][place[splits]] = positions[tree.feature[splits]]
    nodes["gap_right"][place[splits]] = tree.gap_right[splits]
    for node, goes_right in tree.subsets.items():
        nodes["subset"][place[node]] = len(subsets)
        # The last entry answers for a gap.
        subset = np.zeros(max(len(goes_right), GAP_BIN) + 1, np.uint8)
        subset[: len(goes_right)], subset[-1] = goes_right, tree.gap_right[node]
        subsets.append(subset)
    return nodes


def _crown(tree: Tree) -> Bools:
    """Which packed nodes to sweep: all splits of a small tree, and the busiest of a large one."""
    splits, place = tree.splits(), _places(tree)
    in_crown = np.zeros(2 * len(splits) + 1, np.bool_)
    if len(splits) > MAX_SWEPT_SPLITS:
        splits = splits[np.argsort(-tree.traffic[splits], kind="stable")[:MAX_SWEPT_SPLITS]]
        splits = splits[tree.traffic[splits] >= LEAST_SWEPT_TRAFFIC * tree.traffic[0]]
    in_crown[place[splits]] = True
    return in_crown


def _lay_out_sweep(
    roots: Ints, nodes: Records, in_crown: Bools
) -> tuple[Records, Floats, Records, Records, Records]:
    lanes, edges, lane_of, bin_of = _lay_out_lanes(nodes[in_crown])
    splits = zip(lane_of, nodes["subset"][in_crown].tolist(), bin_of, strict=True)
    split_at = dict(zip(np.flatnonzero(in_crown).tolist(), splits, strict=True))
    left, value = nodes["left"], nodes["threshold"]
    cuts: list[tuple[int, ...]] = []
    exits, crowns = [], []

    def visit(node: int, first_exit: int) -> int:
        """List a subtree's splits, parents first, and return the number of the exit after it."""
        if node not in split_at:
            exits.append((value[node], node))
            return first_exit + 1
        at, child = len(cuts), int(left[node])
        right_exit = visit(child, first_exit)
        cuts.insert(at, (*split_at[node], first_exit, right_exit))
        return visit(child + 1, right_exit)

    for root in roots.tolist():
        count = visit(root, 0)
        crowns.append((len(cuts), not any(left[node] for _, node in exits[-count:])))
    return lanes, edges, np.array(cuts, CUT), np.array(crowns, CROWN), np.array(exits, EXIT)


def _lay_out_lanes(nodes: Records) -> tuple[Records, Floats, list[int], list[int]]:
    """A lane ranks one column among its thresholds, in a byte; a column with many gets several.

    Each lane is kept twice, with gaps ranked highest and lowest, so a split need not test for them.
    """
    lanes: list[tuple[int, int, int]] = []
    edges: list[float] = []
    lane_of, bin_of = np.zeros((2, len(nodes)), np.int64)

    def add_lane(column: int, limits: Floats) -> None:
        # A search tree stored level by level from index 1, which is searched without branching.
        depth = len(limits).bit_length()
        padded = np.pad(limits, (1, 2**depth - len(limits) - 1), constant_values=math.inf)
        lanes.append((column, len(edges), depth))
        edges.append(math.nan)
        for level in reversed(range(depth)):
            edges.extend(padded[2**level :: 2 ** (level + 1)])

    by_category = nodes["subset"] != 0
    for column in np.unique(nodes["column"]).tolist():
        on_column = nodes["column"] == column
        if (on_column & by_category).any():
            lane_of[on_column & by_category] = 2 * len(lanes)
            add_lane(column, np.arange(0.5, EDGES_A_LANE, dtype=np.float64))
        splits = np.flatnonzero(on_column & ~by_category)
        limits, rank = np.unique(nodes["threshold"][splits], return_inverse=True)
        gaps_low = ~nodes["gap_right"][splits]
        lane_of[splits] = 2 * (len(lanes) + rank // EDGES_A_LANE) + gaps_low
        bin_of[splits] = rank % EDGES_A_LANE + gaps_low
        for start in range(0, len(limits), EDGES_A_LANE):
            add_lane(column, limits[start : start + EDGES_A_LANE])
    return np.array(lanes, LANE), np.array(edges, np.float64), lane_of.tolist(), bin_of.tolist()
