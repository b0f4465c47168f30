"""A condition in SQL becomes a tree of plain tests. Anything else that SQL can say is refused.

As in SQL, a test on a null is unknown, and so is its opposite. Each `NOT` is therefore pushed down
into the tests, after which a test that is unknown may count as false.
"""

import math
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, SqlglotError

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import LIST_NAME, MAX_RULES, as_text
from fraudgate.records.values import LARGEST_EXACT_FLOAT

ENGINE_NUMBERS = ("amount", "score")  # these come from the engine, whatever the event calls them
PROFILES = "profiles."
_ALLOWED = "comparisons, AND, OR, NOT, IN, IS NULL, LIKE 'prefix%' and IN @list"


class Op(IntEnum):
    """The opposite of each differs from it in the last bit."""

    EQUAL, UNEQUAL, BELOW, AT_LEAST, ABOVE, AT_MOST, NULL, NOT_NULL, AND, OR = range(10)


class Source(NamedTuple):
    """What a test reads. A "list" or a "same" is 1 or 0: listed, or equal to another field."""

    kind: Literal["number", "text", "prefix", "list", "same"]
    field: str
    detail: Any = None  # the prefix's length, the list's name or the other field


class Test(NamedTuple):
    op: Op
    source: Source
    operand: Source | float | str = 0.0


class Junction(NamedTuple):
    op: Op
    parts: tuple["Condition", ...]


Condition: TypeAlias = Test | Junction
_COMPARISONS: dict[type, Op] = {
    exp.EQ: Op.EQUAL,
    exp.NEQ: Op.UNEQUAL,
    exp.LT: Op.BELOW,
    exp.GTE: Op.AT_LEAST,
    exp.GT: Op.ABOVE,
    exp.LTE: Op.AT_MOST,
}
_MIRRORED = {
    Op.BELOW: Op.ABOVE,
    Op.ABOVE: Op.BELOW,
    Op.AT_LEAST: Op.AT_MOST,
    Op.AT_MOST: Op.AT_LEAST,
}


@lru_cache(maxsize=2 * MAX_RULES)
def parse_condition(text: str) -> Condition:
    dialect = Dialect()
    try:
        found = dialect.parse_into(exp.Condition, text)
        if len(found) != 1 or found[0] is None:
            raise FraudgateError("a condition is one expression, with no semicolon")
        return _condition(found[0])
    except ParseError as error:
        near = "".join(f" near {x['highlight']!r} (column {x['col']})" for x in error.errors[:1])
        hint = 'a name such as "items.0.sku" or "from" needs double quotes, and text single ones'
        raise FraudgateError(f"the condition is not valid SQL{near}; {hint}") from None
    except SqlglotError:
        raise FraudgateError("the condition has a quote or a comment that never ends") from None
    except RecursionError:
        raise FraudgateError("the condition has too many nested brackets") from None


def sources_of(condition: Condition) -> Iterator[Source]:
    if isinstance(condition, Junction):
        for part in condition.parts:
            yield from sources_of(part)
    else:
        yield from (each for each in condition[1:] if isinstance(each, Source))


def fields_named(when: str) -> list[str]:
    sources = list(sources_of(parse_condition(when)))
    others = (each.detail for each in sources if each.kind == "same")
    return list(dict.fromkeys([*(each.field for each in sources), *others]))


def lists_named(policy: Policy) -> set[str]:
    conditions = (parse_condition(rule.when) for rule in policy.rules.values())
    return {x.detail for each in conditions for x in sources_of(each) if x.kind == "list"}


def profile_inputs_named(policy: Policy) -> set[str]:
    fields = (name for rule in policy.rules.values() for name in fields_named(rule.when))
    return {name for name in fields if name.startswith(PROFILES)}


def _negated(condition: Condition) -> Condition:
    if isinstance(condition, Junction):
        return Junction(Op(condition.op ^ 1), tuple(map(_negated, condition.parts)))
    return condition._replace(op=Op(condition.op ^ 1))


def _condition(node: Any) -> Condition:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    plain = _plain_condition(node)
    return _negated(plain) if node.args.get("negate") else plain


