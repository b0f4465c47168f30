"""Which version each live screener runs."""

import time

from pydantic import BaseModel

from fraudgate_stream.errors import Unavailable
from fraudgate_stream.telemetry.registry import ProcessRegistry

PATIENCE_SECONDS = 0.3


class Adoption(BaseModel):
    screener: str
    version: int | None
    adoption_ms: float | None


def adoptions(roll: ProcessRegistry, version: int) -> list[Adoption]:
    """Each screener's version, after a short wait for this one to take hold."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            screeners = roll.members("screen")
        except Unavailable:
            return []  # the change itself succeeded, and must be reported so
        if time.monotonic() > deadline or all(
            (s.policy_version or 0) >= version for s in screeners
        ):
            return [
                Adoption(screener=s.name, version=s.policy_version, adoption_ms=s.adoption_ms)
                for s in screeners
            ]
        time.sleep(0.01)
