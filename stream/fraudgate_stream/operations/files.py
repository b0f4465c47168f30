"""`tune`, `predict` and `backtest`: from the configuration and a file to the files they write."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Protocol

import polars as pl
from pydantic import ValidationError

from fraudgate.engine import Engine
from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.io.formats import format_of
from fraudgate.io.input_file import InputFile, parse_time, read_file
from fraudgate.io.writing import write_file
from fraudgate.models.model import Model
from fraudgate.models.store import find_model
from fraudgate.offline.assessment import Assessment, assess
from fraudgate.offline.backtest import Backtest, backtest, backtest_rows, caveats
from fraudgate.offline.predict import load_policy_and_model
from fraudgate.offline.reports import backtest as backtest_report
from fraudgate.offline.reports.thresholds import write_report
from fraudgate.offline.scoring import (
    decide_file,
    labelled_rows,
    lookalike_warnings,
    score_file,
    unused_cost_warnings,
)
from fraudgate.offline.tune import tune
from fraudgate.policy.file import write_policy
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import split_segment
from fraudgate_stream.settings import Settings


class Steps(Protocol):
    """Told of each step as it begins, and of how far it has come."""

    def __call__(self, description: str) -> None: ...
    def advance(self, done: int, total: int) -> None: ...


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
    path: Path,
    out: Path,
    report: Path,
    method: Literal["calibrated", "sweep"],
    settings: Settings,
    step: Steps,
) -> tuple[Policy, Assessment, list[str]]:
    check_outputs([path, settings.model.path], [out, report])
    file, unused_costs = _read_history(path, settings, step)
    is_labelled = file.labels().is_not_null()
    model = _model_for(file.where(is_labelled) if is_labelled.any() else file, settings, step)
    step("Scoring" if model else "Checking")
    rows, warnings = labelled_rows(file, settings.blank_policy(), model, step.advance)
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
    for each in (out, report):
        each.parent.mkdir(parents=True, exist_ok=True)
    write_report(report, assessment, rows, policy, path.name, warnings)
    write_policy(policy, out)
    return policy, assessment, warnings


def predict_file(
    path: Path, thresholds: Path, out: Path, settings: Settings, step: Steps
) -> tuple[pl.DataFrame, list[str]]:
    check_outputs([path, thresholds, settings.model.path], [out])
    format_of(out)
    if settings.model.path:
        step("Loading the model")
    policy, model = load_policy_and_model(
        thresholds, settings.model.path, settings.blank_policy(), settings.model.optional_inputs
    )
    engine = Engine(policy, model, settings.fields, enforced=settings.screen.enforced)
    step("Reading")
    file = read_file(path, engine.fields)
    step("Deciding")
    decisions = decide_file(file, engine, datetime.now(UTC), step.advance)
    write_file(decisions, out)
    values = [split_segment(segment)[0] for segment in decisions["segment"].unique()]
    return decisions, lookalike_warnings(file, [*values, *policy.segment_values])


def backtest_file(
    path: Path, start: str, out: Path, report: Path, settings: Settings, step: Steps
) -> tuple[Backtest, list[str]]:
    check_outputs([path, settings.model.path], [out, report])
    format_of(out)
    since = parse_time("--start", start, settings.fields)
    file, warnings = _read_history(path, settings, step)
    model = _model_for(file, settings, step)
    step("Scoring" if model else "Checking")
    blank, delay = settings.blank_policy(), settings.recalibrate.report_delay_days
    rows = backtest_rows(file, score_file(file, blank, model, step.advance), delay)
    warnings += caveats(file, rows, since, delay)
    if model:
        warnings.append("If the model was trained on any of these rows, the costs are too low.")
    step("Replaying")
    result = backtest(
        rows,
        since,
        blank,
        settings.recalibrate,
        settings.limits,
        enforced=settings.screen.enforced,
        on_progress=step.advance,
    )
    step("Writing")
    write_file(result.decisions.with_columns(model=pl.lit(model and model.hash, pl.String)), out)
    report.parent.mkdir(parents=True, exist_ok=True)
    backtest_report.write_report(report, result, path.name, warnings)
    return result, warnings


def _model_for(file: InputFile, settings: Settings, step: Steps) -> Model | None:
    if settings.model.path is None:
        return None
    step("Loading the model")
    # Slow to import, and ready scores never need it.
    from fraudgate.offline.model_for_file import model_for_file

    return model_for_file(find_model(settings.model.path), file, settings.model.optional_inputs)


def _read_history(path: Path, settings: Settings, step: Steps) -> tuple[InputFile, list[str]]:
    """A file to choose thresholds from, and warnings about costs that apply to none of it."""
    step("Reading")
    file = read_file(path, settings.fields)
    return file, unused_cost_warnings(file, settings.blank_policy())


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
