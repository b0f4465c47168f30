"""A file's rows through the engine: scored for tuning, or decided under a policy."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.engine import Engine
from fraudgate.errors import FraudgateError
from fraudgate.io.frames import as_frame, time_series
from fraudgate.io.input_file import BATCH_ROWS, InputFile
from fraudgate.io.normalise import Normaliser, refuse_mostly_refunds
from fraudgate.io.pieces import Column, Rows
from fraudgate.io.set_aside import setting_aside
from fraudgate.models.model import Model
from fraudgate.offline.scored import Scored
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import Lists
from fraudgate.policy.segments import ANY, VALUE_SEPARATOR, split_segment
from fraudgate.records.batch import Batch, Rejection, Schema
from fraudgate.records.decisions import Decision
from fraudgate.records.values import REAL_WORDS

FEW_FRAUDS = 50
OnProgress = Callable[[int, int], None]  # rows done, rows in all


class Payments(NamedTuple):
    """A file without its refunds, and without what passes through."""

    file: InputFile
    amounts: pl.Series  # of those rows, in the base currency
    is_payment: pl.Series  # for each row of the whole file
    warnings: list[str]


def payments_in(file: InputFile, blank: Policy) -> Payments:
    fields = file.fields.model_copy(update={"segment": None})
    normaliser = Normaliser(fields, blank.money, blank.pass_through)
    batches = checked_batches(file, Schema(normaliser.specs, essential=()), normaliser.settle)
    kinds = ("amount", "unscored", "refund")
    rows = pl.concat(pl.DataFrame({key: each.columns[key] for key in kinds}) for each in batches)
    is_payment, refunds = ~rows["unscored"], int(rows["refund"].sum())
    refuse_mostly_refunds(refunds, len(rows))
    if not is_payment.any():
        raise FraudgateError(f"{file.path} holds only refunds, and rows that pass through")
    counts = {"Refunds": refunds, "Rows that pass through": int(rows["unscored"].sum()) - refunds}
    warnings = [
        f"{what}, which are allowed unscored, left out: {n:,}." for what, n in counts.items() if n
    ]
    warnings += setting_warnings(file, normaliser)
    return Payments(file.where(is_payment), rows["amount"].filter(is_payment), is_payment, warnings)


def checked_batches(
    file: InputFile,
    schema: Schema,
    settle: Callable[[Batch], Batch],
    on_progress: OnProgress | None = None,
) -> Iterator[Batch]:
    """Each settled batch. Rejected rows are raised at the end, so that they are all known."""
    rejected: dict[int, Rejection] = {}
    done = 0
    for batch in map(settle, file.batches(schema)):
        rejected |= batch.rejected
        done += len(batch) + len(batch.rejected)
        if len(rejected) > len(file) // 100:  # too many to be set aside
            break
        yield batch
        if on_progress:
            on_progress(done, len(file))
    file.refuse_rejected(rejected)


def _scored(
    file: InputFile, engine: Engine, on_progress: OnProgress | None, now: datetime | None = None
) -> Iterator[Batch]:
    segments = engine.fields.segment_fields if engine.policy.segmentation.field else ()
    # An event may lack its segment, but a whole file that does is a mistake.
    needed = [*segments, *(spec.name for spec in engine.schema.specs if not spec.optional)]
    absent = [name for name in needed if not file.has(name)]
    if absent and file.has(engine.fields.id) and _nothing_to_score(file, engine.normaliser):
        for name in absent:
            file = file.with_column(name, file.row_numbers.filled(None, pl.String))
    for name in segments:
        file.column(name)
    return checked_batches(file, engine.schema, partial(engine.score, now=now), on_progress)


def _nothing_to_score(file: InputFile, normaliser: Normaliser) -> bool:
    batches = map(normaliser.settle, file.batches(Schema(normaliser.specs, essential=())))
    return all(batch.columns["unscored"].all() and not batch.rejected for batch in batches)


def decide_file(
    file: InputFile, engine: Engine, now: datetime, on_progress: OnProgress | None = None
) -> Rows:
    """A row for each transaction, with the fields of a decision message.

    The one engine meets every row once, in the file's order.
    """
    decided = (engine.decide_scored(x, now) for x in _scored(file, engine, on_progress, now))
    return Rows.of(as_frame(Decision, decisions.columns()) for decisions in decided)


def with_blocks(
    decisions: Rows, kept: InputFile, whole: InputFile, engine: Engine, now: datetime
) -> Rows:
    """With a block in the place of each row that was set aside, if its id can be read."""
    if not len(kept.set_aside):
        return decisions
    (ids, numbers), _ = setting_aside(whole, lambda file: (file.ids(), file.row_numbers))
    is_aside = numbers.marks(lambda each: each.is_in(kept.set_aside.implode()))
    block: dict[str, object] = {"is_fraud": True, "action": "block", "enforced": engine.enforced}
    block |= {"policy_version": engine.policy.version, "decided_at": now}
    columns = dict.fromkeys(decisions.columns) | block | {"id": ids.filter(is_aside).to_list()}
    blocks = as_frame(Decision, columns).with_columns(row=numbers.filter(is_aside).joined())

    def merged(waiting: pl.DataFrame) -> Iterator[pl.DataFrame]:
        rows = Rows({"row": kept.row_numbers}).slices(BATCH_ROWS)
        for frame, own in zip(decisions.slices(BATCH_ROWS), rows, strict=True):
            due = waiting["row"].search_sorted(own["row"][-1])
            yield frame.hstack(own).vstack(waiting[:due]).sort("row").drop("row")
            waiting = waiting[due:]
        yield waiting.drop("row")

    return Rows.of(merged(blocks)) if is_aside.any() else decisions


def score_file(
    file: InputFile,
    blank: Policy,
    model: Model | None,
    on_progress: OnProgress | None = None,
    lists: Lists | None = None,
) -> pl.DataFrame:
    """Each payment's `time`, `amount`, `score` and segment `value`, and its `matches` of rules."""
    return _scores(file, blank, model, on_progress, lists).cast({"value": pl.String})


