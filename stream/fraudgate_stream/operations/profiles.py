"""Loading history into the profiles, and showing what they know or knew."""

import asyncio
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from aiokafka import AIOKafkaConsumer
from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import BATCH_ROWS, InputFile
from fraudgate.offline.profiles import Past, read_past
from fraudgate.policy.profiles import LONGEST_WINDOW, Definitions, seconds_in
from fraudgate.profiles.profiles import Profiles
from fraudgate.profiles.rows import NEVER, TIME, KeyHasher, ProfileRows, payment_numbers
from fraudgate.records.batch import KEY, FieldSpec
from fraudgate.records.decisions import Decision
from fraudgate.records.values import BadValue
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.profile_rows import as_profile_rows, as_table_rows, stacked
from fraudgate_stream.kafka.profile_topic import (
    FRAUDS,
    LOG,
    MOST_ROWS,
    READER_OPTIONS,
    LastRow,
    ProfileTopic,
    decode,
    placed_rows,
    profile_secret,
    send_rows,
)
from fraudgate_stream.kafka.reading import with_reader
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.policy_store.journal import latest_journalled
from fraudgate_stream.settings import Settings

Inputs = dict[str, float | None]


class KeyProfile(BaseModel):
    profile: str
    at: datetime
    inputs: Inputs = Field(description="What a payment with this key would get at that time")


def read_history(file: InputFile, settings: Settings) -> Past:
    """Amounts are converted at the rates in force. Frauds with no label time are known now."""
    file.column(file.fields.id)  # labels that come later must find these payments
    blank, live = settings.blank_policy(), latest_journalled(settings)
    blank = blank.replace(money=live.money.under(settings.money)) if live else blank
    return read_past(file, blank, settings.profiles, None, profile_secret(settings))


def send_history(
    past: Past, settings: Settings, on_progress: Callable[[int, int], None]
) -> tuple[int, int]:
    """Returns the counts of payments and of frauds. Those too old for any window are left out."""
    times, topic = past.rows.table[:, TIME], settings.topics.profiles
    newest = min(times.max(initial=0), datetime.now(UTC).timestamp())
    first = int(times.searchsorted(newest - seconds_in(LONGEST_WINDOW)))
    rows, frauds = past.rows.pick(slice(first, None)), past.frauds(slice(first, None))

    async def send() -> None:
        async with open_sender(settings.kafka, [topic]) as sender:
            for start in range(0, len(rows), BATCH_ROWS):
                await send_rows(sender, topic, LOG, rows.pick(slice(start, start + BATCH_ROWS)))
                await sender.confirmation()
                on_progress(min(start + BATCH_ROWS, len(rows)), len(rows))
            await send_rows(sender, topic, FRAUDS, frauds)
            await sender.confirmation()

    asyncio.run(send())
    return len(rows), len(frauds)


def show_profile(
    settings: Settings, archive: Archive, name: str, values: Sequence[str], at: datetime | None
) -> KeyProfile:
    """By default as of now or, if all payments are older than its windows, as of the newest."""
    if (profile := settings.profiles.get(name)) is None:
        raise FraudgateError(
            f"there is no profile {name!r}; the profiles are {', '.join(settings.profiles)}"
        )
    if len(values) != len(profile.key):
        raise FraudgateError(f"give one value for each of {', '.join(profile.key)}")
    try:
        parts = [[FieldSpec(name, KEY).rule()(value)] for value in values]
    except BadValue as error:
        raise FraudgateError(f"the key {error}") from None
    now = datetime.now(UTC)
    record = ProfileRecord(settings, archive, now)
    if at is None:
        newest = record.rows(pl.col("time") <= now, pl.max("time")).item()
        is_stale = newest and now - newest > timedelta(seconds=profile.window_seconds[-1])
        at = newest if is_stale else now
    hasher = KeyHasher({name: profile}, record.secret)
    table = np.array([[0, int(at.timestamp()), 0, *hasher.hashes(parts)]])
    inputs = record.inputs({name: profile}, ProfileRows((hasher.field(profile.key),), table))
    prefix = f"profiles.{name}."
    own = {k: v for k, v in inputs.items() if k.startswith(prefix) and ".amount_ratio_" not in k}
    return KeyProfile(profile=name, at=at, inputs=own)


