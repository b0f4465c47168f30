"""What fraudgate stores with each offset that it commits, in Kafka's `metadata` field."""

import msgspec


class CommitNote(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="fraudgate", tag=1):
    """The tag is the format's version."""

    reading: bool = False  # its owner may have gone on past the offset
    epoch: int = -1  # the leader epoch of the last batch that was fetched
    archive: int = 0  # a version of the topic's table that holds all before the offset

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def read_note(metadata: str | None) -> CommitNote | None:
    """None for an offset that something else committed, such as `kafka-consumer-groups`."""
    try:
        return msgspec.json.decode(metadata or "", type=CommitNote)
    except msgspec.DecodeError:
        return None
