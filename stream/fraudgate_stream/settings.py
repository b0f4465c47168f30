"""The configuration: one TOML file, with any key overridden by `FRAUDGATE_SECTION__KEY`."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.policy.costs import Cost, CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.money import Money
from fraudgate.policy.policy import Policy
from fraudgate.policy.profiles import NamedProfiles, require_same
from fraudgate.policy.review import Review
from fraudgate.policy.rules import Lists
from fraudgate.policy.segments import Segmentation
from fraudgate.records.fields import Fields
from fraudgate.types import Document

if TYPE_CHECKING:
    from fraudgate.engine import Engine
    from fraudgate.models.model import Model
    from fraudgate.profiles.profiles import Profiles

ENV_PREFIX = "FRAUDGATE_"


class KafkaSettings(Document):
    brokers: str = Field("127.0.0.1:9092", description="Addresses, separated by commas")
    group_prefix: str = Field(
        "fraudgate", description="Groups are PREFIX-screen and PREFIX-collect"
    )
    start_at: Literal["earliest", "latest"] = Field(
        "earliest", description='Where a new group of screeners starts: "earliest" or "latest"'
    )
    partitions: int = Field(6, ge=1, description="For the topics that `init` creates")
    replicas: int | None = Field(
        None,
        ge=1,
        description="Likewise. Default: 3, or as many as there are brokers",
        examples=[3],
    )
    session_timeout_seconds: float = Field(
        8, ge=1, description="How long a silent process keeps its partitions"
    )
    delivery_timeout_seconds: float = Field(
        60, ge=1, description="A process ends if Kafka takes longer than this to confirm a send"
    )
    tls: bool = Field(False, description="Encrypt connections, and check the brokers' certificates")
    ca_file: FilePath | None = Field(
        None, description="Authorities to trust. Default: the system's", examples=["ca.pem"]
    )
    cert_file: FilePath | None = Field(
        None, description="A client certificate", examples=["client.pem"]
    )
    key_file: FilePath | None = Field(None, description="Its key", examples=["client.key"])
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = Field(
        None, description="PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", examples=["SCRAM-SHA-512"]
    )
    username: str | None = Field(None, description="For SASL")
    password: SecretStr | None = Field(
        None, description="For SASL. Best given as FRAUDGATE_KAFKA__PASSWORD"
    )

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
    lists: str = "lists"
    served: str = Field("served", description="Only for `serve`")
    reviews: str = Field("reviews", description="This and the next are only for review")
    verdicts: str = "verdicts"
    profiles: str = Field("profiles", description="This and the next are only for [profiles]")
    profile_secret: str = "profile-secret"

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = dict(self).values()
        if len(set(names)) < len(names):
            raise ValueError("each topic needs a name of its own")
        return self


class SchemaRegistrySettings(Document):
    """For transactions in Avro."""

    url: str | None = Field(
        None,
        pattern=r"^https?://[^@\s]+$",
        description="Default: none",
        examples=["https://HOST:8081"],
    )
    username: str | None = Field(None, description="Or an API key", examples=["fraudgate"])
    password: SecretStr | None = Field(
        None, description="Best given as FRAUDGATE_SCHEMA_REGISTRY__PASSWORD"
    )
    ca_file: FilePath | None = Field(
        None, description="Authorities to trust. Default: the system's", examples=["ca.pem"]
    )


class RedisSettings(Document):
    url: SecretStr = Field(
        SecretStr("redis://127.0.0.1:6379/0"),
        description="With TLS and an ACL user: rediss://USER:PASSWORD@HOST:PORT/0",
    )
    prefix: str = Field("fraudgate", description="Keys are named {PREFIX}:...")
    ca_file: FilePath | None = Field(
        None, description="Authorities to trust. Default: the system's", examples=["ca.pem"]
    )
    sentinels: str | None = Field(
        None,
        pattern=r"^\s*[^\s,]+:\d{1,5}\s*(,\s*[^\s,]+:\d{1,5}\s*)*$",
        description="Addresses, separated by commas. They replace the url's host and port",
        examples=["redis-1:26379,redis-2:26379,redis-3:26379"],
    )
    sentinel_service: str = Field("mymaster", description="The Sentinels' name for the primary")
    sentinel_username: str | None = Field(None, description="If the Sentinels have ACL users")
    sentinel_password: SecretStr | None = Field(
        None, description="Best given as FRAUDGATE_REDIS__SENTINEL_PASSWORD"
    )

    def sentinel_addresses(self) -> list[tuple[str, int]]:
        addresses = (each.strip().rpartition(":") for each in (self.sentinels or "").split(","))
        return [(host.strip("[]"), int(port)) for host, _, port in addresses if host]

    def key(self, name: str) -> str:
        # The braces keep every key in one Cluster slot, which scripts require.
        return f"{{{self.prefix}}}:{name}"


class ModelSettings(Document):
    path: Path | None = Field(
        None,
        description="A joblib file, or a folder of them, which allows swaps. "
        "Default: none, and events carry a score",
        examples=["model"],
    )
    optional_inputs: tuple[str, ...] = Field(
        (), description="Inputs whose key may be absent, besides those that `train` listed"
    )


class CostSettings(Document):
    """These seed the first policy. After that, `thresholds costs` changes the costs in force."""

    cost_fn: Cost = Field(
        "amount", description='A missed fraud: a number, or a formula such as "0.9 * amount + 15"'
    )
    cost_fp: Cost = Field(
        "0.1 * amount + 5", description="A good payment flagged: the lost margin, and the upset"
    )
    cost_tn: Cost = Field(0.0, description="A good payment allowed")
    cost_tp: Cost = Field(0.0, description="A fraud flagged")
    segments: dict[str, dict[str, Cost]] = Field(
        {}, description="Other costs for some segments, as in { travel = { cost_fp = 20 } }"
    )

    @model_validator(mode="after")
    def _costs_are_valid(self) -> Self:
        self.matrix()
        return self

    def matrix(self) -> CostMatrix:
        return CostMatrix(**dict(self))


class SegmentSettings(Document):
    band_edges: tuple[float, ...] = Field(
        Segmentation().band_edges, description="Amount bands. Each includes its lower edge"
    )


class ScreenSettings(Document):
    enforced: bool = Field(
        True, description="False where blocks are advisory. `fraudgate mode` overrules this"
    )
    on_invalid: Literal["skip", "block"] = Field(
        "skip", description='With "block", a dead letter whose id can be read is also blocked'
    )
    pass_through: dict[str, tuple[str | int | bool, ...]] = Field(
        {}, description='Events to allow unscored, by field, as in { type = ["payout"] }'
    )
    max_message_bytes: int = Field(
        256 * 1024, ge=1, description="A larger transaction becomes a dead letter"
    )
    profile_memory_mb: int = Field(
        2048, ge=16, description="Past this, profiles forget their oldest payments, and say so"
    )
    profile_secret: SecretStr | None = Field(
        None,
        min_length=16,
        description="What profile keys are hashed with. Default: a random one, kept in its topic",
    )


class ServeSettings(Document):
    host: str = Field("127.0.0.1", description="The address on which `serve` takes payments")
    port: int = Field(8500, ge=1, le=65535, description="Its port")
    cert_file: FilePath | None = Field(
        None, description="A certificate, to serve TLS", examples=["server.pem"]
    )
    key_file: FilePath | None = Field(None, description="Its key", examples=["server.key"])
    deadline_ms: float = Field(
        50, gt=0, le=10_000, description="How long an answer waits for Kafka to confirm its record"
    )
    gather_ms: float = Field(
        0, ge=0, le=100, description="How long a request waits for others. It saves CPU time"
    )
    buffer_path: Path = Field(
        Path("data/buffer"), description="The folder where unconfirmed answers wait. Keep it"
    )
    buffer_mb: int = Field(1024, ge=1, description="For each process. When it is full, 503")
    retry_minutes: float = Field(
        10, gt=0, le=1440, description="How long a retry gets its first answer"
    )
    retry_payments: int = Field(
        200_000, ge=10_000, description="And among how many of the latest payments"
    )

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        return self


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


class ConsoleSettings(Document):
    host: str = Field("127.0.0.1", description="The address that the console and API listen on")
    port: int = Field(8400, ge=1, le=65535, description="Their port")
    tokens_path: Path = Field(
        Path("data/tokens"), description="The folder of hashed access tokens, one file each"
    )


class TelemetrySettings(Document):
    host: str = Field("127.0.0.1", description="Where /metrics, /healthz and /readyz are served")
    port: int = Field(
        9400, ge=0, le=65000, description="Each process takes the first free port from here"
    )
    stall_seconds: float = Field(
        90, gt=0, description="A process that is stuck for this long fails /healthz, and exits"
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="debug, info, warning or error"
    )


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_nested_delimiter="__", extra="forbid", frozen=True
    )

    kafka: KafkaSettings = KafkaSettings()
    topics: Topics = Topics()
    schema_registry: SchemaRegistrySettings = SchemaRegistrySettings()
    redis: RedisSettings = RedisSettings()
    fields: Fields = Fields()
    money: Money = Money()
    segments: SegmentSettings = SegmentSettings()
    model: ModelSettings = ModelSettings()
    profiles: NamedProfiles = {}
    costs: CostSettings = CostSettings()
    limits: Limits = Limits()
    review: Review = Review()
    screen: ScreenSettings = ScreenSettings()
    serve: ServeSettings = ServeSettings()
    archive: ArchiveSettings = ArchiveSettings()
    recalibrate: RecalibrateSettings = RecalibrateSettings()
    console: ConsoleSettings = ConsoleSettings()
    telemetry: TelemetrySettings = TelemetrySettings()

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]

    @model_validator(mode="after")
    def _segments_are_valid(self) -> Self:
        if self.fields.currency and not self.money.base:
            raise ValueError("[fields] currency needs a [money] base, and rates for the others")
        self.blank_policy()
        return self

    @property
    def topics_in_use(self) -> dict[str, str]:
        unused = {"profiles"} if not self.profiles else set()
        if not self.profiles or self.screen.profile_secret:
            unused.add("profile_secret")
        return {key: name for key, name in self.topics if key not in unused}

    def require_profiles(self) -> None:
        if not self.profiles:
            raise FraudgateError(
                'no profile is configured; add one such as [profiles.card] with key = "card_id"'
            )

    def blank_policy(self) -> Policy:
        """The configured segments and costs, with no thresholds yet."""
        segmentation = Segmentation(
            field=self.fields.segment,
            amount_field=self.fields.amount,
            band_edges=self.segments.band_edges,
        )
        return Policy(
            default=None,
            segmentation=segmentation,
            costs=self.costs.matrix(),
            money=self.money,
            currency_field=self.fields.currency,
            pass_through=self.screen.pass_through,
            review=self.review,
        )

    def review_for(self, policy: Policy) -> Review:
        """The configured terms or, with no `[review]` section, the policy's own."""
        return self.review if self.review.model_fields_set else policy.review

    def engine(
        self,
        policy: Policy,
        model: "Model | None",
        profiles: "Profiles | None" = None,
        lists: Lists | None = None,
    ) -> "Engine":
        from fraudgate.engine import Engine  # most commands never need it

        require_same(model.profiles if model else {}, self.profiles)
        enforced, pass_through = self.screen.enforced, self.screen.pass_through
        return Engine(
            policy,
            model,
            self.fields,
            enforced=enforced,
            money=self.money,
            pass_through=pass_through,
            profiles=profiles,
            lists=lists,
        )


def load_settings(path: Path | None = None) -> Settings:
    try:
        sections = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        _refuse_unknown_sections(sections)
        return Settings(**sections)
    except OSError as error:
        cause = error.strerror
    except ValidationError as error:
        cause = describe_invalid(error)
    except ValueError as error:
        cause = str(error)
    raise FraudgateError(f"bad configuration{f' in {path}' if path else ''}: {cause}")


def _refuse_unknown_sections(in_file: Iterable[str]) -> None:
    # pydantic-settings takes some names as its own options, and passes over unknown variables.
    for name in in_file:
        if name not in Settings.model_fields:
            raise FraudgateError(f"{name}: unknown key")
    for name in os.environ:
        section, nested, _ = name.removeprefix(ENV_PREFIX).partition("__")
        if name.startswith(ENV_PREFIX) and nested and section.lower() not in Settings.model_fields:
            raise FraudgateError(f"{name} names no section")
