"""A sum of decision trees, laid out for the two tree kernels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fraudgate.models.compiled import kernels
from fraudgate.models.compiled.kernels import CUT, GAP_BIN, LANE, NODE, Records
from fraudgate.schema import Bools, Floats, Ints

MAX_SWEPT_LEAVES = 256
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
    # For the nodes that split by category instead: whether each category goes right.
    subsets: Mapping[int, Bools] = field(default_factory=dict)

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
        if width <= GAP_BIN + 1 and max(map(len, packed)) < 2 * MAX_SWEPT_LEAVES:
            self._sweep = (*_lay_out_sweep(self._roots, self._nodes), self._subsets, bias)

    def __call__(self, columns: Floats, totals: Floats) -> None:
        if self._sweep and len(totals) >= MIN_SWEPT_ROWS:
            kernels.sweep(columns, *self._sweep, totals)
        else:
            kernels.walk(columns, self._roots, self._nodes, self._subsets, self._bias, totals)


def _pack(tree: Tree, positions: Ints, root: int, subsets: list[kernels.Bytes]) -> Records:
    splits = np.flatnonzero(tree.left >= 0)
    first_child = 1 + 2 * np.arange(len(splits))
    place = np.zeros(len(tree.left), np.int64)
    place[tree.left[splits]], place[tree.right[splits]] = first_child, first_child + 1
    reached = np.concatenate([[0], tree.left[splits], tree.right[splits]])
    nodes = np.zeros(len(reached), NODE)
    nodes["threshold"][place[reached]] = tree.value[reached]
    nodes["threshold"][place[splits]] = tree.threshold[splits]
    nodes["left"][place[splits]] = root + first_child
    nodes["column"][place[splits]] = positions[tree.feature[splits]]
    nodes["gap_right"][place[splits]] = tree.gap_right[splits]
    for node, goes_right in tree.subsets.items():
        nodes["subset"][place[node]] = len(subsets)
        # The last entry answers for a gap.
        subset = np.zeros(max(len(goes_right), GAP_BIN) + 1, np.uint8)
        subset[: len(goes_right)], subset[-1] = goes_right, tree.gap_right[node]
        subsets.append(subset)
    return nodes


def _lay_out_sweep(roots: Ints, nodes: Records) -> tuple[Records, Floats, Records, Ints, Floats]:
    lanes, edges, lane_of, bin_of = _lay_out_lanes(nodes)
    left, subset = nodes["left"].tolist(), nodes["subset"].tolist()
    cuts: list[tuple[int, int, int, int, int]] = []
    leaves, tree_ends = [], []

    def visit(node: int, first_leaf: int) -> int:
        """List a subtree's splits, parents first, and return the number of the leaf after it."""
        if not left[node]:
            leaves.append(node)
            return first_leaf + 1
        at = len(cuts)
        right_leaf = visit(left[node], first_leaf)
        cuts.insert(at, (lane_of[node], subset[node], bin_of[node], first_leaf, right_leaf))
        return visit(left[node] + 1, right_leaf)

    for root in roots.tolist():
        visit(root, 0)
        tree_ends.append(len(cuts))
    return lanes, edges, np.array(cuts, CUT), np.array(tree_ends), nodes["threshold"][leaves]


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

    is_split, by_category = nodes["left"] != 0, nodes["subset"] != 0
    for column in np.unique(nodes["column"][is_split]).tolist():
        on_column = is_split & (nodes["column"] == column)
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
