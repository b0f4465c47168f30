"""`tune` and `predict`: from the configuration and a file to the files they write."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.io.formats import format_of
from fraudgate.io.input_file import InputFile, read_file
from fraudgate.io.writing import write_file
from fraudgate.models.model import Model
from fraudgate.models.store import find_model
from fraudgate.offline.assessment import Assessment, assess
from fraudgate.offline.pairing import load_pair
from fraudgate.offline.reports.thresholds import write_report
from fraudgate.offline.scoring import (
    decisions_for,
    labelled_rows,
    lookalike_warnings,
    refuse_mixed_scorers,
    scores_of,
    unused_cost_warnings,
)
from fraudgate.offline.tune import tune
from fraudgate.policy.file import write_policy
from fraudgate.policy.policy import Threshold
from fraudgate_stream.cli.terminal import Steps
from fraudgate_stream.settings import ModelSettings, Settings


@dataclass(frozen=True)
class Tuned:
    model: str | None
    default: Threshold
    thresholds: dict[str, Threshold]
    assessment: Assessment
    warnings: list[str]


@dataclass(frozen=True)
class Predicted:
    transactions: int
    flagged: int
    flag_rate: float
    warnings: list[str]


def with_options(settings: Settings, **sections: dict[str, object]) -> Settings:
    """The settings with each option that was given in place of its key."""
    changed = {}
    for name, options in sections.items():
        section = getattr(settings, name)
        given = {key: value for key, value in options.items() if value is not None}
        try:
            changed[name] = type(section)(**{**dict(section), **given})
        except ValidationError as error:
            raise FraudgateError(describe_invalid(error)) from None
    return settings.model_copy(update=changed)


def tune_file(
    file: Path,
    out: Path,
    report: Path,
    method: Literal["calibrated", "sweep"],
    settings: Settings,
    step: Steps,
) -> Tuned:
    check_outputs([file, settings.model.path], [out, report])
    table, unused_costs = read_history(file, settings, step)
    is_labelled = table.labels().is_not_null()
    model = load_configured_model(
        settings.model, table.where(is_labelled) if is_labelled.any() else table, step
    )
    step("Scoring" if model else "Checking")
    rows, warnings = labelled_rows(table, model, step.advance)
    warnings += unused_costs
    step("Choosing thresholds")
    blank = settings.blank_policy().replace(
        model=model.hash if model else None,
        model_schema=model.schema if model else None,
        reason=f"tuned on {len(rows):,} transactions",
    )
    policy = tune(rows, blank, settings.limits, method)
    step("Writing the report")
    assessment = assess(policy, rows, limits=settings.limits)
    for path in (out, report):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_report(report, assessment, rows, policy, file.name, warnings)
    write_policy(policy, out)
    return Tuned(policy.model, policy.default, policy.thresholds, assessment, warnings)


def predict_file(
    file: Path, thresholds: Path, out: Path, settings: Settings, step: Steps
) -> Predicted:
    check_outputs([file, thresholds, settings.model.path], [out])
    format_of(out)
    if settings.model.path:
        step("Loading the model")
    policy, model = load_pair(
        thresholds, settings.model.path, settings.blank_policy(), settings.model.optional_inputs
    )
    segmentation = policy.segmentation
    if policy.segment_values and not segmentation.field:
        raise FraudgateError(
            f"{thresholds} has thresholds for {policy.segment_values[0]!r}; "
            "name the column with such values as [fields] segment in the configuration"
        )
    # As in a screener, the policy says which fields its segments are made of.
    fields = settings.fields.model_copy(
        update={
            "segment": segmentation.field,
            "amount": segmentation.amount_field,
            "model": None if model else settings.fields.model,
        }
    )
    step("Reading")
    table = read_file(file, fields)
    step("Deciding")
    scores = scores_of(table, model, step.advance)
    decisions = decisions_for(table, scores, policy, datetime.now(UTC), settings.screen.enforced)
    write_file(decisions, out)
    flagged = int(decisions["is_fraud"].sum())
    warnings = lookalike_warnings(table, policy.segment_values)
    return Predicted(len(table), flagged, flagged / len(table), warnings)


def load_configured_model(configured: ModelSettings, table: InputFile, step: Steps) -> Model | None:
    if configured.path is None:
        return None
    step("Loading the model")
    # Slow to import, and ready scores never need it.
    from fraudgate.offline.model_for_file import model_for_file

    return model_for_file(find_model(configured.path), table, configured.optional_inputs)


def read_history(file: Path, settings: Settings, step: Steps) -> tuple[InputFile, list[str]]:
    """A file to choose thresholds from, and warnings about costs that apply to none of it."""
    step("Reading")
    table = read_file(file, settings.fields)
    if settings.model.path is None:
        refuse_mixed_scorers(table)
    return table, unused_cost_warnings(table, settings.costs.matrix())


def check_outputs(inputs: list[Path | None], outputs: list[Path]) -> None:
    """Refuse, before any work is done, a file that could not or should not be written."""
    taken = {path.resolve() for path in inputs if path}
    for path in outputs:
        if path.is_dir():
            raise FraudgateError(f"{path} is a folder; name a file to write")
        for parent in filter(Path.is_file, path.parents):
            raise FraudgateError(
                f"{parent} is a file, so it cannot hold {path.name}; name a folder"
            )
        if path.resolve() in taken:
            raise FraudgateError(f"{path} is already used by this command; write to another file")
        taken.add(path.resolve())
