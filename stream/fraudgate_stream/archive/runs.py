"""The record that the archive keeps of each recalibration."""

import uuid

import polars as pl
from pydantic import Field

from fraudgate.io.frames import UTC_TIME
from fraudgate.learning.run import Run
from fraudgate_stream.archive.summary import Counts

RUNS = pl.Schema(
    {
        "at": UTC_TIME,
        "id": pl.String(),
        "status": pl.String(),
        "reason": pl.String(),
        "policy_version": pl.Int64(),
        "published_version": pl.Int64(),
        "record": pl.String(),  # the whole run, as JSON
    }
)


class RecordedRun(Run):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    published_version: int | None = None
    counts: Counts = Field(Counts(), description="Of the whole archive")
    collector_lag_seconds: float = 0
    dry_run: bool = False

    def as_row(self) -> pl.DataFrame:
        row = {**dict(self), "record": self.model_dump_json()}
        return pl.DataFrame([[row[name] for name in RUNS]], RUNS, orient="row")
