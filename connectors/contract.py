"""What the gateway may ask of a protocol.

A connector has three sides, as separate types so that code holding one cannot reach another:
`Source` brings samples in, `Telemetry` or `Historian` sends them out, and `Commands` changes the plant.
Only the write executor is ever handed `Commands`.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

import msgspec

Json: TypeAlias = Any
"""None, a bool, a finite number, text, or lists and text-keyed dicts of those."""

Quality: TypeAlias = Literal["good", "uncertain", "bad"]

BitSpan: TypeAlias = tuple[int, int]
"""The first bit and the bit after the last, counted from the start of an area. One bit, or whole bytes."""

REREAD_AFTER = 0.1
"""Seconds from a write until a tag that is polled is read again. The PLC's program can take the value up or
throw it back in that time, and it is over before the usual read-back."""


class Tag(msgspec.Struct, frozen=True, eq=False, gc=False):
    """What stays the same between a tag's samples. Made once a tag, and compared by identity."""

    name: str
    entry: str
    """The key under `tags:` that it comes from: its own name, or its family's."""
    unit: str | None = None
    labels: Mapping[str, str] = {}
    range: tuple[float, float] | None = None
    is_relayed: bool = False
    """It comes through a broker, so its device may be cut off while the link is up."""


class Sample(msgspec.Struct, gc=False):
    """One reading, in engineering units. A bad sample's value is None."""

    tag: Tag
    value: Json
    quality: Quality
    time: float
    """Epoch seconds by the device's clock, or `received` if it gave none. See `TagSettings.is_dated`."""
    received: float
    """Epoch seconds by this machine's clock."""
    replayed: bool = False
    """Old news: a retained message, a broker's backlog or a redelivery."""
    retained: bool = False
    """State of unknown age, not an event. Always `replayed` too."""
    historical: bool = False
    """From a device's archive, so not the tag's current value. Always `replayed`, and in an inner list."""
    cause: str | None = None
    """Why its quality is not good, in a control engineer's words."""
    initial: bool = False
    """The state found on connecting, not an event: a subscription's first value, or a Sparkplug birth.

    So is the first usable value after a bad one from a server, which had lost its own link meanwhile.
    Unlike a retained message it is known to be current, so it is not `replayed`.
    """


Batch: TypeAlias = Sequence[Sample | list[Sample]]
"""Samples in order of arrival. An inner list is the fields of one payload, which change together."""


class ConnectorError(Exception):
    """A failure outside this program, worded for a control engineer."""


class LinkDown(ConnectorError):
    """There is no working connection."""


class Unsuitable(ConnectorError):
    """The target cannot take this value, or cannot be written at all."""


class NotSent(ConnectorError):
    """A command certainly did not leave, and never will."""


class Rejected(ConnectorError):
    """The far end answered that it did not carry a command out."""


class Misapplied(ConnectorError):
    """The far end acknowledged a command, and is known to have done something else."""


class NoReply(ConnectorError):
    """A command may have left, and nothing says what became of it."""


class Receipt(Protocol):
    """The messages that a far end holds open for one batch."""

    def hold(self, hurry: Callable[[], None]) -> float:
        """They must wait for a commit. Returns the seconds that they may, unless it calls `hurry` sooner."""

    def acknowledge(self) -> None:
        """Called once all that they caused is kept: in order of delivery, perhaps after the link's end."""


class Sink(Protocol):
    """Takes a source's samples, losses and warnings. Every method returns at once and never raises."""

    def subscribed(self) -> None:
        """The link is up and its subscriptions are in place."""

    def deliver(self, batch: Batch, receipt: Receipt | None = None) -> None:
        """Hand over one socket read."""

    def alarms_confirmed(self) -> None:
        """The far end has said which of a tag's alarms stand, so `Connector.standing_alarms` has them."""

    def holds(self, tag: Tag) -> bool:
        """Whether the gateway knows a member of a family. It forgets the longest-silent, and so may you."""

    def dropped(self, reason: str, detail: str, count: int = 1) -> None:
        """Count lost input under a short fixed `reason`. The detail is logged at a limited rate."""

    def problem(self, subject: str, text: str | None) -> None:
        """Raise a standing warning, such as a missing tag, or clear it with None."""


class Source(Protocol):
    """Brings in the samples of one connection."""

    async def run(self, sink: Sink) -> None:
        """Connect once and feed `sink` until cancelled, or raise ConnectorError. Always cleans up.

        The gateway owns backoff, and marks the connection's tags bad whenever this ends.
        """


