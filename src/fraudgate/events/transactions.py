"""Reading and scoring a batch of transaction events."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fraudgate.events import kinds
from fraudgate.events.decoder import Decoded, EventDecoder, Wanted
from fraudgate.events.matrix import as_matrix
from fraudgate.events.rejection import Rejection
from fraudgate.models.model import Model
from fraudgate.records.fields import Fields
from fraudgate.types import Floats


class ScoredEvents(NamedTuple):
    """The usable events, and the rest by their position in the input."""

    rows: Sequence[int]
    columns: Mapping[str, Sequence[Any]]
    scores: Floats
    rejected: dict[int, Rejection]

    def without(self, rejections: Mapping[int, Rejection]) -> "ScoredEvents":
        """Reject more events, given by their position in `rows`."""
        if not rejections:
            return self
        keep = [position not in rejections for position in range(len(self.rows))]
        return ScoredEvents(
            list(compress(self.rows, keep)),
            {name: list(compress(column, keep)) for name, column in self.columns.items()},
            self.scores[keep],
            self.rejected | {self.rows[position]: why for position, why in rejections.items()},
        )

    def numbers(self, name: str) -> Floats:
        return np.fromiter(self.columns[name], np.float64, len(self.rows))

    def texts(self, name: str | None) -> Sequence[str | None] | None:
        return kinds.as_texts(self.columns[name]) if name else None


class EventScorer:
    """Decodes a model's inputs, or else a ready score, along with the fields in `others`."""

    def __init__(self, model: Model | None, score_field: str, others: Mapping[str, Wanted]) -> None:
        self._model = model
        self._score_field = score_field
        wanted = dict(others)
        if model is None:
            wanted[score_field] = Wanted(kinds.SCORE)
        for each in model.inputs if model else ():
            kind = kinds.NUMBER if each.kind == "number" else kinds.TEXT
            as_input = Wanted(kind.or_null() if each.nullable else kind, not each.optional)
            other = wanted.get(each.name)
            wanted[each.name] = _serving_both(as_input, other, each.kind) if other else as_input
        self.decoder = EventDecoder(wanted)
        number_kinds = [wanted[each.name].kind for each in model.number_inputs] if model else []
        self._numeric_id = next(
            (at for at, kind in enumerate(number_kinds) if kind is kinds.NUMERIC_ID), None
        )
        as_matrix([], 0)  # compiles before it counts

    def score(self, decoded: Decoded) -> ScoredEvents:
        rows, columns, rejected = decoded
        model = self._model
        if model is None or not rows:
            scores = np.array(columns.get(self._score_field, ()), np.float64)
            return ScoredEvents(rows, columns, scores, rejected)
        inputs = [columns[each.name] for each in model.number_inputs]
        if self._numeric_id is not None:
            inputs[self._numeric_id] = [float(str(id_)) for id_ in inputs[self._numeric_id]]
        texts = [kinds.as_texts(columns[each.name]) for each in model.text_inputs]
        scores, failures = model.score(as_matrix(inputs, len(rows)), texts)
        return ScoredEvents(rows, columns, scores, rejected).without(
            {position: Rejection("model_error", reason) for position, reason in failures.items()}
        )


def _serving_both(as_input: Wanted, other: Wanted, input_kind: str) -> Wanted:
    """The stricter reading of a field that is a model input and has another role too."""
    if other.kind is kinds.ID and input_kind == "number":
        return Wanted(kinds.NUMERIC_ID)
    if other.required:
        return other
    return as_input if input_kind == "number" else Wanted(other.kind, as_input.required)


def transaction_fields(fields: Fields) -> dict[str, Wanted]:
    """What the screener needs of an event, apart from its score."""
    # The decoder is quickest when fields come in the order given, and this one is usual.
    wanted = {
        fields.id: Wanted(kinds.ID),
        fields.time: Wanted(kinds.TIME.or_null(), required=False),
    }
    for name in filter(None, (fields.segment, fields.model)):
        wanted.setdefault(name, Wanted(kinds.NAME.or_null(), required=False))
    return wanted | {fields.amount: Wanted(kinds.AMOUNT)}