def _plain_condition(node: Any) -> Condition:
    given = {name for name, value in node.args.items() if value} - {"this", "negate"}
    match node:
        case exp.And() | exp.Or():
            op = Op.AND if isinstance(node, exp.And) else Op.OR
            return Junction(op, tuple(map(_condition, node.flatten(unnest=False))))
        case exp.Not():
            return _negated(_condition(node.this))
        case _ if type(node) in _COMPARISONS:
            return _comparison(_COMPARISONS[type(node)], node.this, node.expression)
        case exp.Between() if given == {"low", "high"}:
            low, high = node.args["low"], node.args["high"]
            ends = (
                _comparison(Op.AT_LEAST, node.this, low),
                _comparison(Op.AT_MOST, node.this, high),
            )
            return Junction(Op.AND, ends)
        case exp.Is() if isinstance(node.expression, exp.Null):
            name = _field(node.this)
            return Test(Op.NULL, Source("number" if _is_number(name) else "text", name))
        case exp.In() if given == {"field"}:
            return _membership(node.this, node.args["field"])
        case exp.In() if given == {"expressions"}:
            return Junction(Op.OR, tuple(_one_of(node.this, each) for each in node.expressions))
        case exp.Like():
            pattern = _constant(node.expression)
            if not (isinstance(pattern, str) and re.fullmatch(r"[^%]+%", pattern)):
                raise FraudgateError("LIKE takes only a prefix, as in LIKE '4999%'")
            return _prefix(node.this, pattern[:-1])
        case exp.StartsWith() if isinstance(prefix := _constant(node.expression), str) and prefix:
            return _prefix(node.this, prefix)
        case exp.Column() | exp.Dot():
            return Test(Op.EQUAL, Source("number", _field(node)), 1.0)
    raise _refusal(node, f"is not allowed; a condition may use {_ALLOWED}")


def _comparison(op: Op, left: Any, right: Any) -> Test:
    is_equality = op in (Op.EQUAL, Op.UNEQUAL)
    if not _is_field(left) and _is_field(right):
        op, left, right = _MIRRORED.get(op, op), right, left
    name = _field(left)
    if _is_field(right):
        other = _field(right)
        if is_equality and not (_is_number(name) or _is_number(other)):
            return Test(op, Source("same", name, other), 1.0)
        return Test(op, Source("number", name), Source("number", other))
    value = _constant(right)
    if is_equality and isinstance(value, int) and abs(value) >= LARGEST_EXACT_FLOAT:
        value = str(value)  # a long card number, which a float would round
    if name == "score" and not (isinstance(value, str) or 0 <= value <= 1):
        raise _refusal(right, "is no score; here they run from 0 to 1, whatever their own scale")
    if not isinstance(value, str):
        return Test(op, Source("number", name), float(value))
    if not is_equality:
        raise _refusal(right, "is text, and only numbers are above or below each other")
    if (text := as_text(value)) is None:
        raise _refusal(right, "stands for a gap; write IS NULL")
    return Test(op, Source("text", _text_field(left)), text)


def _one_of(field: Any, choice: Any) -> Test:
    if isinstance(choice, exp.Parameter):
        return _membership(field, choice)
    _constant(choice)
    return _comparison(Op.EQUAL, field, choice)


def _membership(field: Any, listed: Any) -> Test:
    name = listed.sql().removeprefix("@")
    if not re.fullmatch(LIST_NAME, name):
        raise _refusal(listed, "is no list; name one as in customer_id IN @trusted")
    return Test(Op.EQUAL, Source("list", _text_field(field), name), 1.0)


def _prefix(field: Any, prefix: str) -> Test:
    return Test(Op.EQUAL, Source("prefix", _text_field(field), len(prefix)), prefix)


def _is_field(node: Any) -> bool:
    if isinstance(node, exp.Dot):
        return _is_field(node.this) and isinstance(node.expression, exp.Identifier)
    return isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier)


def _field(node: Any) -> str:
    if not _is_field(node) or not all(part.name for part in node.parts):
        raise _refusal(node, f"is no field; a condition may use fields, values, {_ALLOWED}")
    return ".".join(part.name for part in node.parts)


def _is_number(name: str) -> bool:
    return name in ENGINE_NUMBERS or name.startswith(PROFILES)


def _text_field(node: Any) -> str:
    if _is_number(name := _field(node)):
        raise _refusal(node, "is a number; compare it with one, without quotes")
    return name


def _constant(node: Any) -> str | float:
    if isinstance(node, exp.Null):
        raise _refusal(node, "equals nothing; write IS NULL")
    if isinstance(node, exp.Boolean):
        return float(node.this)
    if isinstance(node, exp.Literal) and node.is_string:
        return str(node.this)
    written = node.sql()
    if re.fullmatch(r"-?\d{1,100}", written):
        return int(written)
    if re.fullmatch(r"-?\d+\.?\d*(?:[eE][+-]?\d+)?", written) and math.isfinite(float(written)):
        return float(written)
    raise _refusal(node, "is neither a number nor text in single quotes")


def _refusal(node: Any, problem: str) -> FraudgateError:
    return FraudgateError(f"in the condition, {node.sql()[:80]} {problem}")
