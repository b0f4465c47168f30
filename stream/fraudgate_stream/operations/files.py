"""`tune`, `predict` and `backtest`: from the configuration and a file to the files they write."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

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
from fraudgate.offline.backtest import LOOP, Backtest, backtest, backtest_rows, caveats
from fraudgate.offline.enforced import EnforcedReplay
from fraudgate.offline.predict import load_policy_and_model
from fraudgate.offline.profiles import Past, cold_warnings, read_past, with_inputs
from fraudgate.offline.reports import backtest as backtest_report
from fraudgate.offline.reports.thresholds import write_report
from fraudgate.offline.scored import Scored
from fraudgate.offline.scoring import (
    decide_file,
    labelled_rows,
    lookalike_warnings,
    payments_in,
    rule_warnings,
    score_file,
    setting_warnings,
    unused_cost_warnings,
    with_blocks,
)
from fraudgate.offline.tune import tune
from fraudgate.policy.file import write_policy
from fraudgate.policy.policy import Policy
from fraudgate.policy.profiles import input_names
from fraudgate.policy.rules import Lists
from fraudgate.policy.segments import split_segment
from fraudgate_stream.settings import Settings


class Steps(Protocol):
    """Told of each step as it begins, and of how far it has come."""

    def __call__(self, description: str) -> None: ...
    def advance(self, done: int, total: int) -> None: ...


class _BacktestInput(NamedTuple):
    model: Model | None
    rows: pl.DataFrame
    replay: EnforcedReplay | None
    allowed: list[pl.DataFrame]  # the decisions on refunds, and on what passes through
    order: pl.Series  # that puts those back among the payments' decisions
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
        if settings.model.path:
            file, _, about_profiles = _with_profiles(file, blank, settings, step)
            cautions += about_profiles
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
    path: Path,
    thresholds: Path,
    out: Path,
    settings: Settings,
    step: Steps,
    list_files: Mapping[str, Path] | None = None,
) -> tuple[Rows, list[str]]:
    check_outputs([path, thresholds, settings.model.path], [out])
    format_of(out)
    if settings.model.path:
        step("Loading the model")
    policy, model = load_policy_and_model(
        thresholds, settings.model.path, settings.blank_policy(), settings.model.optional_inputs
    )
    lists, inputs = _needs_of_rules(policy, settings, list_files or {})
    engine = settings.engine(policy, model, lists=lists)
    step("Reading")
    file = read_file(path, engine.fields).numbered()
    now = datetime.now(UTC)

    inputs |= {each.name for each in (model.inputs if model else ())}
    uses_profiles = inputs & {*input_names(settings.profiles)}

    def decide(kept: InputFile) -> tuple[Rows, list[str]]:
        rows, cautions = kept, list[str]()
        if uses_profiles:
            rules = policy.replace(money=engine.money, pass_through=settings.screen.pass_through)
            rows, _, cautions = _with_profiles(kept, rules, settings, step)
        cautions += rule_warnings(rows, engine)
        step("Deciding")
        decisions = decide_file(rows, engine, now, step.advance)
        blocks = settings.screen.on_invalid == "block"
        return with_blocks(decisions, kept, file, engine, now) if blocks else decisions, cautions

    (decisions, cautions), warnings = setting_aside(file, decide)
    warnings += cautions
    is_refund = decisions["amount"].marks(
        lambda amounts, scores: scores.is_null() & (amounts < 0), decisions["fraud_probability"]
    )
    refuse_mostly_refunds(int(is_refund.sum()), len(decisions))
    warnings += setting_warnings(file, engine.normaliser)
    write_file(decisions, out)
    values = [split_segment(segment)[0] for segment in decisions["segment"].unique().drop_nulls()]
    return decisions, warnings + lookalike_warnings(file, [*values, *policy.segment_values])


def _needs_of_rules(
    policy: Policy, settings: Settings, list_files: Mapping[str, Path]
) -> tuple[Lists, set[str]]:
    """The lists and the profile inputs that rules name. A list with no file comes from Kafka."""
    if not (policy.rules or list_files):
        return {}, set()
    from fraudgate.rules.conditions import lists_named, profile_inputs_named  # slow to import
    from fraudgate_stream.operations.lists import read_list_file, read_lists

    named = lists_named(policy)
    for name in list_files.keys() - named:
        raise FraudgateError(f"--list: no rule names a list {name!r}")
    try:
        lists = {name: read_list_file(file) for name, file in list_files.items()}
    except FraudgateError as error:
        cause = str(error).partition("; name the column")[0]
        raise FraudgateError(f"{cause}; --list takes a file with one value a line") from None
    if live := sorted(named - lists.keys()):
        try:
            lists |= read_lists(settings, live)
        except FraudgateError as error:
            raise FraudgateError(f"{error}; or give the list as --list {live[0]}=FILE") from None
    return lists, profile_inputs_named(policy)


def features_file(path: Path, out: Path, settings: Settings, step: Steps) -> tuple[int, list[str]]:
    """Write the file's own columns, and one for each profile input. Returns the count of rows."""
    check_outputs([path], [out])
    format_of(out)
    settings.require_profiles()

    def measure(file: InputFile) -> tuple[Rows, list[str]]:
        blank, made = settings.blank_policy(), input_names(settings.profiles)
        names = [*(name for name in file.columns if name not in (*file.derived, *made)), *made]
        file, _, warnings = _with_profiles(file, blank, settings, step)
        return Rows({name: file.typed(name) for name in names}), warnings

    step("Reading")
    (rows, warnings), set_aside = setting_aside(read_file(path, settings.fields), measure)
    step("Writing")
    write_file(rows, out)
    return len(rows), warnings + set_aside


