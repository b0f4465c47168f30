"""The configuration: one TOML file, with any key overridden by `FRAUDGATE_SECTION__KEY`."""

import os
import tomllib
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from fraudgate.costs import Cost, CostMatrix
from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.fields import Fields
from fraudgate.learning.settings import Limits, RecalibrateSettings
from fraudgate.policy import Policy
from fraudgate.schema import Document
from fraudgate.segments import Segmentation
from fraudgate_stream.archive.settings import ArchiveSettings
from fraudgate_stream.console.settings import ConsoleSettings

ENV_PREFIX = "FRAUDGATE_"


class KafkaSettings(Document):
    brokers: str = "127.0.0.1:9092"
    group_prefix: str = "fraudgate"
    start_at: Literal["earliest", "latest"] = "earliest"
    partitions: int = Field(6, ge=1)
    replicas: int | None = Field(None, ge=1)
    session_timeout_seconds: float = Field(8, ge=1)
    delivery_timeout_seconds: float = Field(60, ge=1)
    tls: bool = False
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _security_is_complete(self) -> Self:
        if len({self.sasl_mechanism is None, self.username is None, self.password is None}) > 1:
            raise ValueError("set sasl_mechanism, username and password together")
        if (self.ca_file or self.cert_file or self.key_file) and not self.tls:
            raise ValueError("certificates need tls = true")
        return self

    def group(self, role: str) -> str:
        return f"{self.group_prefix}-{role}"


class Topics(Document):
    transactions: str = "transactions"
    decisions: str = "decisions"
    flags: str = "fraud-flags"
    labels: str = "labels"
    dead_letters: str = "dead-letters"
    policies: str = "policies"

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = dict(self).values()
        if len(set(names)) < len(names):
            raise ValueError("each topic needs a name of its own")
        return self


class RedisSettings(Document):
    url: SecretStr = SecretStr("redis://127.0.0.1:6379/0")
    prefix: str = "fraudgate"
    ca_file: FilePath | None = None

    def key(self, name: str) -> str:
        # The braces keep every key in one Cluster slot, which scripts require.
        return f"{{{self.prefix}}}:{name}"


class ModelSettings(Document):
    path: Path | None = None
    optional_inputs: tuple[str, ...] = ()


class CostSettings(Document):
    cost_fn: Cost = "amount"
    cost_fp: Cost = 5.0
    cost_tn: Cost = 0.0
    cost_tp: Cost = 0.0
    segments: dict[str, dict[str, Cost]] = {}

    @model_validator(mode="after")
    def _costs_are_valid(self) -> Self:
        self.matrix()
        return self

    def matrix(self) -> CostMatrix:
        return CostMatrix(**dict(self))


class SegmentSettings(Document):
    band_edges: tuple[float, ...] = Segmentation().band_edges


class ScreenSettings(Document):
    enforced: bool = True
    on_invalid: Literal["skip", "block"] = "skip"
    max_message_bytes: int = Field(256 * 1024, ge=1)


class TelemetrySettings(Document):
    host: str = "127.0.0.1"
    port: int = Field(9400, ge=0, le=65000)
    stall_seconds: float = Field(90, gt=0)
    log_level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_nested_delimiter="__", extra="forbid", frozen=True
    )

    kafka: KafkaSettings = KafkaSettings()
    topics: Topics = Topics()
    redis: RedisSettings = RedisSettings()
    fields: Fields = Fields()
    segments: SegmentSettings = SegmentSettings()
    model: ModelSettings = ModelSettings()
    costs: CostSettings = CostSettings()
    limits: Limits = Limits()
    screen: ScreenSettings = ScreenSettings()
    archive: ArchiveSettings = ArchiveSettings()
    recalibrate: RecalibrateSettings = RecalibrateSettings()
    console: ConsoleSettings = ConsoleSettings()
    telemetry: TelemetrySettings = TelemetrySettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="after")
    def _segments_are_valid(self) -> Self:
        self.blank_policy()
        return self

    def blank_policy(self) -> Policy:
        """The configured segments and costs, with no thresholds yet."""
        segmentation = Segmentation(
            field=self.fields.segment,
            amount_field=self.fields.amount,
            band_edges=self.segments.band_edges,
        )
        return Policy(default=None, segmentation=segmentation, costs=self.costs.matrix())


def load_settings(path: Path | None = None) -> Settings:
    _refuse_unknown_sections()
    try:
        return Settings(**(tomllib.loads(path.read_text("utf-8-sig")) if path else {}))
    except OSError as error:
        cause = error.strerror
    except ValidationError as error:
        cause = describe_invalid(error)
    except (tomllib.TOMLDecodeError, UnicodeError, SettingsError) as error:
        cause = str(error)
    raise FraudgateError(f"bad configuration{f' in {path}' if path else ''}: {cause}")


def _refuse_unknown_sections() -> None:
    # pydantic-settings catches a mistyped key, but passes over a mistyped section.
    for name in os.environ:
        section, nested, _ = name.removeprefix(ENV_PREFIX).partition("__")
        if name.startswith(ENV_PREFIX) and nested and section.lower() not in Settings.model_fields:
            raise FraudgateError(f"bad configuration: {name} names no section")
