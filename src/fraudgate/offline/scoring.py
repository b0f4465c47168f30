"""A file's rows, scored for tuning or decided under a policy."""

from collections.abc import Callable, Iterable
from datetime import datetime

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import InputFile
from fraudgate.io.times import UTC_TIME
from fraudgate.models.model import Model
from fraudgate.offline.scored import Scored
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, split_segment
from fraudgate.types import Floats

SCORED_AT_ONCE = 50_000
FEW_FRAUDS = 50
OnProgress = Callable[[int, int], None]  # rows done, rows in all


def scores_of(
    table: InputFile, model: Model | None, on_progress: OnProgress | None = None
) -> Floats:
    """The model's score for each row or, with no model, the file's own."""
    if model is None:
        return table.scores()
    inputs = pl.DataFrame(
        table.numbers(each.name)
        if each.kind == "number"
        else table.words(each.name, model.words.get(each.name, ()))
        for each in model.inputs
        if table.has(each.name) or not each.optional
    )
    scores = np.empty(len(table))
    for start in range(0, len(table), SCORED_AT_ONCE):
        values, failures = model.score_frame(inputs.slice(start, SCORED_AT_ONCE))
        for row in sorted(failures):
            raise FraudgateError(f"{table.place(start + row)}: {failures[row]}")
        scores[start : start + len(values)] = values
        if on_progress:
            on_progress(start + len(values), len(table))
    return scores


def labelled_rows(
    table: InputFile, model: Model | None, on_progress: OnProgress | None = None
) -> tuple[Scored, list[str]]:
    """The rows that have a label, and warnings about anything that may mislead the tuning."""
    is_labelled = table.labels().is_not_null()
    if not is_labelled.any():
        raise FraudgateError(f"{table.path}: column {table.fields.label!r} holds no labels")
    warnings = []
    if blank := len(table) - int(is_labelled.sum()):
        first = table.place((~is_labelled).arg_true()[0])
        warnings.append(f"Rows left out for having no label: {blank:,}, the first at {first}.")
        table = table.where(is_labelled)
    times = table.optional_times()
    rows = Scored(
        table.labels().to_numpy(),
        scores_of(table, model, on_progress),
        table.amounts(),
        table.segment_values(),
        None if times is None else times.drop_nulls(),
    )
    if (frauds := int(rows.is_fraud.sum())) < FEW_FRAUDS:
        warnings.append(f"Frauds to learn from: only {frauds}, so the thresholds are rough.")
    if table.has(table.fields.id):
        ids = table.texts(table.fields.id).drop_nulls()
        if repeats := len(ids) - ids.n_unique():
            warnings.append(f"Rows that repeat an earlier id, and count again: {repeats:,}.")
    return rows, warnings + lookalike_warnings(table)


def refuse_mixed_scorers(table: InputFile) -> None:
    """One scorer's 0.3 is not another's, so thresholds are for the ready scores of just one."""
    if name := table.fields.model:
        scorers = table.texts(name).drop_nulls().unique(maintain_order=True)
        if len(scorers) > 1:
            raise FraudgateError(
                f"{table.path} holds the scores of {len(scorers):,} scorers, such as "
                f"{scorers[0]!r} and {scorers[-1]!r} in column {name!r}, and their scales may "
                "differ; keep only the rows of the scorer in use"
            )


def unused_cost_warnings(table: InputFile, costs: CostMatrix) -> list[str]:
    """Point out the segment values that have costs of their own but no rows."""
    costed = sorted({split_segment(segment)[0] for segment in costs.segments} - {ANY})
    if not costed:
        return []
    if (values := table.segment_values()) is None:
        raise FraudgateError(
            f"[costs.segments] has costs for {costed[0]!r}; "
            "name the column with such values as [fields] segment in the configuration"
        )
    return [
        f"No row has {value!r} in column {table.fields.segment!r}, so its costs are not used. "
        "Values match exactly, in letter case too."
        for value in costed
        if value not in values
    ]


def lookalike_warnings(table: InputFile, known: Iterable[str] = ()) -> list[str]:
    """Segment values match exactly, as in the stream, so point out those that nearly match."""
    if (values := table.segment_values()) is None:
        return []
    spellings = pl.concat([values, pl.Series(list(known), dtype=pl.String)]).drop_nulls().unique()
    plain = spellings.str.normalize("NFKC").str.to_lowercase().str.strip_chars(" .")
    groups = pl.DataFrame({"spelling": spellings, "plain": plain}).filter(plain.is_duplicated())
    alike = groups.group_by("plain").agg(pl.col("spelling").sort()).sort("plain")["spelling"]
    return [
        f"{' and '.join(map(ascii, group))} in column {table.fields.segment!r} look alike, "
        "but are different segments."
        for group in alike.head(5).to_list()
    ]


def decisions_for(
    table: InputFile, scores: Floats, policy: Policy, now: datetime, enforced: bool = True
) -> pl.DataFrame:
    """A row for each transaction, in order, with the fields of a decision message."""
    amounts, column = table.amounts(), table.segment_values()
    values = None if column is None else column.to_list()
    decider = Decider(policy, now)
    decisions = decider.decide(scores, amounts, values, now)
    fields, is_fraud, times = table.fields, pl.Series(decisions.is_fraud), table.optional_times()
    return pl.select(
        id=table.ids(),
        time=pl.lit(None, UTC_TIME) if times is None else times,
        amount=pl.Series(amounts),
        segment=pl.Series(decider.segment_names(decisions.band, values)),
        fraud_probability=pl.Series(scores),
        threshold=pl.Series(decisions.threshold).replace(np.inf, None),
        is_fraud=is_fraud,
        action=pl.when(is_fraud).then(pl.lit("block")).otherwise(pl.lit("allow")),
        enforced=pl.lit(enforced),
        policy_version=pl.lit(policy.version, pl.Int64),
        model=table.texts(fields.model) if fields.model else pl.lit(policy.model, pl.String),
        decided_at=pl.lit(now, UTC_TIME),
    )
