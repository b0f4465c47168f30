"""The `[console]` section of the configuration."""

from fraudgate.schema import Document


class ConsoleSettings(Document):
    host: str = "127.0.0.1"
    port: int = 8400
