"""A loaded model as the rest of fraudgate sees it: named inputs in, one score a row out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.policy.model_schema import ModelSchema
from fraudgate.policy.profiles import Profile
from fraudgate.records.batch import NUMBER, TEXT, TIME_TEXT, FieldSpec
from fraudgate.records.fields import Fields
from fraudgate.records.values import loosely
from fraudgate.types import Floats

Texts: TypeAlias = Sequence[Sequence[str | None]]

# Why a row gets no score. These reach logs and dead letters, so they never quote a value.
GAP = "{} is null, and the model cannot handle a gap there"
UNSEEN = "{} holds a category that the model refuses"
UNUSABLE = "{} is outside the range that the model accepts"
RAISED = "the model raised {}"
NOT_A_PROBABILITY = "the model gave a score outside [0, 1]"


class NeedsRows(FraudgateError):
    """The model does not state its inputs, so only real rows can settle them."""


class Input(NamedTuple):
    name: str
    kind: Literal["number", "text"]
    nullable: bool = False  # the model handles a gap here
    optional: bool = False  # the key may be absent, which counts as a gap
    takes_infinity: bool = False
    presence: float | None = None  # the share of training or tuning rows that had a value
    categories: tuple[str, ...] = ()  # text that the model is known to take, as it spells it
    in_base_currency: bool = False  # it is the amount, and takes that once it is converted
    currency: str | None = None  # the base currency that it was trained in, if one was named
    as_written: bool = False  # nothing tells which other spellings its own code expects

    def spec(self, fields: Fields) -> FieldSpec:
        text = TIME_TEXT if loosely(self.name) == loosely(fields.time) else TEXT
        kind = NUMBER if self.kind == "number" else text
        return FieldSpec(
            self.name, kind, self.nullable, self.optional, self.categories, self.as_written
        )


class Scores(NamedTuple):
    values: Floats  # NaN where the row failed
    failures: dict[int, str]  # by row; a reason never quotes the row's values


Scorer: TypeAlias = Callable[[Floats, Texts], Scores]


@dataclass(frozen=True)
class Model:
    hash: str
    inputs: tuple[Input, ...]
    scorer: Scorer
    why_not_compiled: str | None = None
    schema: ModelSchema | None = None  # to store with its thresholds

    @property
    def compiled(self) -> bool:
        return self.why_not_compiled is None

    @property
    def profiles(self) -> dict[str, Profile]:
        """The definitions that it was trained or tuned with."""
        return dict(self.schema.profiles if self.schema else ())

    @cached_property
    def number_inputs(self) -> tuple[Input, ...]:
        return tuple(each for each in self.inputs if each.kind == "number")

    @cached_property
    def text_inputs(self) -> tuple[Input, ...]:
        return tuple(each for each in self.inputs if each.kind == "text")

    def score(self, numbers: Floats, texts: Texts = ()) -> Scores:
        """Score a batch. A row that fails leaves its neighbours' scores as they would have been.

        `numbers` has a column for each number input, with NaN for a gap. `texts` has a sequence
        for each text input, with None for a gap.
        """
        rows = len(numbers)
        # The kernels check no bounds, and are compiled for one layout.
        if numbers.shape != (rows, len(self.number_inputs)) or len(texts) != len(self.text_inputs):
            raise ValueError("the batch needs one column for each of the model's inputs")
        if not rows:
            return Scores(np.empty(0), {})
        if not numbers.flags.carray or numbers.dtype != np.float64:
            numbers = np.array(numbers, np.float64, order="C")
        return self.scorer(numbers, texts)
