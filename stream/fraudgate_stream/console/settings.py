"""The `[console]` section of the configuration."""

from pathlib import Path

from pydantic import Field

from fraudgate.types import Document


class ConsoleSettings(Document):
    host: str = Field("127.0.0.1", description="The address that the console and API listen on")
    port: int = Field(8400, ge=1, le=65535, description="Their port")
    tokens_path: Path = Field(
        Path("data/tokens"), description="The folder of hashed access tokens, one file each"
    )
