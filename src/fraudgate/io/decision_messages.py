"""A batch of decisions as JSON messages, with no Python object for each.

Decisions that are alike differ only in id, time, amount and score. So msgspec writes
one `Decision` for each such group with holes in it, and a kernel fills the holes.
"""

from dataclasses import replace
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from fraudgate.io.packed import Packed, put_bytes
from fraudgate.jit import kernel
from fraudgate.records.batch import Batch
from fraudgate.records.decisions import Decision, DecisionBatch
from fraudgate.types import Bytes, Ints

_encode_lines = msgspec.json.Encoder().encode_lines
_HOLES = dict.fromkeys(("id", "time", "amount", "fraud_probability"), msgspec.Raw(b"\0"))
_PIECES = len(_HOLES) + 1  # of a template
_TIME = np.frombuffer(b'"0000-00-00T00:00:00.000000Z"', np.uint8)
_BY_ROW: dict[type, Any] = {np.ndarray: np.ndarray.tolist, list: iter}


def encode_decisions(decisions: DecisionBatch) -> Packed:
    """Every row must have its time. JSON writes NaN and infinity as null."""
    given = decisions.transactions.columns
    names = {key: given[key] for key in ("segment", "model") if key in given}
    groups = (decisions.bands * 256 + decisions.actions) * 2 + np.isnan(decisions.thresholds)
    for column in names.values():
        code_of = {name: code for code, name in enumerate(set(column))}
        codes = np.fromiter(map(code_of.__getitem__, column), np.int64, len(column))
        groups = groups * len(code_of) + codes
    if rules := decisions.rules:
        groups = groups * (len(rules.names) + 1) + rules.decided + 1
        # One rule may lower the threshold of a payment that another decides.
        for column in (rules.shadowed, decisions.thresholds):
            distinct, codes = np.unique(column, return_inverse=True)
            groups = groups * len(distinct) + codes
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    rows = firsts.tolist()
    own = {key: [column[row] for row in rows] for key, column in names.items()}
    examples = replace(
        decisions,
        transactions=Batch(rows, own | _HOLES, decisions.transactions.numbers),
        thresholds=decisions.thresholds[firsts],
        actions=decisions.actions[firsts],
        bands=decisions.bands[firsts],
        rules=rules and rules.pick(firsts),
    )
    fields = map((examples.columns() | _HOLES).__getitem__, Decision.__struct_fields__)
    templates = map(Decision, *[_BY_ROW.get(type(each), repeat)(each) for each in fields])
    values = [*templates, *given["id"], *given["amount"].tolist(), *decisions.scores.tolist()]
    text = np.frombuffer(_encode_lines(values), np.uint8)
    data, bounds = _fill(text, len(rows), groups, given["time"])
    return Packed(data[: bounds[-1]].tobytes(), bounds[:-1], bounds[1:])


def warm_up() -> None:
    """Have numba compile the kernels now, and not on the first batch."""
    none = np.empty(0, np.int64)
    _fill(np.frombuffer(b"", np.uint8), 0, none, none)


@kernel
def _fill(text: Bytes, templates: int, groups: Ints, times: Ints) -> tuple[Bytes, Ints]:
    """`text` has a line for each template, then for each id, each amount and each score."""
    rows, first_value = len(groups), templates * _PIECES
    starts, piece = np.zeros(first_value + 3 * rows + 1, np.int64), np.uint64(1)
    for at in range(len(text)):  # JSON has no other newlines or zeros
        starts[piece] = at + 1
        piece += np.uint64(text[at] <= ord("\n"))
    size = len(text) + rows * len(_TIME)
    for group in groups:
        size += starts[(group + 1) * _PIECES] - starts[group * _PIECES]
    out, bounds, at = np.empty(size, np.uint8), np.zeros(rows + 1, np.int64), 0
    for row in range(rows):
        value = first_value + row
        for hole in range(_PIECES):
            before = groups[row] * _PIECES + hole
            at = put_bytes(out, at, text, starts[before], starts[before + 1] - 1)
            if hole == 1:
                at = _put_time(out, at, times[row])
            elif hole < _PIECES - 1:
                at = put_bytes(out, at, text, starts[value], starts[value + 1] - 1)
                value += rows
        bounds[row + 1] = at
    return out, bounds


@kernel
def _put_time(out: Bytes, at: int, time: int) -> int:
    """As msgspec writes one, with a fraction only if there is any."""
    end = put_bytes(out, at, _TIME, 0, len(_TIME))
    seconds, fraction = time // 1_000_000, time % 1_000_000
    # Counted from 1 March of the year 0, so that a leap day ends its year.
    days, clock = seconds // 86_400 + 719_468, seconds % 86_400
    century, day = (4 * days + 3) // 146_097, (4 * days + 3) % 146_097 // 4
    year, day = (4 * day + 3) // 1461, (4 * day + 3) % 1461 // 4
    month, day = (5 * day + 2) // 153, (5 * day + 2) % 153 // 5 + 1
    year += 100 * century + (month >= 10)
    for place, number in (
        (1, year // 100), (3, year % 100), (6, (month + 2) % 12 + 1), (9, day),
        (12, clock // 3600), (15, clock // 60 % 60), (18, clock % 60),
        (21, fraction // 10_000), (23, fraction // 100 % 100), (25, fraction % 100),
    ):  # fmt: skip
        out[at + place], out[at + place + 1] = ord("0") + number // 10, ord("0") + number % 10
    return end if fraction else put_bytes(out, at + 20, _TIME, len(_TIME) - 2, len(_TIME))
