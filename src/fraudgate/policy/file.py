"""`threshold.json`: the policy as a file, in full or in one of two short forms."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import EVERYTHING

MAX_FILE_BYTES = 16 * 2**20


def read_policy(path: str | Path, unbound: Policy | None = None) -> Policy:
    """Read a threshold file. A short form takes all but its thresholds from `unbound`."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FraudgateError(f"it is larger than {MAX_FILE_BYTES >> 20} MB")
        document = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        return policy_from(document, unbound or Policy(default=None))
    except OSError as error:
        cause = error.strerror
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise FraudgateError(f"cannot read thresholds from {path}: {cause}")


def policy_from(document: object, unbound: Policy) -> Policy:
    """The policy that a threshold file's parsed content describes."""
    if not isinstance(document, dict):
        raise FraudgateError('it must hold a JSON object, such as {"threshold": 0.18}')
    if "format" not in document:
        return _expand_short_form(document, unbound)
    try:
        return Policy.model_validate(document)
    except ValidationError as error:
        raise FraudgateError(describe_invalid(error)) from None


def write_policy(policy: Policy, path: str | Path) -> None:
    Path(path).write_text(policy.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise FraudgateError(f"the key {key!r} appears twice")
    return dict(pairs)


def _expand_short_form(document: dict[str, Any], unbound: Policy) -> Policy:
    if "threshold" in document:
        for extra in document.keys() - {"threshold", "model"}:
            raise FraudgateError(f'{extra!r} cannot stand beside "threshold"; use "default"')
        return unbound.replace(default=document["threshold"], thresholds={}, basis=None)
    named = {unbound.segmentation.parse(segment): value for segment, value in document.items()}
    if len(named) < len(document):
        raise FraudgateError("two of its keys name the same segment")
    if EVERYTHING not in named:
        raise FraudgateError('it needs a "default" threshold, for segments that it does not name')
    return unbound.replace(default=named.pop(EVERYTHING), thresholds=named, basis=None)
