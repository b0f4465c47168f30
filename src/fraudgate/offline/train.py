"""Train on the past, choose thresholds on what followed, and judge both on the latest rows."""

import io
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.cells import stray_words
from fraudgate.io.input_file import InputFile
from fraudgate.models.load import admit
from fraudgate.models.model import Model
from fraudgate.models.store import hash_of_content
from fraudgate.offline.assessment import Assessment, assess
from fraudgate.offline.enforced import EnforcedReplay
from fraudgate.offline.features import choose_features
from fraudgate.offline.fit import fit
from fraudgate.offline.profiles import Past, cold_warnings, with_inputs
from fraudgate.offline.reports.thresholds import write_report
from fraudgate.offline.scored import Scored
from fraudgate.offline.scoring import labelled_rows, payments_in, unused_cost_warnings
from fraudgate.offline.tune import tune
from fraudgate.policy.file import write_policy
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.policy.profiles import fraud_inputs, input_names, longer_than, used_by
from fraudgate.profiles.rows import TIME
from fraudgate.types import Bools, Ints

FILES = "model.joblib", "threshold.json", "report.html"
PARTS = {"training": (0, 0.6), "validation": (0.6, 0.8), "test": (0.8, 1)}
LEAST_OF_A_CLASS = {"training": 5, "validation": 1, "test": 1}
STRAY_WORD = (
    "is not a number, as nearly all of the column is; correct or blank it, "
    "or pass --keep to learn from the column as text"
)


@dataclass(frozen=True)
class Training:
    model_file: bytes
    model: Model
    policy: Policy
    rows: dict[str, int]  # by part
    test: Scored
    assessment: Assessment
    left_out: dict[str, str]
    warnings: list[str]

    def write(self, folder: Path, source: str) -> list[Path]:
        model, thresholds, report = paths = [folder / name for name in FILES]
        rows = f"{source}, test rows"
        write_report(
            report, self.assessment, self.test, self.policy, rows, self.warnings, self.left_out
        )
        partial = model.with_suffix(".partial")  # a screener may be looking in this folder
        partial.write_bytes(self.model_file)
        partial.replace(model)
        write_policy(self.policy, thresholds)
        return paths

    def summary(self) -> dict[str, object]:
        return {
            "model": self.model.hash,
            "inputs": [each._asdict() for each in self.model.inputs],
            "left_out": self.left_out,
            "rows": self.rows,
            "default": self.policy.default,
            "thresholds": self.policy.thresholds,
            "assessment": self.assessment,
            "warnings": self.warnings,
        }


def train(
    file: InputFile,
    blank: Policy,
    limits: Limits,
    *,
    exclude: Collection[str] = (),
    keep: Collection[str] = (),
    in_file_order: bool = False,
    past_of: Callable[[InputFile], Past | None] = lambda _: None,
    enforced: bool = True,
    step: Callable[[str], None] = lambda _: None,
) -> Training:
    """`blank` gives the costs and segments. `keep` overrules the judgement of some columns.

    `past_of` reads a file for its profiles, if any are configured.
    """
    blank.require_sound_costs()
    step("Checking the columns")
    file, amounts, _, unscored = payments_in(file, blank)
    labels = file.labels().joined()
    is_fraud, parts = labels.fill_null(False).to_numpy(), _split(file, labels, in_file_order)
    _refuse_one_class(is_fraud, parts)
    unused_costs = unused_cost_warnings(file, blank)
    past, sensitive = past_of(file), set[str]()
    if past:
        step("Working out the profiles")
        file = with_inputs(file, past)
        sensitive = {x for each in past.definitions.values() for x in (*each.key, *each.distinct)}
    made = input_names(past.definitions if past else {})
    unfilled = [name for name in _unfilled(past, parts["training"]) if name not in keep]
    features, with_gaps = _candidates(file, parts["training"], [*exclude, *unfilled], keep)
    if (amount := file.fields.amount) in features:
        features = features.with_columns(amounts[parts["training"]].alias(amount))
    outcomes = is_fraud[parts["training"]]
    sensitive -= {*file.fields.segment_fields}
    choice = choose_features(features, outcomes, {*keep, amount}, made, sensitive)
    inputs, codes, left_out, warnings = choice
    left_out |= dict.fromkeys(unfilled, "its window is longer than the training rows span")

    for name in {x for x in file.columns if file.column(x).dtype == pl.List} - {*exclude}:
        left_out[name] = f"an array; to learn from a part of it, pass --keep {name}.0.FIELD"

    notes: dict[str, object] = {"amount": amount, "currency": blank.money.base}
    notes["optional"] = [name for name in inputs if name in with_gaps and name not in made]
    if past:
        used = used_by(inputs, past.definitions)
        notes["profiles"] = {name: profile.model_dump() for name, profile in used.items()}

    def fitted(features: pl.DataFrame, versions: int) -> tuple[bytes, Model]:
        step(f"Training on {len(features):,} rows and {len(inputs)} columns")
        estimator, saved = fit(features, np.tile(outcomes, versions), codes, versions), io.BytesIO()
        estimator.fraudgate_ |= notes
        joblib.dump(estimator, saved)
        return saved.getvalue(), admit(estimator, hash_of_content(saved.getvalue()))

    def tuned(file: InputFile, model: Model) -> tuple[Policy, Scored, list[str]]:
        step("Choosing thresholds")
        rows, cautions = labelled_rows(_rows(file, parts["validation"]), blank, model)
        reason = f"tuned on {len(rows):,} validation transactions"
        own = blank.replace(model=model.hash, model_schema=model.schema, reason=reason)
        return tune(rows, own, limits), rows, cautions

    features = features[inputs]
    saved, model = fitted(features, versions=1)
    policy, validation, cautions = tuned(file, model)
    if (
        past
        and enforced
        and (changing := [x for x in fraud_inputs(past.definitions) if x in inputs])
    ):
        # Blocks silence a key's reports, which the model must not take for good news.
        step("Replaying with blocks enforced")
        under_blocks = _inputs_under_blocks(file, past, model, policy, changing)
        both = pl.concat([features, features.with_columns(under_blocks[parts["training"]])])
        saved, model = fitted(both, versions=2)
        file = file.with_columns({x.name: file.row_numbers.holding(x) for x in under_blocks})
        policy, validation, cautions = tuned(file, model)
    del features

    step("Scoring the latest transactions")
    test, _ = labelled_rows(_rows(file, parts["test"]), blank, model)
    assessment = assess(policy, test, tuned_on=validation, limits=limits)
    if unlabelled := labels.null_count():
        warnings.append(
            f"Rows left out for having no label: {unlabelled:,}. Label good payments 0."
        )
    if past:
        warnings += past.warnings + cold_warnings(past, len(parts["training"]))
    sizes = {name: len(rows) for name, rows in parts.items()}
    warnings += cautions + unused_costs + unscored
    return Training(saved, model, policy, sizes, test, assessment, left_out, warnings)


