"""A sum of decision trees, laid out for the two tree kernels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fraudgate.models.compiled import kernels
from fraudgate.models.compiled.kernels import BINNING, EXIT, GAP_BIN, NODE, SPLIT, TREE_TOP, Records
from fraudgate.types import Bools, Bytes, Floats, Ints

MAX_SWEPT_SPLITS = 255  # so that a byte can number the exits
# Sweeping a split costs every row about a hundredth of what walking it costs one.
LEAST_SWEPT_SHARE = 0.01
EDGES_A_BINNING = GAP_BIN - 1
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
    samples: Floats  # how much of the training data passed through
    # For the nodes that split by category instead: whether each category goes right.
    subsets: Mapping[int, Bools] = field(default_factory=dict)

    def splits(self) -> Ints:
        return np.flatnonzero(self.left >= 0)

    def split_points(self) -> tuple[Ints, Floats]:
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
            is_swept = np.concatenate([_swept_nodes(tree) for tree in trees])
            self._sweep = _lay_out_sweep(self._roots, self._nodes, is_swept)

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


def _swept_nodes(tree: Tree) -> Bools:
    """Which packed nodes to sweep: all splits of a small tree, and the busiest of a large one."""
    splits, place = tree.splits(), _places(tree)
    is_swept = np.zeros(2 * len(splits) + 1, np.bool_)
    if len(splits) > MAX_SWEPT_SPLITS:
        splits = splits[np.argsort(-tree.samples[splits], kind="stable")[:MAX_SWEPT_SPLITS]]
        splits = splits[tree.samples[splits] >= LEAST_SWEPT_SHARE * tree.samples[0]]
    is_swept[place[splits]] = True
    return is_swept


def _lay_out_sweep(
    roots: Ints, nodes: Records, is_swept: Bools
) -> tuple[Records, Floats, Records, Records, Records]:
    binnings, edges, binning_of, bin_of = _lay_out_binnings(nodes[is_swept])
    splits = zip(binning_of, nodes["subset"][is_swept].tolist(), bin_of, strict=True)
    split_at = dict(zip(np.flatnonzero(is_swept).tolist(), splits, strict=True))
    left, value = nodes["left"], nodes["threshold"]
    ordered: list[tuple[int, ...]] = []
    exits, tops = [], []

    def visit(node: int, first_exit: int) -> int:
        """List a subtree's splits, parents first, and return the number of the exit after it."""
        if node not in split_at:
            exits.append((value[node], node))
            return first_exit + 1
        at, child = len(ordered), int(left[node])
        right_exit = visit(child, first_exit)
        ordered.insert(at, (*split_at[node], first_exit, right_exit))
        return visit(child + 1, right_exit)

    for root in roots.tolist():
        count = visit(root, 0)
        tops.append((len(ordered), not any(left[node] for _, node in exits[-count:])))
    return (
        binnings,
        edges,
        np.array(ordered, SPLIT),
        np.array(tops, TREE_TOP),
        np.array(exits, EXIT),
    )


def _lay_out_binnings(nodes: Records) -> tuple[Records, Floats, list[int], list[int]]:
    """A binning ranks a column among its thresholds, in a byte; a column with many gets several.

    Each is kept twice, with gaps ranked highest and lowest, so a split need not test for them.
    """
    binnings: list[tuple[int, int, int]] = []
    edges: list[float] = []
    binning_of, bin_of = np.zeros((2, len(nodes)), np.int64)

    def add_binning(column: int, limits: Floats) -> None:
        # A search tree stored level by level from index 1, which is searched without branching.
        depth = len(limits).bit_length()
        padded = np.pad(limits, (1, 2**depth - len(limits) - 1), constant_values=math.inf)
        binnings.append((column, len(edges), depth))
        edges.append(math.nan)
        for level in reversed(range(depth)):
            edges.extend(padded[2**level :: 2 ** (level + 1)])

    by_category = nodes["subset"] != 0
    for column in np.unique(nodes["column"]).tolist():
        on_column = nodes["column"] == column
        if (on_column & by_category).any():
            binning_of[on_column & by_category] = 2 * len(binnings)
            add_binning(column, np.arange(0.5, EDGES_A_BINNING, dtype=np.float64))
        splits = np.flatnonzero(on_column & ~by_category)
        limits, rank = np.unique(nodes["threshold"][splits], return_inverse=True)
        gaps_low = ~nodes["gap_right"][splits]
        binning_of[splits] = 2 * (len(binnings) + rank // EDGES_A_BINNING) + gaps_low
        bin_of[splits] = rank % EDGES_A_BINNING + gaps_low
        for start in range(0, len(limits), EDGES_A_BINNING):
            add_binning(column, limits[start : start + EDGES_A_BINNING])
    return (
        np.array(binnings, BINNING),
        np.array(edges, np.float64),
        binning_of.tolist(),
        bin_of.tolist(),
    )
