"""Changing the exchange rates in force."""

from datetime import datetime

from pydantic import ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.policy.money import Money
from fraudgate.policy.policy import Policy
from fraudgate_stream.operations.editor import Change, Editor

LARGEST_USUAL_MOVE = 1.25  # more is likelier an inverted rate or a lost digit than the market


def set_rate(
    editor: Editor, currency: str, rate: float, reason: str = "", confirmed: bool = False
) -> Change:
    code = currency.upper()

    def edit(live: Policy, _: datetime) -> Policy:
        money = live.money.under(editor.settings.money)
        try:
            changed = Money(**dict(money) | {"rates": money.rates | {code: rate}})
        except ValidationError as error:
            raise FraudgateError(f"[money] {describe_invalid(error)}") from None
        old = money.rates.get(code, rate)
        if max(rate / old, old / rate) > LARGEST_USUAL_MOVE and not confirmed:
            raise FraudgateError(
                f"one {code} is now worth {old:g} {money.base}, and {rate:g} is far from that; "
                "if it is right, add --confirm"
            )
        return live.replace(money=changed)

    return editor.amend(edit, reason or f"Set the rate of {code} to {rate:g}")


def with_rates_of(policy: Policy, other: Policy | None, other_first: bool) -> Policy:
    """The policy with the currencies of both. Dropping one would make dead letters of it."""
    if other is None or not other.money.base or policy.money.base not in (None, other.money.base):
        return policy
    own = policy.money if policy.money.base else other.money
    first, second = (other.money, own) if other_first else (own, other.money)
    return policy.replace(money=own.model_copy(update={"rates": second.rates | first.rates}))
