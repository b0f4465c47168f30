"""What a table of thresholds was learned from. It travels with the policy."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import AwareDatetime, Field, model_validator

from fraudgate.policy.costs import CostMatrix
from fraudgate.types import Document


class Calibration(Document):
    """`logit P(fraud)`: a rising broken line in the score's logit, plus a segment's offset."""

    knots: tuple[float, ...] = Field(min_length=2)
    heights: tuple[float, ...] = Field(min_length=2)
    offsets: dict[str, float] = Field({}, description="An unlisted value takes its band's")

    @model_validator(mode="after")
    def _line_rises(self) -> Self:
        steps = (*pairwise(self.knots), *pairwise(self.heights))
        if len(self.knots) != len(self.heights) or any(low >= high for low, high in steps):
            raise ValueError("knots and heights must be equally many, and both must rise")
        return self


class Basis(Document):
    """The table that a person last approved, and what was believed about the scores then."""

    costs: CostMatrix = Field(description="The costs that the thresholds and the anchor reflect")
    calibration: Calibration | None = None
    profile: dict[str, Annotated[tuple[float, ...], Field(min_length=4, max_length=4)]] = Field(
        {}, description="Quantiles of the logits that were calibrated, by segment pattern"
    )
    shifts: dict[str, float] = Field(
        {}, description="How far each segment's logits lay from the profile at approval"
    )
    anchor: dict[str, Annotated[float, Field(ge=0, le=1)] | None] | None = Field(
        None, description="The approved thresholds, once the worker has moved away from them"
    )
    moved_at: AwareDatetime | None = Field(
        None, description="Transaction time of the worker's last move"
    )
