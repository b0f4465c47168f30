"""Profile inputs for the rows of a file or a data frame, each from what was known before it."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar
from warnings import warn

import numpy as np
import polars as pl
from pydantic import ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.io.frames import from_pandas
from fraudgate.io.input_file import BATCH_ROWS, InputFile, frame_as_file
from fraudgate.io.normalise import Normaliser, PassThrough
from fraudgate.io.pieces import Rows, Spool
from fraudgate.jit import kernel
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.offline.report_delays import with_simulated_reports
from fraudgate.offline.scoring import checked_batches
from fraudgate.policy.money import Money
from fraudgate.policy.policy import Policy
from fraudgate.policy.profiles import DAY, Definitions, Profile, checked_definitions
from fraudgate.profiles.profiles import Profiles
from fraudgate.profiles.rows import NEVER, TIME, KeyHasher, ProfileRows, in_seconds
from fraudgate.records.batch import ID, FieldSpec, Schema
from fraudgate.records.fields import Fields
from fraudgate.types import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

Frame = TypeVar("Frame", pl.DataFrame, "pd.DataFrame")
DEFAULT_FIELDS, DEFAULT_MONEY = Fields(), Money()
DEFAULT_DELAY_DAYS = RecalibrateSettings().report_delay_days


@dataclass(frozen=True)
class Past:
    """A file's payments in time order, without its refunds and what passes through."""

    definitions: Definitions
    secret: bytes
    rows: ProfileRows
    positions: Ints  # in the file
    reported_at: Ints  # `NEVER` for all but the frauds that are reported
    warnings: list[str]

    def frauds(self, which: Any = slice(None)) -> ProfileRows:
        since = self.reported_at[which]
        return self.rows.pick(which).pick(since < NEVER).as_frauds(since[since < NEVER])

    def profiles_after(self, count: int) -> Profiles:
        """With the first so many payments in them, and all reports about those."""
        profiles, first = Profiles(self.definitions, self.secret), self.rows.pick(slice(count))
        profiles.add_frauds(self.frauds(slice(count)))
        for start in range(0, count, BATCH_ROWS):
            profiles.add_payments(first.pick(slice(start, start + BATCH_ROWS)))
        return profiles


def read_past(
    file: InputFile,
    blank: Policy,
    definitions: Definitions,
    delay_days: float | None,
    secret: bytes | None = None,
) -> Past:
    """If the file has no label times, reports take a median of `delay_days`, or else no time."""
    file, fields = file.numbered(), file.fields.model_copy(update={"segment": None})
    hasher = KeyHasher(definitions, secret := secret or secrets.token_bytes())
    for spec in hasher.specs.values():
        if not file.has(spec.name):
            try:
                file.column(spec.name)
            except FraudgateError as error:
                raise FraudgateError(f"{error}, which [profiles] names") from None
    times = file.times().joined()
    normaliser = Normaliser(fields, blank.money, blank.pass_through)
    specs = {"id": FieldSpec(fields.id, ID), **normaliser.specs}
    hashes = [_hashed(file, hasher, names) for names in hasher.names_of.values()]
    microseconds, tables, positions = times.dt.epoch("us").to_numpy(), [], []
    for batch in checked_batches(file, Schema(specs, essential=("id",)), normaliser.settle):
        unscored = batch.columns["unscored"]
        payments = batch.where(~unscored) if unscored.any() else batch
        positions.append(own := np.asarray(payments.rows, np.int64))
        payments.columns["time"] = microseconds[own]
        tables.append((rows := hasher.rows(payments, [each[own] for each in hashes])).table)
    in_file = np.concatenate(positions)
    order = microseconds[in_file].argsort(kind="stable")
    rows, in_file = ProfileRows(rows.fields, np.concatenate(tables)[order]), in_file[order]
    reported_at, warnings = _reports(file, times, in_file, delay_days)
    return Past(definitions, secret, rows, in_file, reported_at, warnings)


def _hashed(file: InputFile, hasher: KeyHasher, names: tuple[str, ...]) -> Ints:
    """Each row's hash of these fields. Each different key is hashed once."""
    keys = Rows({str(at): file.keys(name) for at, name in enumerate(names)}).joined()
    distinct = keys.unique()
    distinct = distinct.with_columns(hash=hasher.hashes([part.to_list() for part in distinct]))
    joined = keys.join(distinct, keys.columns, "left", nulls_equal=True, maintain_order="left")
    return joined["hash"].to_numpy()


def _reports(
    file: InputFile, times: pl.Series, positions: Ints, delay_days: float | None
) -> tuple[Ints, list[str]]:
    fields, warnings = file.fields, []
    if not file.has(fields.label):
        warning = f"The file has no {fields.label!r} column, so the profiles know of no frauds."
        return np.full(len(positions), NEVER), [warning]
    rows = pl.DataFrame({"time": times, "label": file.labels().joined()})[positions]
    if file.has(fields.label_time):
        rows = rows.with_columns(label_time=file.label_times().joined()[positions])
    elif delay_days is not None:
        rows = with_simulated_reports(rows, delay_days)
        warnings.append(
            f"The file has no {fields.label_time!r} column, so fraud reports are simulated with "
            f"a median delay of {delay_days:g} days."
        )
    label_time = pl.col("label_time") if "label_time" in rows else pl.lit(None, times.dtype)
    known = pl.when("label").then(
        label_time.dt.epoch("us").fill_null(0 if delay_days is None else pl.lit(None))
    )
    if never := rows.select((pl.col("label") & known.is_null()).sum()).item():
        warnings.append(f"Frauds with no label time, which are never reported: {never:,}.")
    column = rows.select(known).to_series()
    seconds = in_seconds(column.fill_null(0).to_numpy())
    return np.where(column.is_null().to_numpy(), NEVER, seconds), warnings


