"""The `[recalibrate]` section of the configuration."""

from pydantic import Field

from fraudgate.types import Document


class RecalibrateSettings(Document):
    interval_seconds: float = Field(3600, gt=0, description="Time between the worker's runs")
    propose_only: bool = Field(False, description="Leave all publishing to an operator")
    window_days: int = Field(30, ge=1, le=365, description="Days of transactions in each fit")
    report_delay_days: float = Field(
        10, gt=0, description="The median delay of a fraud report, until the data shows its own"
    )
    min_fraud_labels: int = Field(
        50, ge=1, description="Fraud labels needed to fit a calibration where the policy has none"
    )
    max_step_per_day: float = Field(
        1.0, gt=0, description="How far a threshold's logit may move in a day of transaction time"
    )
    max_unexplained_loosening: float = Field(
        0.15,
        ge=0,
        description="Loosening, in logits beyond the score shift, that needs no approval",
    )
    min_report_ratio: float = Field(
        0.5, ge=0, le=1, description="Hold when fraud reports fall below this share of the forecast"
    )
    silence_days: int = Field(
        7, ge=1, description="Days over which each source's reports are compared with the forecast"
    )
    max_collector_lag_seconds: float = Field(
        900, gt=0, description="Hold when the collector is further behind than this"
    )

    @property
    def history_days(self) -> int:
        """Days of outcomes that a run can use. Those before the window show the report delay."""
        return self.window_days + 150