class Reader(Protocol):
    """Fetches values on demand, as a guard needs just before a write."""

    async def read(self, tags: Sequence[str]) -> list[Sample]:
        """Ask the device now, one sample a tag. Raises LinkDown."""


RoundTrip: TypeAlias = Callable[[], Awaitable[None]]
"""Asks the far end something that changes nothing, on the link that brings samples. Raises LinkDown."""


class Report(msgspec.Struct, array_like=True, gc=False):
    """An outgoing telemetry message."""

    topic: str
    payload: bytes
    retain: bool = False


class Telemetry(Protocol):
    """Publishes forwards and notifications to a broker. It can reach no command."""

    def send(self, report: Report) -> bool:
        """Send at most once, without waiting. False if the link is down or too far behind."""

    async def deliver(self, reports: Sequence[Report]) -> list[str]:
        """Send in order, and wait until the far end has answered each. Returns why any were refused.

        Raises LinkDown, after which the caller sends all of them again.
        """


class Summary(msgspec.Struct, gc=False, rename="camel"):
    """A buffer's figures for one tag, which docs/buffers.md explains. None where one is not known."""

    start: int
    """Epoch microseconds."""
    key: str | None = None
    batch: str | None = None
    buffer: str | None = None
    """PIPELINE.NODE, which tells it from another buffer's summary of the same tag and time."""
    count: int = 0
    bad: int = 0
    uncertain: int = 0
    covered: float | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    deviation: float | None = None
    slope: float | None = None
    sample_mean: float | None = None
    sample_deviation: float | None = None
    integral: float | None = None
    integral_unit: str | None = None
    seconds: dict[str, float] | None = None


class Row(msgspec.Struct, array_like=True, gc=False):
    """One tag at one time, for a historian: a sample, or with `summary` the window that ended then."""

    table: str
    """From the config, never from the plant."""
    tag: str
    time: int
    """Epoch microseconds, in the years 1 to 9999. Successive rows of a tag share one only as repeats."""
    value: float | int | bool | str | None
    """None if it is not known. A whole number fits 64 bits with a sign. Of a summary, the last value."""
    quality: Quality
    unit: str | None = None
    labels: Mapping[str, str] = {}
    replayed: bool = False
    """Old news, so unless the device gave the time, the value is older than that."""
    summary: Summary | None = None


class Refusal(msgspec.Struct, gc=False):
    """A row that a historian will not take, however often it is sent."""

    row: Row
    cause: str


class Historian(Protocol):
    """Stores forwarded samples and summaries in a database."""

    @property
    def gather_seconds(self) -> float:
        """How long rows should gather after a delivery, so that they share the next."""

    async def append(self, rows: Sequence[Row]) -> list[Refusal]:
        """Store rows in order, and return those that were refused. All the others are stored.

        Raises LinkDown, after which the caller sends all of them again.
        """


class Location(msgspec.Struct, frozen=True, gc=False):
    """Where a tag's value is in the plant: one spelling for one place, however the config wrote it."""

    endpoint: str
    """The server as a `Target` on this connection spells it."""
    server: str
    """The IP address and port that the link reached, since two host names may be one server."""
    address: str
    """The variable or the topic. For a variable, as its `Target` spells it."""
    part: tuple[str, ...] = ()
    """The path to the value, where an address holds several. A whole holds each of its parts."""
    span: BitSpan | None = None
    """Where the address is an area of memory: the stretch of it that holds the value."""


def spans_meet(first: BitSpan | None, second: BitSpan | None) -> bool:
    """Whether two stretches of one address share a bit. None is all of it."""
    return first is None or second is None or (first[0] < second[1] and second[0] < first[1])


class Locator(Protocol):
    """Tells where each tag's value really comes from, so that two names for one place are seen as one."""

    def locate(self, tag: str) -> Location | None:
        """Where a tag, or a member of a family, was last found. None if it has not been found yet."""


LastCheck: TypeAlias = Callable[[], None]
"""Raises NotSent if a command may no longer leave. Its sender calls it after any wait, as the bytes go."""


def unchecked() -> None:
    """The `LastCheck` of what no rule may hold back: a request that only reads, or a button's release."""


class Target(Protocol):
    """A writable tag, resolved on one session and of no use on any other."""

    @property
    def endpoint(self) -> str:
        """The server, without credentials."""

    @property
    def address(self) -> str:
        """One spelling for one place, however the config wrote it. Locks and limits key on it."""

    @property
    def is_enumeration(self) -> bool:
        """Whether the device says that its numbers stand for states."""

    def convert(self, value: Json) -> Json:
        """The value as the device would hold it, in engineering units. Raises Unsuitable."""

    async def write(self, value: Json, last_check: LastCheck) -> None:
        """Send once, now or never. Raises NotSent, Rejected, Misapplied or NoReply."""


