"""Whether a screener that started now would find all that its profiles need in Kafka."""

from aiokafka import AIOKafkaConsumer

from fraudgate_stream.kafka.profile_topic import LOG, PACKS, ProfileTopic
from fraudgate_stream.kafka.reading import partitions_of, with_reader
from fraudgate_stream.kafka.topics import require_kept
from fraudgate_stream.settings import Settings

UNPACKED_SECONDS = 15 * 60  # longer than a collector rests between two passes


def check_profile_topics(settings: Settings, has_collector: bool) -> tuple[list[str], list[str]]:
    """Returns problems and warnings, and raises if a topic is missing or unfit."""
    name = settings.topics.profiles
    longest = max(profile.window_seconds[-1] for profile in settings.profiles.values())

    async def check(reader: AIOKafkaConsumer) -> tuple[list[str], list[str]]:
        for role in ("profiles", "profile_secret"):
            if in_use := settings.topics_in_use.get(role):
                await partitions_of(reader, in_use)
                await require_kept(reader._client, in_use, role)
        topic = await ProfileTopic.open(reader, name)
        problems: list[str] = []
        warnings: list[str] = []
        unpacked = await topic.age_at(LOG, await topic.packed_until())
        if unpacked > UNPACKED_SECONDS + settings.archive.flush_seconds:
            (problems if has_collector else warnings).append(
                f"no collector has read topic {name} for {unpacked / 60:,.0f} minutes, so reported "
                "frauds are not reaching the profiles; run one with the same [profiles]"
            )
        if topic.starts[LOG] and (topic.starts[PACKS] or not topic.ends[PACKS]):
            kept = max([await topic.age_at(number, 0) for number in (LOG, PACKS)])
            if kept < longest:
                warnings.append(
                    f"topic {name} has lost the rows written over {kept / 86_400:.1f} days ago, so "
                    "a screener that starts lacks them, unless history was imported since"
                )
        return problems, warnings

    return with_reader(settings.kafka, check)
