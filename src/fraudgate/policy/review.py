"""The `[review]` section of the configuration."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fraudgate.records.decisions import Action
from fraudgate.types import Bools, Bytes, Document, Floats


class Review(Document):
    """A second look at a payment, by a person or a 3-D Secure challenge."""

    max_per_day: float = Field(
        0, ge=0, description="The capacity. With 0, only rules send payments to review"
    )
    cost: float = Field(3, ge=0, description="Of one review")
    catch_rate: float = Field(0.9, gt=0, le=1, description="The share of frauds that it declines")
    false_decline_rate: float = Field(
        0.02, ge=0, lt=1, description="The share of good payments that it declines"
    )
    timeout_minutes: float = Field(
        60, gt=0, le=43_200, description="Then a case gets the action that it had without review"
    )

    @model_validator(mode="after")
    def _tells_fraud_apart(self) -> Self:
        if self.catch_rate <= self.false_decline_rate:
            raise ValueError("catch_rate must be above false_decline_rate")
        return self

    def declined(self, actions: Bytes, is_fraud: Bools | bool) -> Floats:
        """The chance that each payment is stopped."""
        in_review = np.where(is_fraud, self.catch_rate, self.false_decline_rate)
        return np.where(actions == Action.REVIEW, in_review, actions == Action.BLOCK)

    def risk_after(self, risk: Floats, was_declined: Bools) -> Floats:
        """The probability of fraud once the verdict is known."""
        rates = self.catch_rate, self.false_decline_rate
        if_fraud, if_good = (np.where(was_declined, rate, 1 - rate) for rate in rates)
        return risk * if_fraud / np.maximum(risk * if_fraud + (1 - risk) * if_good, 1e-300)

    def __str__(self) -> str:
        return (
            f"up to {self.max_per_day:,g} a day at {self.cost:g} each, declining "
            f"{100 * self.catch_rate:g}% of frauds and {100 * self.false_decline_rate:g}% of good "
            f"payments, within {self.timeout_minutes:g} minutes"
        )