def _unfilled(past: Past | None, rows: Ints) -> list[str]:
    """These inputs would later take values that the model has never met."""
    if past is None:
        return []
    times = past.rows.table[np.isin(past.positions, rows), TIME]
    return longer_than(float(np.ptp(times)), past.definitions)


def _inputs_under_blocks(
    file: InputFile, past: Past, model: Model, policy: Policy, names: list[str]
) -> pl.DataFrame:
    places = [[each.name for each in model.number_inputs].index(name) for name in names]
    inputs = np.empty((len(file), len(names)))
    for decided in EnforcedReplay(file, past, model, policy).decide(len(file), policy):
        inputs[decided.transactions.rows] = decided.transactions.numbers[:, places]
    return pl.from_numpy(inputs, names, orient="row").fill_nan(None)


def _candidates(
    file: InputFile, rows: Ints, exclude: Collection[str], keep: Collection[str]
) -> tuple[pl.DataFrame, set[str]]:
    """These rows of each possible feature, and the features that have a gap in any row."""
    columns, with_gaps = {}, set()
    text_may_be_numbers = file.format != "parquet"
    for name in keep:
        file.has(name)  # makes the column of an array's element
    for column in file.features(exclude):
        name = column.name
        is_known = name in (*keep, *file.fields.segment_fields)
        if text_may_be_numbers and column.dtype == pl.String and not is_known:
            file.refuse(name, stray_words(column), STRAY_WORD)
        if column.has_nulls():
            with_gaps.add(name)
        columns[name] = column[rows]
    for name in ({*exclude} - {*file.columns}) | ({*keep} - {*exclude, *columns}):
        raise FraudgateError(f"{file.path} has no column {name!r} that could be a feature")
    return pl.DataFrame(columns), with_gaps


def _split(file: InputFile, labels: pl.Series, in_file_order: bool) -> dict[str, Ints]:
    """The positions of each part's labelled rows, in time order."""
    rows = np.flatnonzero(labels.is_not_null().to_numpy())
    if not in_file_order:
        try:
            times = file.times().joined().to_numpy()
        except FraudgateError as error:
            hint = "If the rows are already oldest first, pass --in-file-order"
            raise FraudgateError(f"{error}. Training splits by time. {hint}") from None
        rows = rows[np.argsort(times[rows], kind="stable")]
    count = len(rows)
    return {name: rows[round(a * count) : round(b * count)] for name, (a, b) in PARTS.items()}


def _refuse_one_class(is_fraud: Bools, parts: dict[str, Ints]) -> None:
    labelled = is_fraud[np.concatenate(list(parts.values()))]
    if labelled.all() or not labelled.any():
        raise FraudgateError(
            f"{labelled.sum():,} of the {len(labelled):,} labelled transactions are fraud, which "
            "is only one class; a model needs both frauds and good payments"
        )
    for name, rows in parts.items():
        frauds, (start, end) = int(is_fraud[rows].sum()), PARTS[name]
        if min(frauds, len(rows) - frauds) < LEAST_OF_A_CLASS[name]:
            raise FraudgateError(
                f"the {name} part, from {start:.0%} to {end:.0%} of the rows by time, has "
                f"{frauds:,} frauds and {len(rows) - frauds:,} good payments, and needs at least "
                f"{LEAST_OF_A_CLASS[name]} of each class; use more data, labelled throughout"
            )


def _rows(file: InputFile, positions: Ints) -> InputFile:
    return file.where(pl.repeat(False, len(file), eager=True).scatter(positions, True))