def with_inputs(file: InputFile, past: Past) -> InputFile:
    """The file with a column for each input. Every report counts, as if nothing was blocked."""
    return file.with_columns(Rows.kept(_in_pieces(past, file.row_numbers.sizes), Spool()).columns)


def _in_pieces(past: Past, sizes: Sequence[int]) -> Iterator[pl.DataFrame]:
    """The inputs for each piece of the file. One that is in time order is never held whole."""
    profiles, positions = past.profiles_after(0), past.positions
    profiles.add_frauds(past.frauds())
    # How many payments must be measured before each row of the file, and all above it, has been.
    earliest_left = np.minimum.accumulate(positions[::-1])[::-1]
    ends, done = np.cumsum(sizes), 0
    waiting = _Pieces(len(profiles.names), sizes, positions)
    for piece, end in enumerate(ends.tolist()):
        while done < (needed := int(earliest_left.searchsorted(end))):
            part = slice(done, done := min(needed, done + BATCH_ROWS))
            inputs, own = profiles.measure(past.rows.pick(part)), positions[part]
            pieces = ends.searchsorted(own, side="right")
            for each in np.flatnonzero(np.bincount(pieces)).tolist():
                rows = np.flatnonzero(pieces == each)
                _place(inputs, rows, waiting[each], own[rows] - (ends[each] - sizes[each]))
        columns = zip(profiles.names, waiting[piece], strict=True)
        yield pl.DataFrame([pl.Series(name, each, nan_to_null=True) for name, each in columns])
        del waiting[piece]


class _Pieces(dict[int, Floats]):
    """For each piece that is under way, a row for each input, which polars takes without a copy."""

    def __init__(self, inputs: int, sizes: Sequence[int], payments: Ints) -> None:
        is_other = np.ones(sum(sizes), bool)
        is_other[payments] = False
        self._inputs, self._is_other = inputs, np.split(is_other, np.cumsum(sizes)[:-1])

    def __missing__(self, piece: int) -> Floats:
        columns = self[piece] = np.empty((self._inputs, len(is_other := self._is_other[piece])))
        columns[:, is_other] = np.nan
        return columns


@kernel
def _place(inputs: Floats, rows: Ints, columns: Floats, places: Ints) -> None:
    for first in range(0, len(rows), 64):  # so that both sides stay in the cache
        for column in range(len(columns)):
            for at in range(first, min(first + 64, len(rows))):
                columns[column, places[at]] = inputs[rows[at], column]


def cold_warnings(past: Past, first_used: int = 0) -> list[str]:
    """Say how many payments, from the one at `first_used` on, had less history than a window."""
    times, longest = (
        past.rows.table[:, TIME],
        max((profile.window_seconds[-1] for profile in past.definitions.values()), default=0),
    )
    cold = int(times.searchsorted(times[0] + longest)) - first_used if len(times) else 0
    if cold <= 0:
        return []
    return [
        f"Profiles start cold with the file, so {cold:,} payments had less than their "
        f"{longest / DAY:.3g} days of history."
    ]


def profile_features(
    transactions: Frame,
    profiles: Mapping[str, Profile | Mapping[str, Any]],
    fields: Fields | Mapping[str, Any] = DEFAULT_FIELDS,
    money: Money | Mapping[str, Any] = DEFAULT_MONEY,
    report_delay_days: float = DEFAULT_DELAY_DAYS,
    pass_through: PassThrough | None = None,
) -> Frame:
    """A pandas or polars frame with a column added for each profile input, in the same row order.

    The arguments are as in the configuration, such as `{"card": {"key": "card_id"}}`.
    """
    definitions, is_polars = checked_definitions(profiles), isinstance(transactions, pl.DataFrame)
    if not definitions:
        raise FraudgateError('name a profile, as in {"card": {"key": "card_id"}}')
    blank = Policy(default=None).replace(money=money, pass_through=pass_through or {})
    try:
        fields = Fields.model_validate(fields)
    except ValidationError as error:
        raise FraudgateError(f"bad fields: {describe_invalid(error)}") from None
    given: Any = transactions
    file = frame_as_file(given if is_polars else from_pandas(given), fields)
    past = read_past(file, blank, definitions, report_delay_days)
    for caution in past.warnings:
        warn(caution, stacklevel=2)
    (inputs,) = _in_pieces(past, [len(file)])
    if is_polars:
        return given.with_columns(inputs)  # type: ignore[no-any-return]
    return given.assign(**{each.name: each.to_numpy() for each in inputs})  # type: ignore[no-any-return]
