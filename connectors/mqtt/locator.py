"""Says where an MQTT or Sparkplug tag's value comes from."""

from connectors.contract import Location
from connectors.json_paths import parse_path
from connectors.mqtt.tag_directory import TagDirectory


class MqttLocator:
    def __init__(self, endpoint: str, directory: TagDirectory) -> None:
        self.server: str | None = None
        """The IP address and port last reached. It stays while the link is down."""
        self._endpoint = endpoint
        self._directory = directory

    def locate(self, tag: str) -> Location | None:
        if self.server is None or (origin := self._directory.origin(tag)) is None:
            return None
        settings, address, field = origin
        if settings.is_sparkplug:
            return Location(self._endpoint, self.server, address, (field or "",))
        path = settings.value_path if field is None else settings.fields[field].path
        # As text, since `values.0` and `values[0]` are one place.
        return Location(self._endpoint, self.server, address, tuple(map(str, parse_path(path or "$"))))
