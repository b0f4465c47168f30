"""The `[archive]` section of the configuration."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from fraudgate.types import Document


class ArchiveSettings(Document):
    path: str = Field("data/archive", min_length=1, description="A folder, or s3://BUCKET/PREFIX")
    flush_seconds: float = Field(
        5, gt=0, description="The longest that a collector holds records before it writes them"
    )
    retention_days: int = Field(
        400, ge=0, le=36_500, description="Days of transaction time to keep; 0 keeps everything"
    )
    s3_endpoint: str | None = Field(
        None, pattern="^https?://", description="The URL of an S3 server other than AWS"
    )
    s3_region: str | None = Field(None, description="Default: AWS_REGION")
    s3_access_key_id: str | None = Field(
        None, description="Default: the AWS_* environment variables, or else the machine's role"
    )
    s3_secret_access_key: SecretStr | None = Field(None, description="Goes with the key id")

    @property
    def is_on_s3(self) -> bool:
        return self.path.startswith("s3://")

    @model_validator(mode="after")
    def _location_is_complete(self) -> Self:
        if "://" in self.path and not self.is_on_s3:
            raise ValueError("path must be a folder or start with s3://")
        if self.s3_endpoint and not self.is_on_s3:
            raise ValueError("s3_endpoint needs a path that starts with s3://")
        if (self.s3_access_key_id is None) != (self.s3_secret_access_key is None):
            raise ValueError("set s3_access_key_id and s3_secret_access_key together")
        return self
