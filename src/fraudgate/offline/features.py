"""Which columns a model should learn from."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.cells import BadCell, as_flags
from fraudgate.io.pieces import Column
from fraudgate.offline.fit import MAX_CATEGORIES
from fraudgate.records.values import loosely
from fraudgate.types import Bools

SAMPLE_ROWS = 100_000
CLOCK_CORRELATION = 0.98
LEAST_RECURRENCE = 0.05
LEAK_PRECISION, LEAK_RECALL, LEAK_FRAUDS = 0.95, 0.8, 5
PARTIAL_LEAK_RECALL = 0.1
OWNERS = "account|acct|card|cc|client|cust|customer|device|merchant|shop|store|terminal|user"
ID_NAME = rf"(.* )?(id|({OWNERS}) ?(id|no|nr|num|number|key|code))|{OWNERS}"
QUANTITY_WORDS = {"age", "by", "count", "days", "distinct", "n", "nb", "num", "per", "since"}
NEVER_VARIES = "it never varies"
LEAST_ACCOUNT_NUMBER = 10**7


class Choice(NamedTuple):
    inputs: list[str]
    codes: list[str]  # the inputs whose numbers name something, and measure nothing
    left_out: dict[str, str]  # the reason, by column
    warnings: list[str]


def choose_features(
    candidates: pl.DataFrame,
    is_fraud: Bools,
    keep: Collection[str] = (),
    profile_inputs: Collection[str] = (),
    keys: Collection[str] = (),
) -> Choice:
    """Judge each column on the training rows, which are in time order.

    `keys` are the fields whose values profiles hash. A model must not hold those either.
    """
    keys = {loosely(name) for name in keys}
    sample = slice(None, None, -(-len(is_fraud) // SAMPLE_ROWS))
    choice = Choice([], [], {}, [])
    for whole in candidates:
        column, name = whole[sample], whole.name
        reason = None if name in keep else _why_useless(whole)
        if (
            name in profile_inputs
        ):  # these are known at the time of payment, whatever they look like
            reason = reason if reason == NEVER_VARIES else None
        elif name not in keep and loosely(name) in keys and _would_be_stored(whole):
            reason = reason or "profiles hash its values, and a model would hold them in the clear"
        elif name not in keep and _describes_the_label(column, is_fraud[sample]):
            reason = "it describes the label, not the payment"
        elif _marks_only_frauds(whole, is_fraud) or _gives_label_away(column, is_fraud[sample]):
            # If good payments nearly all share one value, the column was filled in after the fact.
            good = column.filter(~is_fraud[sample])
            if name not in keep and good.unique_counts().sort()[-1] >= 0.99 * len(good):
                reason = "it gives the label away"
            remedy = (
                "It is left out; pass --keep if it is known at the time of payment."
                if reason
                else "Pass --exclude if it is not known at the time of payment."
            )
            choice.warnings.append(
                f"Column {name!r} alone tells frauds from good payments, so it may be a leak that "
                f"gives the label away. {remedy}"
            )
        if reason:
            choice.left_out[name] = reason
        else:
            choice.inputs.append(name)
            if name not in (*keep, *profile_inputs) and _is_numeric_id(whole):
                choice.codes.append(name)
    if not choice.inputs:
        raise FraudgateError("no column is left to learn from")
    return choice


def _why_useless(column: pl.Series) -> str | None:
    """Ids and times go by many names, so most are known by how they behave."""
    present = column.drop_nulls()
    if column.min() == column.max() and len(present) in (0, len(column)):
        return NEVER_VARIES
    if column.dtype == pl.String:
        earlier, later = present[: len(present) // 2], present[len(present) // 2 :]
        if later.is_in(earlier.unique().implode()).sum() < LEAST_RECURRENCE * len(later):
            return "its values do not recur, like ids or dates"
    elif present.min() != present.max():
        ranks = present.gather_every(-(-len(present) // SAMPLE_ROWS)).rank().to_numpy()
        if (
            np.ptp(ranks)
            and abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > CLOCK_CORRELATION
        ):
            return "it moves with time, like a counter or a clock"
    if _is_numeric_id(column) and column.n_unique() > MAX_CATEGORIES:
        return "it is an id, whose size means nothing"
    return None


def _would_be_stored(column: pl.Series) -> bool:
    """As categories, or as the points at which long numbers are split."""
    return (
        column.dtype == pl.String
        or _is_numeric_id(column)
        or (column >= LEAST_ACCOUNT_NUMBER).any()
    )


def _is_numeric_id(column: pl.Series) -> bool:
    """Values alone cannot tell an id from a count or an amount in cents, so its name must too."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", column.name).lower())
    is_named = re.fullmatch(ID_NAME, " ".join(words)) and QUANTITY_WORDS.isdisjoint(words[:-1])
    return bool(is_named and column.dtype != pl.String and (column % 1 == 0).all())


def _describes_the_label(column: pl.Series, is_fraud: Bools) -> bool:
    """Whether this is the `final` or `source` of a label, and not a feature of the same name."""
    if loosely(column.name) == "final":
        with suppress(BadCell):
            return as_flags(Column.of(column)) is not None
    if loosely(column.name) == "source":
        is_filled = column.is_not_null().to_numpy()
        return bool(2 * is_filled[~is_fraud].mean() < is_filled[is_fraud].mean())
    return False


def _marks_only_frauds(column: pl.Series, is_fraud: Bools) -> bool:
    """Whether good payments share one value or a gap, from which a fair share of frauds differ."""
    usual = column.filter(~is_fraud).head(100).mode().sort()[0]
    differs = (column.is_not_null() if usual is None else column.ne_missing(usual)).to_numpy()
    least = max(LEAK_FRAUDS, LEAK_PRECISION * differs.sum(), PARTIAL_LEAK_RECALL * is_fraud.sum())
    return bool(np.sum(differs & is_fraud) >= least)


def _gives_label_away(column: pl.Series, is_fraud: Bools) -> bool:
    """Whether a rule on this column alone, learned on even rows, finds the frauds in odd ones."""
    if column.dtype == pl.String:
        rules = [column.rank("dense").fill_null(0).to_numpy()]
    else:
        values, steps = column.to_numpy(), np.linspace(0, 1, 17)
        classes = (values[::2][is_fraud[::2] == kind] for kind in (False, True))
        finite = [x for x in (x[np.isfinite(x)] for x in classes) if len(x)]
        edges = np.unique([np.quantile(x, steps, method="nearest") for x in finite])
        # With both sides searched, a value that equals an edge has a group to itself.
        rules = [1 + edges.searchsorted(values, "left") + edges.searchsorted(values, "right")]
    rules.append(column.is_null().to_numpy().astype(np.int64))
    for groups in rules:
        votes = np.bincount(groups[::2], is_fraud[::2] - 0.5, int(groups.max()) + 1)
        flagged, frauds = votes[groups[1::2]] > 0, is_fraud[1::2]
        found = np.sum(flagged & frauds)
        if found >= max(LEAK_FRAUDS, LEAK_PRECISION * flagged.sum(), LEAK_RECALL * frauds.sum()):
            return True
    return False
