"""The names of the columns that a model was fitted with."""

import re
import warnings
from typing import Any

import pandas as pd

from fraudgate.errors import FraudgateError
from fraudgate.models.hints import Hints
from fraudgate.models.inputs import A_DATE, GIVE_AN_EXAMPLE
from fraudgate.models.structure import is_skipped, library_name, wrapped

MAX_NAMES_LEARNED = 200


def column_names(estimator: Any) -> list[str]:
    names = _recorded(estimator)
    if not names and (inner := wrapped(estimator)):
        return column_names(inner[0])
    if not names and hasattr(estimator, "steps") and library_name(estimator[0]) is None:
        names = _behind_custom_steps(estimator)
    if not names:
        raise FraudgateError(
            "it does not know its inputs' names, so they cannot be matched to fields. "
            f"Fit it on a data frame with named columns or, {GIVE_AN_EXAMPLE}"
        )
    return names


def _recorded(estimator: Any) -> list[str]:
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    invented = all(re.fullmatch(r"Column_\d+", name) for name in names)  # by LightGBM
    return [] if invented else names


def _behind_custom_steps(pipeline: Any) -> list[str]:
    """Custom steps seldom record names. Take the next step's, less the columns they make."""
    first = next((at for at, (_, step) in enumerate(pipeline.steps) if _recorded(step)), None)
    if first is None:
        return []
    names = _recorded(pipeline[first])
    hints = Hints(pipeline, names)
    row = {name: (hints.values(name) or [1.0])[0] for name in names}

    def outcome(values: dict[str, Any]) -> list[str] | Exception:
        frame = pd.DataFrame([values])
        try:
            with warnings.catch_warnings(action="ignore"):
                for _, step in pipeline.steps[:first]:
                    frame = frame if is_skipped(step) else step.transform(frame)
            return [str(frame[name].iloc[0]) for name in names]
        except Exception as error:
            return error

    # A column that the steps read and then drop shows itself by its absence.
    for _ in range(MAX_NAMES_LEARNED):
        if not isinstance(result := outcome(row), Exception):
            break
        quoted = r"'([^']+)'" if isinstance(result, KeyError) else r"^'DataFrame' .* '([^']+)'$"
        if (missing := re.search(quoted, str(result))) and missing[1] not in row:
            row[missing[1]] = 1.0
        elif not (row := _with_one_more_word(row, str(result), outcome)):
            return []
    for name in names:
        other = "other" if isinstance(row[name], str) else row[name] + 7
        without = {key: value for key, value in row.items() if key != name}
        if outcome(without) == result == outcome(row | {name: other}):
            row = without
    return list(row)


def _with_one_more_word(row: dict[str, Any], complaint: str, outcome: Any) -> dict[str, Any]:
    """The row with text in the first column where that stops the complaint."""
    for name in reversed(row):
        if not isinstance(row[name], str):
            changed = row | {name: A_DATE}
            result = outcome(changed)
            if not isinstance(result, TypeError) and str(result) != complaint:
                return changed
    return {}
