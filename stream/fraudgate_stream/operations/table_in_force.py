"""A policy as the table that it comes to at one moment."""

from datetime import datetime

from pydantic import BaseModel, Field

from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.policy import Override, Policy, Threshold, infinity_as_none
from fraudgate.policy.segments import ANY, join_segment
from fraudgate_stream.operations.history import Headline
from fraudgate_stream.operations.overrides import active_overrides


class Cell(BaseModel):
    segment: str
    threshold: Threshold
    overridden: bool


class TableInForce(Headline):
    costs: CostMatrix
    bands: tuple[str, ...]
    rows: dict[str, list[Cell]] = Field(description="By value; `*` is every value not named")
    overrides: dict[str, Override] = Field(description="Those that have not expired")


def table_in_force(policy: Policy, now: datetime) -> TableInForce:
    def cell(segment: str) -> Cell:
        return Cell(
            segment=segment,
            threshold=infinity_as_none(policy.threshold_for(segment, now)),
            overridden=policy.override_for(segment, now) is not None,
        )

    bands = policy.segmentation.bands
    return TableInForce(
        **dict(Headline.of(policy)),
        costs=policy.costs,
        bands=bands,
        rows={v: [cell(join_segment(v, b)) for b in bands] for v in (ANY, *policy.segment_values)},
        overrides=active_overrides(policy, now),
    )
