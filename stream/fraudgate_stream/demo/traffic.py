"""`fraudgate traffic`: generated payments and their fraud reports, for a trial installation."""

import asyncio
import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import InputFile
from fraudgate.offline.train import train
from fraudgate.policy.policy import Policy
from fraudgate_stream.demo.feed import open_feed
from fraudgate_stream.demo.payments import (
    FIELDS,
    HISTORY_DAYS,
    START,
    generated_days,
    generated_history,
    when_due,
)
from fraudgate_stream.kafka.reading import latest_decisions
from fraudgate_stream.operations.files import past_of
from fraudgate_stream.operations.profiles import read_history, send_history
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
SECONDS_A_DAY = 10
REASON = "Trained on the history"  # also tells this release's trials from those of the first
HISTORY_BYTES = 4_500_000  # the demo's broker keeps 5 MB of a partition


async def send_traffic(settings: Settings) -> None:
    start = await asyncio.to_thread(_prepare, settings)
    async with open_feed(settings) as feed:
        for day in generated_days(start):
            async for part in when_due(day.split(SECONDS_A_DAY)):
                await feed.play(part, seconds=1)
            log.info("day played", extra={"day": day.end.date(), "labels": feed.labels})


def _prepare(settings: Settings) -> datetime:
    """Publish a model unless there is one, and find the day to go on from."""
    if settings.fields != FIELDS:
        raise FraudgateError('generated payments need [fields] segment = "category", and no other')
    if PolicyStore(settings).in_force() is None:
        history = generated_history()
        if settings.profiles:
            import_history(history, settings)
        train_and_publish(history, settings)
    elif PolicyStore(settings).get(1).author != "demo":
        raise FraudgateError(
            "this installation has its own policy, and made-up payments would mislead its worker"
        )
    elif PolicyStore(settings).get(1).reason != REASON:
        raise FraudgateError("this trial's model is for an earlier release's payments; start anew")
    times = (decision.time for decision in latest_decisions(settings, 100))
    latest = max(times, default=START + timedelta(days=HISTORY_DAYS))
    return min(latest.astimezone(UTC), datetime.now(UTC))


def import_history(history: InputFile, settings: Settings) -> int:
    """Load the latest payments into the profiles. Returns how many."""
    past = read_history(history, settings)
    latest = slice(-(HISTORY_BYTES // (8 * past.rows.table.shape[1])), None)
    past = replace(
        past,
        rows=past.rows.pick(latest),
        positions=past.positions[latest],
        reported_at=past.reported_at[latest],
    )
    return send_history(past, settings, lambda done, total: None)[0]


def train_and_publish(history: InputFile, settings: Settings) -> Policy:
    folder = settings.model.path
    if folder is None or folder.is_file():
        raise FraudgateError("set [model] path to a folder, for the model that is to be trained")
    blank = settings.blank_policy()
    training = train(
        history, blank, settings.limits, past_of=lambda file: past_of(file, blank, settings)
    )
    folder.mkdir(parents=True, exist_ok=True)
    training.write(folder, source=history.path.name)
    return Thresholds(settings, "demo").publish(training.policy, REASON).after
