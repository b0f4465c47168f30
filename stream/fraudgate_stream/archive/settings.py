"""The `[archive]` section of the configuration."""

from fraudgate.schema import Document


class ArchiveSettings(Document):
    path: str = "data/archive"
