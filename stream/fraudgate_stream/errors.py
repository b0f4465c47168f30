"""Errors particular to the service."""

from collections.abc import Iterable

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy


class Unavailable(FraudgateError):
    """Kafka, Redis or the archive cannot be used now. The same call may work later."""


class Denied(Unavailable):
    """Kafka's ACLs lack a right."""

    def __init__(self, right: str, kind: str, names: Iterable[str]) -> None:
        super().__init__(
            f"Kafka denies this user {right} on {kind} {', '.join(sorted(names))}; add that ACL"
        )


class NotFound(FraudgateError):
    """No decision, or no case, has this id."""


class Taken(FraudgateError):
    """A case is closed, or another reviewer holds it. Nothing was changed by this call."""


class NoPolicy(FraudgateError):
    def __init__(self) -> None:
        super().__init__(
            "no policy is published yet; run `fraudgate thresholds publish threshold.json`. "
            '`fraudgate train` and `tune` write that file, or it may hold just {"threshold": 0.2}'
        )


class Conflict(FraudgateError):
    """Someone else changed the policy first. Nothing was changed by this call."""

    def __init__(self, based_on: int, newer: Policy, difference: str = "") -> None:
        super().__init__(
            f"this change is based on version {based_on}, but version {newer.version} is in force "
            f"({newer.author}: {newer.reason}); look at it and try again{difference}"
        )
        self.based_on = based_on
        self.newer = newer


class NeedsRestore(FraudgateError):
    """Redis and the journal disagree."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; run `fraudgate thresholds restore`")


class CorruptPolicy(NeedsRestore):
    """What Redis holds is not a policy that fraudgate published."""
