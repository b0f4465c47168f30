"""The numba kernels. They work on `columns`, an array with one row for each feature.

They share one file because numba's cache notices changes only in a function's own file. Indices
are unsigned where they can be, which spares a test for negative ones on every access.
"""

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fraudgate.jit import kernel
from fraudgate.types import Bytes, Floats, Ints

Records: TypeAlias = NDArray[Any]


class Op(IntEnum):
    """What a step does to each value `x` of its source column, given its constants `a` and `b`."""

    NUMBER = 0  # the caller's number input
    TEXT = 1  # the caller's text input, already looked up
    FILL = 2  # a in place of a gap
    REPLACE = 3  # b in place of a
    IS_GAP = 4
    EQUALS = 5  # x == a
    STANDARDISE = 6  # (x - a) / b
    RESCALE = 7  # x * a + b
    CLIP = 8  # between a and b
    LOG1P = 9
    FLOAT32 = 10
    LOOK_UP = 11  # among the step's sorted (key, value) pairs; a when absent, b for a gap
    CATEGORY = 12  # a whole number from 0 to a, with a for any other


STEP = np.dtype(
    [(name, "f8") for name in ("a", "b")]
    + [(name, "u4") for name in ("op", "source", "pairs_start", "pairs_end")]
    + [(name, "?") for name in ("refuses_gap", "refuses_infinity")],
    align=True,
)
# A split's children lie side by side. A leaf has left = 0 and keeps its value in `threshold`.
NODE = np.dtype(
    [("threshold", "f8"), ("left", "u4"), ("column", "u4"), ("subset", "u4"), ("gap_right", "?")],
    align=True,
)
BINNING = np.dtype([("column", "u4"), ("edge_start", "u4"), ("depth", "u4")])
SPLIT = np.dtype(
    [
        ("binning", "u4"),
        ("subset", "u4"),
        ("bin", "u1"),
        ("first_exit", "u1"),
        ("right_exit", "u1"),
    ],
    align=True,
)
# The part of a tree that is swept. That is all of a small tree, whose exits are then its leaves.
TREE_TOP = np.dtype([("split_end", "u4"), ("is_whole", "?")], align=True)
EXIT = np.dtype([("value", "f8"), ("node", "u4")], align=True)
GAP_BIN = 255
VECTOR = 64  # bytes in the widest vector register
NODE_OF, ROW_OF, DESCENDING = range(3)  # the rows of an array of walkers


@kernel
def prepare(
    numbers: Floats, texts: Floats, steps: Records, pairs: Floats, columns: Floats, faults: Ints
) -> bool:
    """Fill a column for each step. A row's fault is the first step to refuse it, counted from 1."""
    rows = len(numbers)
    any_fault = False
    for index in range(len(steps)):
        step = steps[index]
        op, source, a, b = step.op, step.source, step.a, step.b
        x, out = columns[min(source, index)], columns[index]
        if op == Op.NUMBER:
            for row in range(rows):
                out[row] = numbers[row, source]
        elif op == Op.TEXT:
            for row in range(rows):
                out[row] = texts[source * rows + row]
        elif op == Op.FILL:
            for row in range(rows):
                out[row] = a if np.isnan(x[row]) else x[row]
        elif op == Op.REPLACE:
            for row in range(rows):
                out[row] = b if x[row] == a else x[row]
        elif op == Op.IS_GAP:
            for row in range(rows):
                out[row] = np.isnan(x[row])
        elif op == Op.EQUALS:
            for row in range(rows):
                out[row] = x[row] == a
        elif op == Op.STANDARDISE:
            for row in range(rows):
                out[row] = (x[row] - a) / b
        elif op == Op.RESCALE:
            for row in range(rows):
                out[row] = x[row] * a + b
        elif op == Op.CLIP:
            for row in range(rows):
                out[row] = a if x[row] < a else b if x[row] > b else x[row]
        elif op == Op.LOG1P:
            for row in range(rows):
                out[row] = np.log1p(x[row])
        elif op == Op.FLOAT32:
            for row in range(rows):
                out[row] = np.float32(x[row])
        elif op == Op.CATEGORY:
            for row in range(rows):
                out[row] = a if x[row] < 0 or x[row] > a else np.floor(x[row])
        else:
            for row in range(rows):
                at, size = np.int64(step.pairs_start), np.int64(step.pairs_end - step.pairs_start)
                while size > 1:
                    at += (size >> 1) * (pairs[at + (size >> 1), 0] <= x[row])
                    size -= size >> 1
                out[row] = pairs[at, 1] if pairs[at, 0] == x[row] else b if np.isnan(x[row]) else a

        no_gap, no_infinity, refused = step.refuses_gap, step.refuses_infinity, 0
        if no_gap or no_infinity:
            for row in range(rows):
                refused += (no_gap & np.isnan(out[row])) | (no_infinity & np.isinf(out[row]))
        if refused:
            any_fault = True
            for row in range(rows):
                bad = (no_gap & np.isnan(out[row])) | (no_infinity & np.isinf(out[row]))
                if bad and not faults[row]:
                    faults[row] = index + 1
    return any_fault


