"""What is settled about a transaction before it is scored: its amount, segment and kind."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.policy.money import Money
from fraudgate.policy.segments import VALUE_SEPARATOR
from fraudgate.records import batch as kinds
from fraudgate.records.batch import Batch, FieldSpec, Rejection
from fraudgate.records.fields import Fields
from fraudgate.records.values import REAL_WORDS, text_rule
from fraudgate.types import Bools, Floats

PassThrough: TypeAlias = Mapping[str, Sequence[str | int | bool]]  # values, by field
ENOUGH_TO_TELL_THE_SIGN = 5  # transactions, in a file or a list
MOSTLY_REFUNDS = (
    "most amounts are negative, which is too many to be refunds; if that is how payments are "
    "written, set [money] payments_are_negative = true"
)


def refuse_mostly_refunds(refunds: int, transactions: int) -> None:
    if 2 * refunds > transactions >= ENOUGH_TO_TELL_THE_SIGN:
        raise FraudgateError(MOSTLY_REFUNDS)


class Normaliser:
    """`specs` are the columns that it needs of a batch."""

    def __init__(
        self,
        fields: Fields,
        money: Money,
        pass_through: PassThrough,
        known_values: Collection[str] = (),
        needs_amount: bool = True,
    ) -> None:
        self._money = money
        amount = FieldSpec(fields.amount, kinds.AMOUNT, not needs_amount, not needs_amount)
        self.specs = {"amount": amount}
        if currency := fields.currency or ("currency" if money.rates else None):
            if not money.base:
                raise FraudgateError("[fields] currency needs a [money] base, and rates for others")
            self.specs["currency"] = amount._replace(name=currency, kind=kinds.NAME)
        self._segment_keys = [f"segment {name}" for name in fields.segment_fields]
        parts = [value.split(VALUE_SEPARATOR) for value in known_values]
        for at, name in enumerate(fields.segment_fields):
            own = [each[at] for each in parts if len(each) == len(self._segment_keys) and each[at]]
            known = (*(own if len(self._segment_keys) > 1 else known_values), *REAL_WORDS)
            self.specs[f"segment {name}"] = FieldSpec(name, kinds.NAME, True, True, known)
        self._passing = {}
        for name, values in pass_through.items():
            words = tuple(x if isinstance(x, str) else str(text_rule()(x)) for x in values)
            self.specs[f"passes {name}"] = FieldSpec(name, kinds.TEXT, True, True, words)
            self._passing[f"passes {name}"] = frozenset(words)

    def settle(self, batch: Batch) -> Batch:
        """Put `amount` in the base currency, and add `segment`, `refund` and `unscored`.

        A fault in a field that only scoring needs rejects its row now, unless that is unscored.
        """
        columns = batch.columns
        columns["amount"] = self._in_base_currency(batch)
        if parts := [columns.pop(key) for key in self._segment_keys]:
            columns["segment"] = parts[0] if len(parts) == 1 else list(map(_joined, *parts))
        columns["unscored"] = columns["refund"] = columns["amount"] < 0
        for key, words in self._passing.items():
            passes: Bools = np.fromiter(map(words.__contains__, columns.pop(key)), bool, len(batch))
            columns["unscored"], columns["refund"] = (
                columns["unscored"] | passes,
                columns["refund"] & ~passes,
            )
        if not batch.unscorable:
            return batch
        faults, unscored = batch.unscorable, columns["unscored"].tolist()
        return batch.without(
            {
                at: faults[row]
                for at, row in enumerate(batch.rows)
                if row in faults and not unscored[at]
            }
        )

    def _in_base_currency(self, batch: Batch) -> Floats:
        """NaN where that cannot be done."""
        money, written = self._money, batch.columns["amount"]
        currencies = batch.columns.pop("currency", None)
        if currencies is None and not (money.minor_units or money.payments_are_negative):
            return _finite(written) if batch.unscorable else written
        units: Any = money.units_per_whole(money.base)
        rates: Any = 1.0
        if currencies is not None:
            # Processors differ in letter case, so each spelling in the batch is looked up once.
            position = {code: at for at, code in enumerate(set(currencies))}
            codes, rate_of = (
                [code and code.upper() for code in position],
                {money.base: 1.0} | money.rates,
            )
            which = np.fromiter(map(position.__getitem__, currencies), np.int64, len(batch))
            units = np.array([money.units_per_whole(code) for code in codes])[which]
            rates = np.array(list(map(rate_of.get, codes, repeat(np.nan))), float)[which]
            for at in np.flatnonzero(np.isnan(rates) & ~np.isnan(written)).tolist():
                batch.unscorable.setdefault(batch.rows[at], self._no_rate(codes[which[at]]))
        with np.errstate(over="ignore", invalid="ignore"):
            amounts = written / units * rates + 0.0  # the sum turns -0.0 into 0.0
            amounts = np.where(np.abs(amounts) < 1e9, amounts.round(6), amounts)
            is_bad = np.isinf(amounts) | (money.minor_units & (written % 1 > 0))
        for at in np.flatnonzero(is_bad).tolist():
            spec = self.specs["amount"]
            spec = spec._replace(kind=kinds.MINOR_UNITS) if np.isfinite(amounts[at]) else spec
            batch.unscorable.setdefault(batch.rows[at], spec.invalid())
        return np.where(is_bad, np.nan, amounts)

    def _no_rate(self, code: str | None) -> Rejection:
        # Anything longer may be a part of the payload that does not belong in a log.
        named = code if re.fullmatch(r"[A-Z0-9]{3,5}", code or "") else "this currency"
        fix = "add one to [money] rates, or with `fraudgate rates set`"
        return Rejection("invalid_field", f"there is no rate for {named}; {fix}")


def _finite(amounts: Floats) -> Floats:
    return np.where(np.isinf(amounts), np.nan, amounts)


def _joined(*parts: str | None) -> str | None:
    return VALUE_SEPARATOR.join([part or "" for part in parts]) if any(parts) else None
