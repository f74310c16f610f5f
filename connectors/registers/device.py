"""What polling and writing ask of a protocol: reading and writing bytes of a device's memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, NoReturn, Protocol, TypeAlias

from connectors.contract import ConnectorError, LastCheck, LinkDown


class Area(NamedTuple):
    """A memory with addresses of its own, such as a Modbus table or an S7 data block."""

    name: str
    unit: int | None = None
    """Which device has it, where several share a link."""

    def __str__(self) -> str:
        return self.name if self.unit is None else f"unit {self.unit} {self.name}"


class Span(NamedTuple):
    """The bytes of an area from `start` up to, but not including, `stop`."""

    area: Area
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def overlaps(self, other: "Span") -> bool:
        return self.area == other.area and self.start < other.stop and other.start < self.stop


class ReadLimits(NamedTuple):
    """How much of an area one read may cover, in bytes."""

    longest: int
    gap: int
    """The most that is read between two tags, only to save a request."""


class Refused(ConnectorError):
    """The device will not give a span, though it may give a part of it."""


class NotReady(LinkDown):
    """The device answers, but has no values to give just now: it is busy, or its program is stopped."""


class Silent(LinkDown):
    """A unit did not answer. The link, and other units on it, may be well."""


class Device(Protocol):
    """One open link. Several tasks call it at once, and may be cancelled while they wait."""

    @property
    def server(self) -> str:
        """The IP address and port that it reached, or the real path of its serial port."""

    @property
    def warnings(self) -> Mapping[str, str | None]:
        """What people should know of it, by subject. None is one that no longer stands."""

    async def require_running(self) -> None:
        """Asked before each round of reads and before a write. Raises NotReady or LinkDown."""

    def read_limits(self, area: Area) -> ReadLimits: ...

    def pack(self, spans: Sequence[Span]) -> list[int]:
        """How many of these spans, which are of one unit, go in each request, in order."""

    async def read(self, spans: Sequence[Span]) -> Sequence[bytes | Refused]:
        """Send one request, and give all the bytes of each span. Raises NotReady, Silent or LinkDown."""

    async def write(self, span: Span, data: bytes, last_check: LastCheck) -> None:
        """Send one request, now or never. Raises NotSent, Rejected, Misapplied or NoReply."""

    async def write_bit(self, span: Span, bit: int, is_on: bool, last_check: LastCheck) -> None:
        """As `write`, for a bit from 0 to 7 of a span of one byte. It must leave the other bits alone."""

    async def watch(self) -> NoReturn:
        """Raise LinkDown once the link has gone."""


Dial: TypeAlias = Callable[[], AbstractAsyncContextManager[Device]]
"""Opens a link, or raises ConnectorError. Once it has been left, that `Device` sends nothing."""