def _scores(
    file: InputFile,
    blank: Policy,
    model: Model | None,
    on_progress: OnProgress | None,
    lists: Lists | None = None,
) -> pl.DataFrame:
    """As `score_file`, with the values as categories, which take a quarter of the memory."""
    policy = blank.replace(model=model.hash if model else None)
    engine = Engine(policy, model, file.fields, needs=("time", "amount"), lists=lists)
    times, amounts, scores = np.empty(len(file), np.int64), *np.empty((2, len(file)))
    values = pl.Series(dtype=pl.Categorical)
    scorers: dict[str | None, None] = {}
    matches = []
    for batch in _scored(file, engine, on_progress):
        columns, part = batch.columns, slice(len(values), len(values) + len(batch))
        scorers |= dict.fromkeys(columns.get("model", ()))
        times[part], amounts[part], scores[part] = (columns[x] for x in ("time", "amount", "score"))
        own = pl.Series(columns.get("segment", [None] * len(batch)), dtype=pl.String)
        values.append(own.cast(pl.Categorical))
        matches += [columns["matches"]] if policy.rules else []
    if len(named := list(filter(None, scorers))) > 1:
        raise FraudgateError(
            f"{file.path} holds the scores of {len(named):,} scorers, such as {named[0]!r} and "
            f"{named[-1]!r} in column {file.fields.model!r}, and their scales may differ; "
            "keep only the rows of the scorer in use"
        )
    columns = {"amount": amounts, "score": scores, "value": values.rechunk()}
    columns |= {"matches": np.concatenate(matches)} if matches else {}
    return pl.DataFrame({"time": time_series(times), **columns})


def labelled_rows(
    file: InputFile, blank: Policy, model: Model | None, on_progress: OnProgress | None = None
) -> tuple[Scored, list[str]]:
    """The rows that have a label, and warnings about anything that may mislead the tuning."""
    labels, warnings = file.labels().joined(), []
    if labels.null_count() == len(file):
        raise FraudgateError(f"{file.path}: column {file.fields.label!r} holds no labels")
    if unlabelled := labels.null_count():
        first = file.place(labels.is_null().arg_true()[0])
        warnings.append(f"Rows left out for having no label: {unlabelled:,}, the first at {first}.")
        file = file.where(labels.is_not_null())
    scored = _scores(file, blank, model, on_progress)
    rows = Scored.of(scored.with_columns(label=labels.drop_nulls()))
    if (frauds := int(rows.is_fraud.sum())) < FEW_FRAUDS:
        warnings.append(f"Frauds to learn from: only {frauds}, so the thresholds are rough.")
    if file.has(file.fields.id) and (repeats := _repeats(file.column(file.fields.id))):
        warnings.append(f"Rows that repeat an earlier id, and count again: {repeats:,}.")
    return rows, warnings + lookalike_warnings(file, scored["value"].drop_nulls().unique())


def _repeats(ids: Column) -> int:
    """Counted by 64-bit hashes, so that the ids need not be in memory."""
    hashes = np.concatenate([piece.drop_nulls().hash().to_numpy() for piece in ids])
    hashes.sort()
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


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
    known = [*costed, *REAL_WORDS]
    first, *others = (file.texts(name, known) for name in file.fields.segment_fields)
    present = first.map(_joined_values, *others).unique()
    return [
        f"No row has {value!r} in column {file.fields.segment!r}, so its costs are not used. "
        "Values match exactly, in letter case too."
        for value in costed
        if value not in present
    ]


def _joined_values(*parts: pl.Series) -> pl.Series:
    filled = [pl.lit(part).fill_null("") for part in parts]
    return pl.select(pl.concat_str(filled, separator=VALUE_SEPARATOR)).to_series()


def setting_warnings(file: InputFile, normaliser: Normaliser) -> list[str]:
    """Where the file suggests that `[money]` or `[screen] pass_through` is amiss."""
    passing = (spec.name for key, spec in normaliser.specs.items() if key.startswith("passes "))
    return _currency_warnings(file, normaliser) + [
        f"There is no column {name!r}, so nothing passes through by it."
        for name in passing
        if not file.has(name)
    ]


def rule_warnings(file: InputFile, engine: Engine) -> list[str]:
    absent = (spec.name for spec in engine.schema.specs if spec.lenient and not file.has(spec.name))
    return [f"There is no column {name!r}, so rules take it as null." for name in sorted({*absent})]


def _currency_warnings(file: InputFile, normaliser: Normaliser) -> list[str]:
    """Amounts may be converted already, so several currencies are no proof of a mistake."""
    if "currency" in normaliser.specs or not file.has("currency"):
        return []
    written = file.column("currency").unique().cast(pl.String, strict=False).drop_nulls()
    codes = written.str.to_uppercase().unique().sort()
    if len(codes) < 2:
        return []
    return [
        f"Column 'currency' has {len(codes):,} values, such as {codes[0][:8]!r} and "
        f"{codes[-1][:8]!r}, but amounts are taken as one currency. If they are not, set [money]."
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
