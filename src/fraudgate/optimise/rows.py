"""Users' arrays, checked, with the cost of each outcome on each row."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fraudgate.errors import FraudgateError
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.segments import ANY, Segmentation, join_segment, split_segment
from fraudgate.records.values import REAL_WORDS, BadValue, text_rule
from fraudgate.types import Bools, Floats, Ints

PerRow: TypeAlias = float | Floats  # one number stands for every row, and is much faster


class Details(TypedDict, total=False):
    """What else is known of each transaction. Every optimiser takes these keywords."""

    amounts: ArrayLike | None  # needed when a cost depends on the amount
    weights: ArrayLike | None  # how many transactions each row stands for
    segments: ArrayLike | None  # values of the segment field, needed when costs differ by them
    segmentation: Segmentation  # the amount bands, if costs name others than the default ones


class Rows(NamedTuple):
    """Labelled transactions, with the weighted cost of each outcome on each of them."""

    is_fraud: Bools
    weights: PerRow
    fn: PerRow
    fp: PerRow
    tn: PerRow
    tp: PerRow

    def take(self, chosen: Ints) -> "Rows":
        return Rows(self.is_fraud[chosen], *(pick(values, chosen) for values in self[1:]))

    def costs(self, flagged: Bools) -> Floats:
        if_fraud, if_good = np.where(flagged, self.tp, self.fn), np.where(flagged, self.fp, self.tn)
        return np.where(self.is_fraud, if_fraud, if_good)


def pick(values: PerRow, chosen: Ints | Bools) -> PerRow:
    return values[chosen] if isinstance(values, np.ndarray) else values


def price(y_true: ArrayLike, cost: CostMatrix | None, details: Details) -> Rows:
    for unknown in details.keys() - Details.__annotations__.keys():
        known = ", ".join(Details.__annotations__)
        raise TypeError(f"unexpected keyword argument {unknown!r}; choose from {known}")
    is_fraud = binary("y_true", y_true)
    amounts, weights = details.get("amounts"), details.get("weights")
    amounts = None if amounts is None else non_negative("amounts", amounts, len(is_fraud))
    weights = None if weights is None else non_negative("weights", weights, len(is_fraud))
    if weights is not None and not weights.any():
        raise FraudgateError("the weights are all zero")
    weight: PerRow = 1.0 if weights is None else weights
    cells = _cell_costs(cost or CostMatrix(), amounts, details, len(is_fraud))
    return Rows(is_fraud, weight, *(cell * weight for cell in cells))


def _cell_costs(
    cost: CostMatrix, amounts: Floats | None, details: Details, length: int
) -> list[PerRow]:
    by_segment, codes = [cost.for_segment()], None
    if cost.segments:
        names, codes = _priced_segments(cost, amounts, details, length)
        by_segment = [cost.for_segment(name) for name in names]
    cells: list[PerRow] = []
    for formulas in zip(*by_segment, strict=True):
        rate, fee = formulas[0] if len(set(formulas)) == 1 else np.array(formulas)[codes].T
        if not np.any(rate):
            cells.append(fee)
        elif amounts is None:
            raise FraudgateError("the costs depend on the amount, so pass `amounts`")
        else:
            cells.append(rate * amounts + fee)
    return cells


def _priced_segments(
    cost: CostMatrix, amounts: Floats | None, details: Details, length: int
) -> tuple[list[str], Ints]:
    """Segment names, and each row's position among them."""
    segmentation = details.get("segmentation", Segmentation())
    named = [split_segment(segmentation.parse(name)) for name in cost.segments]
    values, codes = [ANY], np.zeros(length, np.int64)
    if any(value != ANY for value, _ in named):
        if (segments := details.get("segments")) is None:
            raise FraudgateError("the costs differ by segment, so pass `segments`")
        values, codes = distinct(segments, length, (value for value, _ in named))
    bands: tuple[str, ...] = (ANY,)
    if any(band != ANY for _, band in named):
        if amounts is None:
            raise FraudgateError("the costs differ by amount band, so pass `amounts`")
        bands = segmentation.bands
        codes = codes * len(bands) + segmentation.band_of(amounts)
    return [join_segment(value, band) for value in values for band in bands], codes


def distinct(segments: ArrayLike, length: int, known: Iterable[str] = ()) -> tuple[list[str], Ints]:
    """The segment values as text, with `*` for a gap, and each row's position among them."""
    if hasattr(segments, "to_physical") and len(series := cast(Any, segments)) == length > 1000:
        # A long polars column: only its distinct values need to become Python objects.
        names, codes = distinct((unique := series.unique()).to_list(), len(unique), known)
        return names, series.replace_strict(unique, codes).to_numpy()
    given, rule = _vector("segments", segments, length).tolist(), text_rule([*known, *REAL_WORDS])
    try:
        text_of = {value: rule(value) or ANY for value in set(given)}
    except (BadValue, TypeError):
        raise FraudgateError("segments must hold single numbers or texts") from None
    values = sorted(set(text_of.values()))
    position = {text: at for at, text in enumerate(values)}
    code_of = {value: position[text] for value, text in text_of.items()}
    return values, np.fromiter(map(code_of.__getitem__, given), np.int64, length)


def binary(name: str, values: ArrayLike, length: int | None = None) -> Bools:
    array = _vector(name, values, length)
    if array.dtype == bool:
        return array
    array = array if array.dtype.kind in "iu" else finite(name, array)
    is_one: Bools = array == 1
    if np.count_nonzero(is_one) != np.count_nonzero(array):
        at = np.flatnonzero(~is_one & (array != 0))[0]
        raise FraudgateError(f"{name} must be binary, 0 or 1, but {name}[{at}] is {array[at]}")
    return is_one


def finite(name: str, values: ArrayLike, length: int | None = None) -> Floats:
    try:
        array = _vector(name, values, length).astype(np.float64, copy=False)
    except FraudgateError:
        raise
    except (TypeError, ValueError) as error:
        raise FraudgateError(f"{name} must hold numbers: {error}") from None
    if not (is_finite := np.isfinite(array)).all():
        at = is_finite.argmin()
        raise FraudgateError(
            f"{name} must hold no NaN or infinity, but {name}[{at}] is {array[at]}"
        )
    return array


def non_negative(name: str, values: ArrayLike, length: int | None) -> Floats:
    array = finite(name, values, length)
    if array.min() < 0:
        raise FraudgateError(f"{name}[{array.argmin()}] is negative: {array.min()}")
    return array


def _vector(name: str, values: ArrayLike, length: int | None) -> NDArray[Any]:
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        hint = "; pass predict_proba(X)[:, 1]" if name == "y_proba" else ""
        raise FraudgateError(f"{name} must have one value a row, not shape {array.shape}{hint}")
    if length is not None and len(array) != length:
        raise FraudgateError(f"lengths differ: y_true has {length} values and {name} {len(array)}")
    if not len(array):
        raise FraudgateError(f"{name} is empty")
    return array
