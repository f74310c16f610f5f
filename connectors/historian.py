"""What the gateway asks of a connection that stores rows: a time-series or a SQL database.

Such a connection has no tags and no commands. A `forward` node gives it samples and summaries.
"""

from typing import ClassVar

from pydantic import Field, field_validator

from connectors.settings import ConnectionSettings, TagSettings


class HistorianSettings(ConnectionSettings):
    """The settings of a connection whose `Connector` has a `historian`."""

    tag_settings: ClassVar[type[TagSettings] | None] = None

    forward_limit_mb: float = Field(default=500, gt=0)
    """Room for rows that wait for the database, before compression. Past it the oldest are dropped."""

    @field_validator("live_when", mode="before")
    @classmethod
    def _has_no_device(cls, given: object) -> None:
        raise ValueError("this connection has no tags that could show it to be live; remove the key")

    @property
    def forward_limit_bytes(self) -> float:
        return self.forward_limit_mb * 1_000_000

    def table_objection(self, table: str) -> str | None:
        """Why rows cannot go to a table of this name, if they cannot."""
        return None
