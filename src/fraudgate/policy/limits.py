"""The `[limits]` section of the configuration."""

from pydantic import Field

from fraudgate.types import Document


class Limits(Document):
    """Bounds on a policy's thresholds as a whole. Segments share each budget."""

    min_precision: float | None = Field(
        None, gt=0, le=1, description="The least share of flags that must be fraud"
    )
    max_flag_rate: float | None = Field(
        None, ge=0, le=1, description="The largest share of transactions that may be flagged"
    )
    max_false_positives_per_day: float | None = Field(
        None, ge=0, description="The most good payments that may be flagged in a day"
    )

    def __str__(self) -> str:
        given = (f"{name} is {limit:g}" for name, limit in self if limit is not None)
        return ", ".join(given) or "none"
