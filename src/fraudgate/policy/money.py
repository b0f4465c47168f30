"""How a transaction's amount becomes an amount in the base currency."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fraudgate.errors import FraudgateError
from fraudgate.types import Document

# From ISO 4217. Every other currency has two.
_DECIMALS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
DECIMALS = {code: places for places, codes in _DECIMALS.items() for code in codes.split()}
Currency = Annotated[str, Field(pattern=r"^[A-Z0-9]{3,5}$")]
_FORMAT = ("minor_units", "decimals", "payments_are_negative")


class Money(Document):
    """`base` and `rates` seed the first policy. After that, `rates set` changes those in force."""

    minor_units: bool = Field(False, description="1250 is 12.50 EUR, 1,250 JPY or 1.250 KWD")
    base: Currency | None = Field(
        None, description="Costs, bands and a decision's amount are in this", examples=["EUR"]
    )
    rates: dict[Currency, Annotated[float, Field(gt=0)]] = Field(
        {}, description="What one unit of each other currency is worth, as in { USD = 0.92 }"
    )
    decimals: dict[Currency, Annotated[int, Field(ge=0, le=18)]] = Field(
        {}, description="Where your processor departs from ISO 4217, as in { ISK = 2 }"
    )
    payments_are_negative: bool = Field(
        False, description="True where a payment is a negative amount, and a refund a positive one"
    )

    @field_validator("base", "rates", "decimals", mode="before")
    @classmethod
    def _in_capitals(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {str(code).upper(): value for code, value in given.items()}
        return given.upper() if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.rates and not self.base:
            raise ValueError("rates need a base currency")
        if self.rates.get(self.base or "", 1) != 1:
            raise ValueError(f"{self.base} is the base currency, so its rate is 1")
        for code in self.currencies if self.minor_units else ():
            if code.isdigit() and code not in self.decimals:
                raise ValueError(f"give the decimals of currency {code}, since it is a number")
        return self

    @property
    def currencies(self) -> list[str]:
        return sorted({*self.rates, self.base} if self.base else ())

    def units_per_whole(self, currency: str | None) -> float:
        """What an amount is divided by to give whole units of its currency, a payment positive."""
        places = self.decimals.get(currency or "", DECIMALS.get(currency or "", 2))
        return (10.0**places if self.minor_units else 1.0) * (
            -1 if self.payments_are_negative else 1
        )

    def under(self, configured: "Money") -> "Money":
        """A policy's own rates come first. The configuration says how amounts are written here."""
        if self.base and configured.base and self.base != configured.base:
            raise FraudgateError(
                f"the thresholds were tuned on amounts in {self.base}, but [money] base is "
                f"{configured.base}; tune them with this configuration"
            )
        stated = {
            key: getattr(configured, key) for key in _FORMAT if key in configured.model_fields_set
        }
        rates = {"base": self.base or configured.base, "rates": configured.rates | self.rates}
        return self.model_copy(update=stated | rates)
