"""The `[recalibrate]` and `[limits]` sections of the configuration."""

from pydantic import Field

from fraudgate.schema import Document


class Limits(Document):
    """Bounds on a whole table of thresholds. Segments share each budget."""

    min_precision: float | None = Field(None, gt=0, le=1)
    max_flag_rate: float | None = Field(None, ge=0, le=1)
    max_false_positives_per_day: float | None = Field(None, ge=0)


class RecalibrateSettings(Document):
    interval_seconds: float = Field(3600, gt=0)
    propose_only: bool = False
