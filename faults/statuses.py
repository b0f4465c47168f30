"""What `status` said all through the run, as the console served it."""

import time
from datetime import datetime

import httpx
import polars as pl

from faults.repeating import Repeating

REPEATS = "decided twice"
# These say nothing of waiting payments, and would excuse every wait for as long as they last.
BESIDE_THE_POINT = (
    "the worker warns",
    "recalibrate@",
    "waits for an operator",
    "dead letters",
    REPEATS,
)


class StatusWatcher(Repeating):
    def __init__(self, port, token):
        super().__init__(self._look, pause_seconds=1)
        self._console = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
        )
        self._answers = {}
        self.reports_of_repeats = set()

    def _look(self):
        try:
            status = self._console.get("/api/pulse").raise_for_status().json()["status"]
        except httpx.HTTPError:
            return
        ok = all(any(words in p for words in BESIDE_THE_POINT) for p in status["problems"])
        self.reports_of_repeats.update(p for p in status["problems"] if REPEATS in p)
        begun_ms = int(datetime.fromisoformat(status["at"]).timestamp() * 1000)
        self._answers.setdefault(begun_ms, (begun_ms, int(time.time() * 1000), ok))

    def has_answer_begun_after(self, seconds):
        return max(list(self._answers), default=0) > seconds * 1000

    def statuses(self):
        schema = {"begun_ms": pl.Int64, "given_ms": pl.Int64, "ok": pl.Boolean}
        return pl.DataFrame(list(self._answers.values()), schema, orient="row")