def past_of(file: InputFile, blank: Policy, settings: Settings) -> Past | None:
    delay = settings.recalibrate.report_delay_days
    return read_past(file, blank, settings.profiles, delay) if settings.profiles else None


def _with_profiles(
    file: InputFile, blank: Policy, settings: Settings, step: Steps
) -> tuple[InputFile, Past | None, list[str]]:
    if (past := past_of(file, blank, settings)) is None:
        return file, None, []
    step("Working out the profiles")
    return with_inputs(file, past), past, past.warnings + cold_warnings(past)


def backtest_file(
    path: Path,
    start: str,
    out: Path,
    report: Path,
    settings: Settings,
    step: Steps,
    thresholds: Path | None = None,
    list_files: Mapping[str, Path] | None = None,
) -> tuple[Backtest, list[str]]:
    check_outputs([path, settings.model.path, thresholds], [out, report])
    format_of(out)
    since = parse_time("--start", start, settings.fields)
    blank, delay = settings.blank_policy(), settings.recalibrate.report_delay_days
    fields, first_policy, given_model = settings.fields, None, None
    if thresholds:
        first_policy, given_model = load_policy_and_model(
            thresholds, settings.model.path, blank, settings.model.optional_inputs
        )
        engine = settings.engine(first_policy, given_model)
        # As when they are published, the thresholds bring their own segments and costs.
        own = {"segmentation": first_policy.segmentation, "costs": first_policy.costs}
        # The rules that hold today hold throughout.
        active = first_policy.active_rules(datetime.now(UTC)).items()
        rules = {name: rule.model_copy(update={"expires_at": None}) for name, rule in active}
        first_policy = first_policy.replace(rules=rules, review=settings.review_for(first_policy))
        blank, fields = blank.replace(**own, rules=rules, money=engine.money), engine.fields
    lists, for_rules = _needs_of_rules(blank, settings, list_files or {})
    enforced = (first_policy or blank).is_enforced(settings.screen.enforced)

    def score(whole: InputFile) -> _BacktestInput:
        file, _, is_payment, warnings = payments_in(whole, blank)
        warnings += unused_cost_warnings(file, blank)
        past, replay = None, None
        if settings.model.path or for_rules:
            file, past, _ = _with_profiles(file, blank, settings, step)
        model = given_model or _model_for(file, settings, step)
        step("Scoring" if model else "Checking")
        rows = backtest_rows(file, score_file(file, blank, model, step.advance, lists), delay)
        if past and model and (model.profiles or for_rules):
            warnings += cold_warnings(past, int((rows["time"] < since).sum()))
            replay = EnforcedReplay(file, past, model, blank, lists) if enforced else None
        # The others are decided too, though the loop learns nothing from them.
        is_later = whole.times().marks(lambda times: times >= since)
        engine = settings.engine(blank.replace(model=model.hash if model else None), model)
        others = whole.where(is_later & ~is_payment)
        allowed = [decide_file(others, engine, since).joined()] if len(others) else []
        order = (~is_payment.filter(is_later)).rank("ordinal") - 1
        warnings += caveats(file, rows, since, delay) + rule_warnings(file, engine)
        return _BacktestInput(model, rows, replay, allowed, order, warnings)

    step("Reading")
    file = read_file(path, fields).numbered()
    (model, rows, replay, allowed, order, warnings), set_aside = setting_aside(file, score)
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
        enforced=enforced,
        on_progress=step.advance,
        first_policy=first_policy,
        replay=replay,
    )
    by_rules = result.decisions.filter(pl.col("rule").is_not_null(), action="review").height
    if result.review.max_per_day and by_rules:
        warnings.append(
            f"Rules sent {by_rules / len(result.daily[LOOP]):,.1f} payments a day to review. The "
            "worker takes those off the bands' capacity, and the table never updated does not."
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

    optional = settings.model.optional_inputs
    return model_for_file(find_model(settings.model.path), file, optional, settings.profiles)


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
