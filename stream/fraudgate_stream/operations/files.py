"""`tune`, `predict` and `backtest`: from the configuration and a file to the files they write."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Protocol

import polars as pl
from pydantic import ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.io.formats import format_of
from fraudgate.io.input_file import InputFile, parse_time, read_file
from fraudgate.io.normalise import refuse_mostly_refunds
from fraudgate.io.pieces import Rows
from fraudgate.io.set_aside import setting_aside
from fraudgate.io.writing import write_file
from fraudgate.models.model import Model
from fraudgate.models.store import find_model
from fraudgate.offline.assessment import Assessment, assess
from fraudgate.offline.backtest import Backtest, backtest, backtest_rows, caveats
from fraudgate.offline.predict import load_policy_and_model
from fraudgate.offline.reports import backtest as backtest_report
from fraudgate.offline.reports.thresholds import write_report
from fraudgate.offline.scored import Scored
from fraudgate.offline.scoring import (
    decide_file,
    labelled_rows,
    lookalike_warnings,
    payments_in,
    score_file,
    setting_warnings,
    unused_cost_warnings,
    with_blocks,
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

    def score(whole: InputFile) -> tuple[Model | None, Scored, list[str]]:
        file, _, _, cautions = payments_in(whole, blank)
        cautions += unused_cost_warnings(file, blank)
        is_labelled = file.labels().marks(pl.Series.is_not_null)
        model = _model_for(file.where(is_labelled) if is_labelled.any() else file, settings, step)
        step("Scoring" if model else "Checking")
        rows, warnings = labelled_rows(file, blank, model, step.advance)
        return model, rows, warnings + cautions

    step("Reading")
    blank = settings.blank_policy()
    (model, rows, warnings), set_aside = setting_aside(read_file(path, settings.fields), score)
    warnings += set_aside
    step("Choosing thresholds")
    blank = blank.replace(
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
) -> tuple[Rows, list[str]]:
    check_outputs([path, thresholds, settings.model.path], [out])
    format_of(out)
    if settings.model.path:
        step("Loading the model")
    policy, model = load_policy_and_model(
        thresholds, settings.model.path, settings.blank_policy(), settings.model.optional_inputs
    )
    engine = settings.engine(policy, model)
    step("Reading")
    file = read_file(path, engine.fields).numbered()
    step("Deciding")
    now = datetime.now(UTC)

    def decide(kept: InputFile) -> Rows:
        # Each attempt has a new engine, so that none meets a row twice.
        decisions = decide_file(kept, settings.engine(policy, model), now, step.advance)
        blocks = settings.screen.on_invalid == "block"
        return with_blocks(decisions, kept, file, engine, now) if blocks else decisions

    decisions, warnings = setting_aside(file, decide)
    is_refund = decisions["amount"].marks(
        lambda amounts, scores: scores.is_null() & (amounts < 0), decisions["fraud_probability"]
    )
    refuse_mostly_refunds(int(is_refund.sum()), len(decisions))
    warnings += setting_warnings(file, engine.normaliser)
    write_file(decisions, out)
    values = [split_segment(segment)[0] for segment in decisions["segment"].unique().drop_nulls()]
    return decisions, warnings + lookalike_warnings(file, [*values, *policy.segment_values])


def backtest_file(
    path: Path, start: str, out: Path, report: Path, settings: Settings, step: Steps
) -> tuple[Backtest, list[str]]:
    check_outputs([path, settings.model.path], [out, report])
    format_of(out)
    since = parse_time("--start", start, settings.fields)
    blank, delay = settings.blank_policy(), settings.recalibrate.report_delay_days

    def score(
        whole: InputFile,
    ) -> tuple[Model | None, pl.DataFrame, list[pl.DataFrame], pl.Series, list[str]]:
        file, _, is_payment, warnings = payments_in(whole, blank)
        warnings += unused_cost_warnings(file, blank)
        model = _model_for(file, settings, step)
        step("Scoring" if model else "Checking")
        rows = backtest_rows(file, score_file(file, blank, model, step.advance), delay)
        # The others are decided too, though the loop learns nothing from them.
        is_later = whole.times().marks(lambda times: times >= since)
        engine = settings.engine(blank.replace(model=model.hash if model else None), model)
        others = whole.where(is_later & ~is_payment)
        allowed = [decide_file(others, engine, since).joined()] if len(others) else []
        order = (~is_payment.filter(is_later)).rank("ordinal") - 1
        return model, rows, allowed, order, warnings + caveats(file, rows, since, delay)

    step("Reading")
    file = read_file(path, settings.fields).numbered()
    (model, rows, allowed, order, warnings), set_aside = setting_aside(file, score)
    warnings += set_aside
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
    decisions = pl.concat([result.decisions, *allowed])[order]
    write_file(decisions.with_columns(model=pl.lit(model and model.hash, pl.String)), out)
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
