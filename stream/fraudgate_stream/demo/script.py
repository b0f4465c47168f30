"""What happens in the demo, and when."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fraudgate.io.input_file import InputFile, read_file
from fraudgate_stream.demo import payments
from fraudgate_stream.demo.payments import Payments, generated, generated_days, payments_in
from fraudgate_stream.settings import Settings

HISTORY_DAYS = 30
HISTORY_SHARE = 0.4
STEPS = 54
OVERRIDE_STEP, CLEAR_STEP, DRIFT_STEP = 6, 12, 18
# The same payments on every run, so that runs differ only in timing.
START = datetime(2026, 1, 1, tzinfo=UTC)


class Script(NamedTuple):
    description: str
    history: InputFile
    steps: list[Payments]
    drift_step: int | None
    endless: Iterator[Payments]  # for --keep-running


def generated_script() -> Script:
    def day(step: int) -> datetime:
        return START + timedelta(days=HISTORY_DAYS + step)

    drifted = generated_days(day(DRIFT_STEP), payments.DRIFT)
    steps = [*islice(generated_days(day(0)), DRIFT_STEP), *islice(drifted, STEPS - DRIFT_STEP)]
    return Script("generated payments", generated(START, HISTORY_DAYS), steps, DRIFT_STEP, drifted)


def script_from(file: Path, settings: Settings) -> Script:
    """The early part of a file trains the model, and the rest is played as it happened."""
    table = read_file(file, settings.fields)
    table = table.where(table.labels().is_not_null())
    is_history = table.times().rank("ordinal") <= HISTORY_SHARE * len(table)
    live = payments_in(table.where(~is_history), settings.recalibrate.report_delay_days)
    return Script(file.name, table.where(is_history), live.split(STEPS), None, iter(()))
