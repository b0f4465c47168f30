"""`fraudgate traffic`: generated payments and their fraud reports, for a trial installation."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from fraudgate.errors import FraudgateError
from fraudgate_stream.demo import payments
from fraudgate_stream.demo.feed import open_feed
from fraudgate_stream.demo.first_policy import train_and_publish
from fraudgate_stream.demo.script import HISTORY_DAYS, START
from fraudgate_stream.operations.editor import live_policy
from fraudgate_stream.operations.traffic import latest_decisions
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
SECONDS_A_DAY = 10


async def send_traffic(settings: Settings) -> None:
    start = await asyncio.to_thread(_prepare, settings)
    async with open_feed(settings) as feed:
        for day in payments.generated_days(start):
            for part in day.split(SECONDS_A_DAY):
                await feed.play(part, seconds=1)
            log.info("day played", extra={"day": day.end.date(), "labels": feed.reports})


def _prepare(settings: Settings) -> datetime:
    """Publish a model unless there is one, and find the day to go on from."""
    if settings.fields != payments.FIELDS:
        raise FraudgateError('generated payments need [fields] segment = "category", and no other')
    if live_policy(PolicyStore(settings)) is None:
        train_and_publish(payments.generated(START, HISTORY_DAYS), settings)
    elif PolicyStore(settings).get(1).author != "demo":
        raise FraudgateError(
            "this installation has its own policy, and made-up payments would mislead its worker"
        )
    times = (decision.time for decision in latest_decisions(settings, 100))
    return max(times, default=START + timedelta(days=HISTORY_DAYS)).astimezone(UTC)