class ProfileRecord:
    """The archive's rows with the log's newer ones, and the frauds published until some time."""

    def __init__(self, settings: Settings, archive: Archive, until: datetime) -> None:
        self.secret, self._archive = profile_secret(settings), archive
        self._definitions = settings.profiles
        self._frauds: list[ProfileRows] = []
        last = LastRow(*archive.last_profile_row())

        async def read(reader: AIOKafkaConsumer) -> pl.DataFrame:
            topic = await ProfileTopic.open(reader, settings.topics.profiles)
            async for items in topic.read(FRAUDS):
                in_time = np.flatnonzero(items.timestamps <= until.timestamp() * 1000)
                self._frauds += decode(items.values.pick(in_time))
            archived = last.next_offset if await topic.continues(last) else 0
            parts = [
                each async for items in topic.read(LOG, archived) for each in placed_rows(items)
            ]
            return stacked(as_table_rows(*each) for each in parts)

        self._newest = with_reader(settings.kafka, read, **READER_OPTIONS)

    def rows(self, condition: pl.Expr, columns: pl.Expr | None = None) -> pl.DataFrame:
        with self._archive.errors():
            table = self._archive.profile_rows
            rows = pl.concat([table.scan(table.files()), self._newest.lazy()]).filter(condition)
            return rows.select(pl.all() if columns is None else columns).collect()

    def reported_frauds(self) -> pl.DataFrame:
        """The number and time of each, less those that were cleared again."""
        rows = stacked(as_table_rows(each, np.arange(len(each))) for each in self._frauds)
        latest = rows.unique(["number", "time"], keep="last")
        return latest.filter(pl.col("value") % 2**32 == NEVER).select("number", "time")

    def rows_of(self, decision: Decision) -> pl.DataFrame:
        number = payment_numbers([decision.id])[0]
        is_own = (pl.col("key") == number >> 32) & (pl.col("number") == number)
        return self.rows(is_own & (pl.col("time") == decision.time.replace(microsecond=0)))

    def inputs_of(self, decision: Decision) -> Inputs | None:
        """Worked out again, from the rows that were written before the payment's own."""
        if (own := self.rows_of(decision)).is_empty():
            return None
        # The rest of its batch was known too.
        before = (int(own["place"].sort()[0]) // MOST_ROWS + 1) * MOST_ROWS
        return self.inputs(self._definitions, as_profile_rows(own), before)

    def inputs(
        self, definitions: Definitions, payment: ProfileRows, before: float = math.inf
    ) -> Inputs:
        profiles = Profiles(definitions, self.secret)
        keys = [int(payment.hashes(each.key)[0]) for each in profiles.histories.values()]
        time = datetime.fromtimestamp(payment.table[0, TIME], UTC)
        longest = timedelta(seconds=max(each.longest for each in profiles.histories.values()))
        is_recent = pl.col("time").is_between(time - longest, time) & (pl.col("place") < before)
        has_key = pl.col("hash").is_in(
            pl.Series([key for key in keys if key], dtype=pl.Int64).implode()
        )
        if len(places := self.rows(is_recent & has_key, pl.col("place").unique())["place"]):
            rows = self.rows(is_recent & pl.col("place").is_in(places.implode()))
            profiles.add_payments(as_profile_rows(rows))
        for frauds in self._frauds:
            profiles.add_frauds(frauds)
        (values,) = profiles.measure(payment).tolist()
        return {
            k: None if math.isnan(v) else v for k, v in zip(profiles.names, values, strict=True)
        }
