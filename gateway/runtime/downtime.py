"""Counts, for each pipeline, the seconds in which any link that feeds it was down."""

from collections.abc import Mapping

from gateway.core.clock import Instant


class Downtime:
    """A running total of seconds for each pipeline, from which links are up."""

    def __init__(self) -> None:
        self._feeding: Mapping[str, set[str]] = {}
        self._up: set[str] = set()
        self._seconds: dict[str, float] = {}
        self._counted_to: Instant | None = None

    def of(self, pipeline: str, now: Instant) -> float:
        """Only differences count. It never falls, not even when a reload replaces a link."""
        seconds = self._seconds.get(pipeline, 0.0)
        if self._counted_to and not self._up.issuperset(self._feeding.get(pipeline, ())):
            return seconds + now.least_since(self._counted_to)
        return seconds

    def is_up(self, connection: str) -> bool:
        return connection in self._up

    def follow(self, feeding: Mapping[str, set[str]], now: Instant) -> None:
        """Take each pipeline's connections. The sets may grow later, as families gain members."""
        self._count(now)
        self._feeding = feeding

    def note(self, connection: str, is_up: bool, now: Instant) -> None:
        if is_up != (connection in self._up):
            self._count(now)
            self._up ^= {connection}

    def _count(self, now: Instant) -> None:
        self._seconds = {pipeline: self.of(pipeline, now) for pipeline in self._feeding}
        self._counted_to = now
