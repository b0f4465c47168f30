"""Which rules each payment of a batch matches.

Whatever a test reads becomes a row of floats, with NaN for a null and a code for each text that
some rule names. One kernel then runs every condition over those rows.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import repeat
from operator import eq, itemgetter
from typing import Any

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.jit import inner_kernel, kernel
from fraudgate.policy.rules import DECIDING, NO_RULE, SHADOW, TIGHTENING, Lists, Rule, ranked
from fraudgate.records.batch import KEY, NUMBER, FieldSpec
from fraudgate.records.values import REAL_WORDS
from fraudgate.rules.conditions import (
    ENGINE_NUMBERS,
    Condition,
    Junction,
    Op,
    Source,
    parse_condition,
)
from fraudgate.types import Bools, Floats, Ints

_END = len(Op)  # of a condition. Its step's left operand is the rule's position
_CONSTANT = -1
_EXPIRED = -1
_MOST_SHADOW_BITS = 63


def column_key(field: str, is_number: bool) -> str:
    return field if field in ENGINE_NUMBERS else f"rule {'number' if is_number else 'text'} {field}"


class Matcher:
    """`specs` are the columns that it reads, beside the amount and score. Any may be absent."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._sources: dict[Source, int] = {}
        self._codes: dict[Source, dict[str | None, float]] = {}
        steps: list[tuple[int, int, int, float]] = []
        for position, name in enumerate(names := ranked(rules)):
            try:
                steps += self._steps(parse_condition(rules[name].when))
            except FraudgateError as error:
                raise FraudgateError(f"rule {name}: {error}") from None
            steps.append((_END, position, 0, 0))
        self._program = np.array([step[:3] for step in steps], np.int64)
        self._constants = np.array([step[3] for step in steps], float)
        in_order = [rules[name] for name in names]
        self._roles = np.array(
            [SHADOW if x.shadow else DECIDING if x.action else TIGHTENING for x in in_order]
        )
        if np.count_nonzero(self._roles == SHADOW) > _MOST_SHADOW_BITS:
            raise FraudgateError(f"more than {_MOST_SHADOW_BITS} rules are in shadow")
        self._expiries = np.array(
            [rule.expires_at.timestamp() if rule.expires_at else math.inf for rule in in_order]
        )
        self.specs = dict(_specs(self._sources))

    def _steps(self, condition: Condition) -> list[tuple[int, int, int, float]]:
        """In postfix order: a test adds its result to a stack, and AND or OR joins the top two."""
        if isinstance(condition, Junction):
            first, *others = map(self._steps, condition.parts)
            join = (condition.op, 0, 0, 0.0)
            return first + [step for steps in others for step in (*steps, join)]
        op, source, operand = condition
        left = self._sources.setdefault(source, len(self._sources))
        if isinstance(operand, Source):
            return [(op, left, self._sources.setdefault(operand, len(self._sources)), 0)]
        codes = self._codes.setdefault(source, {None: math.nan, "": math.nan})
        value = (
            codes.setdefault(operand, float(len(codes))) if isinstance(operand, str) else operand
        )
        return [(op, left, _CONSTANT, value)]

    def match(self, columns: Mapping[str, Any], lists: Lists, now: datetime | None) -> Ints:
        """A row for each payment; see `DECIDING`. One with no score matches nothing.

        With no time, nothing has expired.
        """
        scores, seconds = columns["score"], now.timestamp() if now else 0
        table = np.empty((len(self._sources), len(scores)))
        for source, at in self._sources.items():
            table[at] = self._read(source, columns, lists, seconds)
        roles = np.where(self._expiries > seconds, self._roles, _EXPIRED)
        return _run(self._program, self._constants, table, roles, np.isnan(scores))

    def _read(self, source: Source, columns: Mapping[str, Any], lists: Lists, now: float) -> Any:
        kind, field, detail = source
        values = columns.get(column_key(field, kind == "number"))
        if values is None or kind == "number":
            return math.nan if values is None else values
        if kind == "list":
            expiries = map(lists.get(detail, {}).get, values, repeat(0.0))
            return _unless_null(_floats(expiries, values) > now, values)
        if kind == "same":
            others = columns.get(column_key(detail, False)) or [None] * len(values)
            return _unless_null(
                _unless_null(_floats(map(eq, values, others), values), values), others
            )
        keys: Iterable[str | None] = values
        if kind == "prefix":
            keys = map(
                itemgetter(slice(detail)), values if all(values) else [x or "" for x in values]
            )
        return _floats(map(self._codes[source].get, keys, repeat(0.0)), values)


