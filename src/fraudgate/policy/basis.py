"""What a policy's thresholds were learned from. It is stored in the policy."""

from itertools import pairwise
from typing import Annotated, Self, TypeAlias

from pydantic import AwareDatetime, ConfigDict, Field, NonNegativeFloat, model_validator

from fraudgate.policy.costs import CostMatrix
from fraudgate.types import Document

# Five quantiles of the scores' logits, by segment pattern. Policy format 1 has the first four.
ScoreDistribution: TypeAlias = dict[
    str, Annotated[tuple[float, ...], Field(min_length=4, max_length=5)]
]
_Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
# By segment pattern, the shares of all traffic with a score between 0 and 1, and with exactly 0.
Shares: TypeAlias = dict[str, tuple[_Share, _Share]]


class Calibration(Document):
    """`logit P(fraud)`: piecewise linear and rising in the score's logit, plus an offset."""

    knots: tuple[float, ...] = Field(min_length=2)
    heights: tuple[float, ...] = Field(min_length=2)
    offsets: dict[str, float] = Field(
        {}, description="By segment; unlisted values take their band's"
    )

    @model_validator(mode="after")
    def _line_rises(self) -> Self:
        steps = (*pairwise(self.knots), *pairwise(self.heights))
        if len(self.knots) != len(self.heights) or any(low >= high for low, high in steps):
            raise ValueError("knots and heights must be equally many, and both must rise")
        return self


class Basis(Document):
    """The thresholds that a person last approved, and the calibration and scores of that time."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    costs: CostMatrix = Field(description="The costs that the thresholds and the anchor reflect")
    calibration: Calibration | None = None
    score_distribution: ScoreDistribution = Field({}, alias="profile", description="As calibrated")
    shares: Shares = {}
    weekday_volumes: (
        Annotated[tuple[NonNegativeFloat, ...], Field(min_length=7, max_length=7)] | None
    ) = Field(None, description="Transactions on an ordinary day, from Thursday to Wednesday")
    single_threshold: bool = Field(
        False,
        description="One threshold beat the calibration's, so only changes to it are followed",
    )
    shifts: dict[str, float] = Field(
        {}, description="How far each segment's logits lay from that distribution at approval"
    )
    anchor: dict[str, Annotated[float, Field(ge=0, le=1)] | None] | None = Field(
        None, description="The approved thresholds, once the worker has moved away from them"
    )
    moved_at: AwareDatetime | None = Field(
        None, description="Transaction time of the worker's last move"
    )
