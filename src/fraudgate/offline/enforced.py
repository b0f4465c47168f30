"""Scoring a file's payments as if blocks were enforced: a blocked fraud is never reported.

Reports feed the profiles, so each score then depends on the decisions before it.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import numpy as np

from fraudgate.engine import Engine
from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import BATCH_ROWS, InputFile
from fraudgate.models.model import Model
from fraudgate.offline.profiles import Past
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import Lists
from fraudgate.profiles.rows import TIME
from fraudgate.records.batch import Batch
from fraudgate.records.decisions import DecisionBatch


class EnforcedReplay:
    """The file must hold only payments, all of which the engine can read."""

    def __init__(
        self, file: InputFile, past: Past, model: Model, blank: Policy, lists: Lists | None = None
    ) -> None:
        self._file, self._past, self._model = file.numbered(), past, model
        self._blank, self._lists = blank.replace(model=model.hash), lists
        self.restart(0)
        batches = list(self._file.batches(self._engine(self._blank).schema))
        self._numbers = np.concatenate([batch.numbers for batch in batches])
        self._columns = {
            key: _joined([batch.columns[key] for batch in batches]) for key in batches[0].columns
        }
        self._texts = list(map(_joined, zip(*(batch.texts for batch in batches), strict=True)))
        # A report must be in the profiles before the first payment that could know of it.
        times = past.rows.table[:, TIME]
        due = times.searchsorted(np.maximum(past.reported_at, times + 1))
        self._next_report = np.minimum.accumulate(due[::-1])[::-1]

    def restart(self, first: int) -> None:
        """Go on from this payment, in time order. Those before it were all allowed."""
        self._profiles, self._done = self._past.profiles_after(first), first

    def decide(self, count: int, policy: Policy) -> Iterator[DecisionBatch]:
        """The next so many payments. A batch's `rows` are positions in the file."""
        engine, end = self._engine(policy.replace(model=self._model.hash)), self._done + count
        while (start := self._done) < end:
            self._done = min(end, start + BATCH_ROWS, int(self._next_report[start]))
            at = datetime.fromtimestamp(self._past.rows.table[start, TIME], UTC)
            decided = engine.decide(self._batch(self._past.positions[start : self._done]), at)
            for row, why in decided.transactions.rejected.items():
                raise FraudgateError(f"{self._file.place(row)}: {why.reason}")
            self._profiles.add_frauds(self._past.frauds(start + np.flatnonzero(~decided.blocked)))
            yield decided

    def _engine(self, policy: Policy) -> Engine:
        policy = policy.replace(pass_through=self._blank.pass_through)
        fields, money = self._file.fields, self._blank.money
        return Engine(
            policy, self._model, fields, money=money, profiles=self._profiles, lists=self._lists
        )

    def _batch(self, rows: Any) -> Batch:
        def picked(column: Any) -> Any:
            return column[rows].tolist() if column.dtype == object else column[rows]

        columns = {key: picked(column) for key, column in self._columns.items()}
        return Batch(rows.tolist(), columns, self._numbers[rows], list(map(picked, self._texts)))


def _joined(parts: Any) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return np.fromiter(chain.from_iterable(parts), object)
