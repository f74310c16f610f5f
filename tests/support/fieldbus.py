"""A third protocol, which answers only what the base settings oblige it to."""

from typing import ClassVar, Literal

from connectors.settings import ConnectionSettings, TagSettings


class Fieldbus(ConnectionSettings):
    tag_settings: ClassVar[type[TagSettings]] = TagSettings

    type: Literal["fieldbus"]
    url: str

    @property
    def endpoint(self):
        return self.url

    def open(self, name, tags, data_dir):
        raise AssertionError("neither a check nor a backtest connects")