@kernel
def weigh(columns: Floats, used: Ints, weights: Floats, bias: float, totals: Floats) -> None:
    # Not BLAS, whose rounding would make a row's score depend on the size of its batch.
    for row in range(len(totals)):
        totals[row] = bias
    for index in range(len(used)):
        x, weight = columns[used[index]], weights[index]
        for row in range(len(totals)):
            totals[row] += weight * x[row]


@kernel
def walk(
    columns: Floats, roots: Ints, nodes: Records, subsets: Bytes, bias: float, totals: Floats
) -> None:
    """Follow each of a few rows down every tree."""
    rows = len(totals)
    walkers = np.empty((3, len(roots) * rows), np.uint32)
    for tree in range(len(roots)):
        for row in range(rows):
            walkers[NODE_OF, tree * rows + row] = roots[tree]
            walkers[ROW_OF, tree * rows + row] = row
    _descend(columns, nodes, subsets, walkers)
    for row in range(rows):
        total = bias
        for tree in range(len(roots)):
            total += nodes[walkers[NODE_OF, tree * rows + row]].threshold
        totals[row] = total


@kernel
def _descend(columns: Floats, nodes: Records, subsets: Bytes, walkers: Records) -> None:
    """Take each walker to its leaf. They go in step, so that none waits on a load or a branch."""
    node_of, row_of, descending = walkers[NODE_OF], walkers[ROW_OF], walkers[DESCENDING]
    count = np.uint64(0)
    for index in range(len(node_of)):
        descending[count] = index
        count += np.uint64(nodes[node_of[index]].left != 0)
    while count:
        kept = np.uint64(0)
        for index in range(count):
            walker = descending[index]
            node = nodes[node_of[walker]]
            x = columns[node.column, row_of[walker]]
            right = (x > node.threshold) | (np.isnan(x) & node.gap_right)
            if node.subset and not np.isnan(x):
                right = subsets[node.subset, np.uint32(x)] != 0
            child = node.left + np.uint32(right)
            node_of[walker], descending[kept] = child, walker
            kept += np.uint64(nodes[child].left != 0)
        count = kept


@kernel
def sweep(
    columns: Floats,
    binnings: Records,
    edges: Floats,
    splits: Records,
    tops: Records,
    exits: Records,
    nodes: Records,
    subsets: Bytes,
    bias: float,
    totals: Floats,
) -> None:
    """Apply every split of each tree's top to all the rows, a byte a row, in vector registers.

    Exits are numbered left to right and splits come parents first. A row holds the leftmost exit
    it may yet reach, so it is at a split exactly when it holds that split's first exit.
    """
    rows = len(totals)
    width = -(-rows // VECTOR) * VECTOR
    bins = _rank(columns, binnings, edges, width)
    scratch = np.uint32(len(bins) - 1)
    exit_of, walkers = np.empty(width, np.uint8), np.empty((3, rows), np.uint32)
    for row in range(rows):
        walkers[ROW_OF, row] = row
        totals[row] = bias
    first_split = 0
    for tree in range(len(tops)):
        for row in range(width):
            exit_of[row] = 0
        for index in range(first_split, tops[tree].split_end):
            split = splits[np.uint64(index)]
            binning, limit, here, right = (
                split.binning,
                split.bin,
                split.first_exit,
                split.right_exit,
            )
            subset = split.subset
            if subset:
                for row in range(rows):
                    bins[scratch, row] = subsets[subset, bins[binning, row]]
                binning = scratch
            for row in range(width):
                turns = (exit_of[row] == here) & (bins[binning, row] > limit)
                exit_of[row] = right if turns else exit_of[row]
        own = exits[first_split + tree :]  # a top has one more exit than it has splits
        if tops[tree].is_whole:
            for row in range(rows):
                totals[row] += own[exit_of[row]].value
        else:
            for row in range(rows):
                walkers[NODE_OF, row] = own[exit_of[row]].node
            _descend(columns, nodes, subsets, walkers)
            for row in range(rows):
                totals[row] += nodes[walkers[NODE_OF, row]].threshold
        first_split = tops[tree].split_end


@kernel
def _rank(columns: Floats, binnings: Records, edges: Floats, width: int) -> Bytes:
    """Each binning's bins with gaps highest and with gaps lowest, and a last row to spare."""
    rows = columns.shape[1]
    bins = np.zeros((2 * len(binnings) + 1, width), np.uint8)
    place = np.empty(rows, np.uint32)
    for index in range(len(binnings)):
        binning = binnings[index]
        x, limits, lowest = columns[binning.column], edges[binning.edge_start :], 1 << binning.depth
        for row in range(rows):
            place[row] = 1
        for _ in range(binning.depth):
            for row in range(rows):
                place[row] = 2 * place[row] + (limits[place[row]] < x[row])
        for row in range(rows):
            rank = GAP_BIN if np.isnan(x[row]) else place[row] - lowest
            bins[2 * index, row] = rank
            bins[2 * index + 1, row] = rank + 1  # GAP_BIN wraps round to 0
    return bins