class Request(Protocol):
    """A publish or a method call, resolved on one session and ready to leave."""

    @property
    def endpoint(self) -> str: ...

    @property
    def address(self) -> str: ...

    async def send(self, last_check: LastCheck) -> Json:
        """Send once, now or never, and return any outputs. Raises NotSent, Rejected or NoReply."""


class Commands(Protocol):
    """Prepares writes, publishes and method calls, which change the plant.

    Each method does the slow part, sends nothing, and raises LinkDown or Unsuitable.
    """

    async def target(self, tag: str) -> Target: ...

    async def request(self, address: str, payload: Json) -> Request:
        """MQTT: a topic and its text. OPC UA: a method's node and the list of its arguments."""


@dataclass(frozen=True)
class QueryResult:
    """A database's answer, each row by the names of its columns."""

    rows: list[dict[str, Json]]
    is_cut_off: bool


@dataclass(frozen=True)
class Query:
    """A fixed text, the values to bind to it, and what it may cost."""

    text: str
    inputs: Mapping[str, Json]
    timeout: float
    max_rows: int
    max_bytes: int
    is_trial: bool = False
    """The database is only to plan it, and gives no rows."""

    def answer(self, rows: Iterable[dict[str, Json] | None]) -> QueryResult:
        """As many of the first rows as the limits allow. None stands for one that was too large to fetch."""
        kept: list[dict[str, Json]] = []
        size = 0
        for row in rows:
            size += len(msgspec.json.encode(row))
            if row is None or len(kept) == self.max_rows or size > self.max_bytes:
                return QueryResult(kept, is_cut_off=True)
            kept.append(row)
        return QueryResult(kept, is_cut_off=False)


class Queries(Protocol):
    """Answers the fixed queries of `sql` functions."""

    async def ask(self, query: Query) -> QueryResult:
        """Read from a database, which itself refuses any change. Raises LinkDown, Rejected or NoReply."""


@dataclass(frozen=True)
class Found:
    """One thing seen while browsing."""

    path: tuple[str, ...]
    entry: Mapping[str, Json]
    """The settings, less `connection`, of a tag that would read it."""
    value: Json = None
    data_type: str | None = None
    unit: str | None = None
    writable: bool | None = None


@dataclass(frozen=True)
class Finding:
    """One result of trying a connection. When not `ok`, the text says what to fix."""

    subject: str
    ok: bool
    text: str


class Inspector(Protocol):
    """Browses and tries a server, on a link of its own that writes nothing and disturbs no gateway."""

    async def browse(self, root: str | None, seconds: float, limit: int) -> list[Found]: ...

    async def probe(self, write_targets: Sequence[str]) -> list[Finding]:
        """Try the connection, each of its tags, and whether `write_targets` could be written.

        Those are tags or, on a historian, tables.
        """


@dataclass(frozen=True)
class TagChange:
    """How a reload changes a connection's tags. An edited entry both leaves and comes."""

    entries: Mapping[str, Any]
    """The settings of every entry that it will have."""
    leaving: frozenset[str]
    coming: frozenset[str]


class Retagging(Protocol):
    """Takes up other tags on the running link. The entries that stay notice nothing."""

    def can_retag(self, change: TagChange) -> bool:
        """False if it takes a new link."""

    def retag(self, change: TagChange) -> None:
        """Deliver nothing more of the entries that leave, and start on those that come. Never waits."""


@dataclass(frozen=True)
class Connector:
    """All that one configured connection offers. A part that its protocol lacks is None."""

    source: Source
    commands: Commands | None = field(repr=False)
    """None where there is no plant to change."""
    inspector: Inspector
    reader: Reader | None = None
    """None where values can only be waited for."""
    telemetry: Telemetry | None = None
    historian: Historian | None = None
    locator: Locator | None = None
    queries: Queries | None = None
    expect_methods: Callable[[Sequence[str]], None] | None = None
    """Tells it the addresses of the methods that the config may call, so that it can watch over them."""
    expect_repeats: Callable[[Collection[str]], None] | None = None
    """Tells it the tags of which every reading counts. Of the others it need deliver only changes."""
    standing_alarms: Callable[[], Mapping[Tag, Sequence[Sample]]] | None = None
    """Gives the latest event of each active alarm, as old news, for each tag whose alarms are confirmed."""
    retagging: Retagging | None = None
    """None where any change of tags takes a new link."""
    round_trip: RoundTrip | None = None
    """None where polling shows a dead link as soon."""