def warm_up() -> None:
    """Have numba compile the kernels now, and not on the first batch."""
    Matcher({"any": Rule(when="score > 0", action="allow")}).match({"score": np.empty(0)}, {}, None)


def _specs(sources: Iterable[Source]) -> Iterable[tuple[str, FieldSpec]]:
    for kind, field, detail in sources:
        is_number = kind == "number"
        for name in (field, detail) if kind == "same" else (field,):
            if name not in ENGINE_NUMBERS:
                spec = FieldSpec(name, NUMBER if is_number else KEY, True, True, REAL_WORDS)
                yield column_key(name, is_number), spec._replace(lenient=True)


def _floats(found: Iterable[Any], like: Sequence[Any]) -> Floats:
    return np.fromiter(found, float, len(like))


def _unless_null(results: Floats | Bools, values: Sequence[str | None]) -> Any:
    return results if all(values) else np.where(_floats(map(bool, values), values), results, np.nan)


@kernel
def _run(program: Ints, constants: Floats, table: Floats, roles: Ints, unscored: Bools) -> Ints:
    rows, height, highest = table.shape[1], 0, 0
    for op in program[:, 0]:
        height += 1 if op < Op.AND else -1
        highest = max(highest, height)
    stack, constant = np.empty((highest, rows), np.bool_), np.empty(rows)
    matches = np.full((SHADOW + 1, rows), NO_RULE)
    matches[SHADOW] = 0
    for step, (op, left, right) in enumerate(program):
        if op < Op.AND:
            if right == _CONSTANT:
                constant[:] = constants[step]
            _test(op, table[left], constant if right == _CONSTANT else table[right], stack[height])
            height += 1
            continue
        height -= 1
        if op != _END:
            _join(op == Op.AND, stack[height - 1], stack[height])
        elif roles[left] != _EXPIRED:
            _note(left, roles[left] == SHADOW, stack[0], unscored, matches[roles[left]])
    return matches.T


@inner_kernel
def _test(op: int, left: Floats, right: Floats, out: Bools) -> None:
    """Written with no branch for each row, so that it becomes vector code."""
    if op >= Op.NULL:
        for at in range(len(out)):
            out[at] = (left[at] != left[at]) == (op == Op.NULL)
        return
    if_below = op in (Op.UNEQUAL.value, Op.BELOW.value, Op.AT_MOST.value)
    if_equal = op in (Op.EQUAL.value, Op.AT_LEAST.value, Op.AT_MOST.value)
    if_above = op in (Op.UNEQUAL.value, Op.AT_LEAST.value, Op.ABOVE.value)
    for at in range(len(out)):
        one, other = left[at], right[at]
        out[at] = (one < other) & if_below | (one == other) & if_equal | (one > other) & if_above


@inner_kernel
def _join(needs_both: bool, first: Bools, second: Bools) -> None:
    for at in range(len(first)):
        first[at] = first[at] & second[at] if needs_both else first[at] | second[at]


@inner_kernel
def _note(rule: int, is_shadow: bool, holds: Bools, unscored: Bools, out: Ints) -> None:
    for at in range(len(out)):
        is_match = holds[at] & ~unscored[at]
        if is_shadow:
            out[at] |= int(is_match) << rule
        else:
            out[at] = rule if is_match & (out[at] == NO_RULE) else out[at]
