"""`fraudgate traffic`: generated payments and their fraud reports, for a trial installation."""

import asyncio
import logging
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
    generated,
    generated_days,
    when_due,
)
from fraudgate_stream.kafka.reading import latest_decisions
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
SECONDS_A_DAY = 10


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
        train_and_publish(generated(START, HISTORY_DAYS), settings)
    elif PolicyStore(settings).get(1).author != "demo":
        raise FraudgateError(
            "this installation has its own policy, and made-up payments would mislead its worker"
        )
    times = (decision.time for decision in latest_decisions(settings, 100))
    latest = max(times, default=START + timedelta(days=HISTORY_DAYS))
    return min(latest.astimezone(UTC), datetime.now(UTC))


def train_and_publish(history: InputFile, settings: Settings) -> Policy:
    folder = settings.model.path
    if folder is None or folder.is_file():
        raise FraudgateError("set [model] path to a folder, for the model that is to be trained")
    training = train(history, settings.blank_policy(), settings.limits)
    folder.mkdir(parents=True, exist_ok=True)
    training.write(folder, source=history.path.name)
    return Thresholds(settings, "demo").publish(training.policy, "First thresholds").after
