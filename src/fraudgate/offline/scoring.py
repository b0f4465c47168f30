"""A file's rows through the engine: scored for tuning, or decided under a policy."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

import polars as pl

from fraudgate.engine import Engine
from fraudgate.errors import FraudgateError
from fraudgate.io.frames import as_frame, time_series
from fraudgate.io.input_file import InputFile
from fraudgate.models.model import Model
from fraudgate.offline.tune import Scored
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, split_segment
from fraudgate.records.batch import Batch
from fraudgate.records.decisions import Decision
from fraudgate.records.values import REAL_WORDS

FEW_FRAUDS = 50
OnProgress = Callable[[int, int], None]  # rows done, rows in all


def _batches(file: InputFile, engine: Engine, on_progress: OnProgress | None) -> Iterator[Batch]:
    if name := engine.policy.segmentation.field:
        file.column(name)  # an event may lack it, but a whole file that does is a mistake
    for batch in file.batches(engine.schema):
        file.refuse_rejected(batch.rejected)
        yield batch
        if on_progress:
            on_progress(batch.rows[-1] + 1, len(file))


def decide_file(
    file: InputFile, engine: Engine, now: datetime, on_progress: OnProgress | None = None
) -> pl.DataFrame:
    """A row for each transaction, in order, with the fields of a decision message."""
    frames = []
    for batch in _batches(file, engine, on_progress):
        decisions = engine.decide(batch, now)
        file.refuse_rejected(decisions.transactions.rejected)
        frames.append(as_frame(Decision, decisions.columns()))
    return pl.concat(frames)


def score_file(
    file: InputFile, blank: Policy, model: Model | None, on_progress: OnProgress | None = None
) -> pl.DataFrame:
    """Each row's `time`, `amount`, `score` and segment `value`, for choosing thresholds."""
    policy = blank.replace(model=model.hash if model else None)
    engine, frames = Engine(policy, model, file.fields, needs=("time", "amount")), []
    scorers: dict[str | None, None] = {}
    for batch in map(engine.score, _batches(file, engine, on_progress)):
        file.refuse_rejected(batch.rejected)
        columns = batch.columns
        scorers |= dict.fromkeys(columns.get("model", ()))
        value = pl.Series(columns["segment"], dtype=pl.String) if "segment" in columns else None
        frames.append(
            pl.select(
                time=time_series(columns["time"]),
                amount=columns["amount"],
                score=columns["score"],
                value=pl.lit(value).cast(pl.String),
            )
        )
    if len(named := list(filter(None, scorers))) > 1:
        raise FraudgateError(
            f"{file.path} holds the scores of {len(named):,} scorers, such as {named[0]!r} and "
            f"{named[-1]!r} in column {file.fields.model!r}, and their scales may differ; "
            "keep only the rows of the scorer in use"
        )
    return pl.concat(frames, rechunk=True)


def labelled_rows(
    file: InputFile, blank: Policy, model: Model | None, on_progress: OnProgress | None = None
) -> tuple[Scored, list[str]]:
    """The rows that have a label, and warnings about anything that may mislead the tuning."""
    labels, warnings = file.labels(), []
    if labels.null_count() == len(file):
        raise FraudgateError(f"{file.path}: column {file.fields.label!r} holds no labels")
    if unlabelled := labels.null_count():
        first = file.place(labels.is_null().arg_true()[0])
        warnings.append(f"Rows left out for having no label: {unlabelled:,}, the first at {first}.")
        file = file.where(labels.is_not_null())
    scored = score_file(file, blank, model, on_progress)
    rows = Scored.of(scored.with_columns(label=labels.drop_nulls()))
    if (frauds := int(rows.is_fraud.sum())) < FEW_FRAUDS:
        warnings.append(f"Frauds to learn from: only {frauds}, so the thresholds are rough.")
    if file.has(file.fields.id):
        ids = file.column(file.fields.id).drop_nulls()
        if repeats := len(ids) - ids.n_unique():
            warnings.append(f"Rows that repeat an earlier id, and count again: {repeats:,}.")
    return rows, warnings + lookalike_warnings(file, scored["value"].drop_nulls().unique())


def unused_cost_warnings(file: InputFile, blank: Policy) -> list[str]:
    """Point out the segment values that have costs of their own but no rows."""
    costed = sorted({split_segment(segment)[0] for segment in blank.costs.segments} - {ANY})
    if not costed:
        return []
    if file.fields.segment is None:
        raise FraudgateError(
            f"[costs.segments] has costs for {costed[0]!r}; "
            "name the column with such values as [fields] segment in the configuration"
        )
    present = file.texts(file.fields.segment, [*costed, *REAL_WORDS])
    return [
        f"No row has {value!r} in column {file.fields.segment!r}, so its costs are not used. "
        "Values match exactly, in letter case too."
        for value in costed
        if value not in present
    ]


def lookalike_warnings(file: InputFile, segment_values: Iterable[str]) -> list[str]:
    """Letter case tells segment values apart, so point out those that nearly match."""
    spellings = pl.Series(list(segment_values), dtype=pl.String).unique()
    plain = spellings.str.normalize("NFKC").str.to_lowercase().str.strip_chars(" .")
    groups = pl.DataFrame({"spelling": spellings, "plain": plain}).filter(plain.is_duplicated())
    alike = groups.group_by("plain").agg(pl.col("spelling").sort()).sort("plain")["spelling"]
    return [
        f"{' and '.join(map(ascii, group))} in column {file.fields.segment!r} look alike, "
        "but are different segments."
        for group in alike.head(5).to_list()
    ]
