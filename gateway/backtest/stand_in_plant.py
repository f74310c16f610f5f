"""What takes the place of every PLC, broker, database, web host and program in a rehearsal."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, cast

from connectors.broker import BrokerSettings
from connectors.contract import (
    Connector,
    Inspector,
    Json,
    LastCheck,
    LinkDown,
    Location,
    NoReply,
    Quality,
    Refusal,
    Rejected,
    Report,
    Request,
    Row,
    Sample,
    Sink,
    Target,
    Unsuitable,
)
from connectors.historian import HistorianSettings
from connectors.settings import ConnectionSettings, TagSettings
from connectors.values import CONVERSIONS, as_boolean, as_number, as_text, in_message
from gateway.backtest.tag_maker import TagMaker
from gateway.config.model import Config
from gateway.core.clock import Clock
from gateway.functions.invoke import InvokeSettings
from gateway.functions.setpoints import ButtonSettings, WriteGroupSettings, WriteSettings
from gateway.tags.table import TagTable
from gateway.writes.rules.operators import SetpointWatch

Conduct: TypeAlias = Literal["accept", "reject", "ignore", "noReply"]
"""What becomes of a command. With `ignore` it is acknowledged and changes nothing."""

_SCAN = 0.01
"""Seconds that the plant takes to show a written value."""


class StandInPlant:
    """Holds the tags' values, records each command, and answers as a simple PLC would."""

    def __init__(self, config: Config, maker: TagMaker, clock: Clock) -> None:
        self.conduct: Conduct = "accept"
        self.results: dict[str, Json] = {}
        """What requests return: by method for `invoke`, and otherwise by function."""
        self.sent: list[dict[str, Json]] = []
        """Every command that reached the plant."""
        self.on_forward: list[Callable[[Report | Row], object]] = []
        self.links = {name: _StandInConnection(self, name, each) for name, each in config.connections.items()}
        self.table = TagTable()
        """The gateway's, in which a backtest's values are."""
        self.maker = maker
        self._config = config
        self._clock = clock
        self._held: dict[str, tuple[Json, Quality]] = {}
        self._read_backs: defaultdict[str, set[str]] = defaultdict(set)
        self._self_clearing: set[str] = set()
        self._learn_program()

    def give_result(self, function: str, result: Json) -> None:
        """Have a function's requests return this from now on."""
        settings = self._config.functions.get(function)
        self.results[settings.method if isinstance(settings, InvokeSettings) else function] = result

    def take_forward(self, forward: Report | Row) -> None:
        for listener in self.on_forward:
            listener(forward)

    def connect(self, config: Config, name: str, tags: Mapping[str, TagSettings]) -> Connector:
        link, settings = self.links[name], config.connections[name]
        return Connector(
            source=link,
            commands=link,
            inspector=cast(Inspector, None),
            reader=link if settings.has_reader else None,
            telemetry=link if isinstance(settings, BrokerSettings) else None,
            historian=link if isinstance(settings, HistorianSettings) else None,
            locator=link,
        )

    def settings_of(self, tag: str) -> TagSettings | None:
        return self._config.tags.get(self.maker.index.entry_of(tag) or "")

    def set(self, values: Mapping[str, Json], quality: Quality = "good") -> None:
        """Give tags values, which arrive together for each connection. None is a bad sample."""
        first = values.keys() - self._held.keys()
        for name, value in values.items():
            self._held[name] = (value, "bad" if value is None else quality)
        for link in self.links.values():
            self.report(link, list(values), first)

    def report(
        self, link: "_StandInConnection", names: Sequence[str] | None = None, first: Collection[str] = ()
    ) -> None:
        """Deliver these tags, or on connecting all. A server's `first` value of a tag is found, as live."""
        samples = [self.sample(name) for name in (self._held if names is None else names)]
        own = [sample for sample in samples if self._config.tags[sample.tag.entry].connection == link.name]
        for sample in own:
            is_found = self._config.tags[sample.tag.entry].is_found_on_connecting
            sample.initial = names is None or (is_found and sample.tag.name in first)
        if own and link.sink:
            link.sink.deliver([own])

    def sample(self, name: str) -> Sample:
        tag, seen, wall = self.maker.named(name), self.table.get(name), self._clock.now().wall
        assert tag
        value, quality = self._held.get(name) or ((seen.value, seen.quality) if seen else (None, "bad"))
        return Sample(tag, value, quality, wall, wall)

    def command(self, record: dict[str, Json]) -> bool:
        """Receive a command, and return whether it takes effect."""
        self.sent.append(record)
        if self.conduct == "reject":
            raise Rejected("the scenario has the plant reject it")
        if self.conduct == "noReply":
            raise NoReply("the scenario has the plant give no reply")
        return self.conduct == "accept"

    def write(self, tag: str, value: Json) -> None:
        if not self.command({"tag": tag, "value": value}):
            return
        loop = asyncio.get_running_loop()
        self._held[tag] = (value, "good")
        nested = self._nested_values(tag, value)
        self._held |= {name: (shown, "good") for name, shown in nested.items()}
        loop.call_later(_SCAN, self.set, dict.fromkeys(sorted({tag} | self._read_backs[tag]), value) | nested)
        if value is True and tag in self._self_clearing:
            loop.call_later(2 * _SCAN, self.set, {tag: False})

    def _nested_values(self, tag: str, value: Json) -> dict[str, Json]:
        """What a write makes of the tags that are its array or its elements, where they are scaled alike."""
        written, values = self._config.tags[tag], dict[str, Json]()
        own = written.place(tag, tag)
        for name, other in self._config.tags.items() if own.part or isinstance(value, list) else ():
            is_alike = (other.connection, other.scale, other.bit) == (written.connection, written.scale, None)
            if is_alike and other.names(name) == [name] and (at := other.place(name, name)).overlaps(own):
                watch = SetpointWatch(self.sample(name).value).writing_at(value, own.part, at.part)
                values |= {name: watch.ours[-1]} if watch else {}
        return values

    def _learn_program(self) -> None:
        """It does what the config expects of a PLC: mirror a setpoint, and clear a pushbutton."""
        for function in self._config.functions.values():
            if isinstance(function, WriteSettings):
                self._read_backs[function.tag].add(function.member.shown_by)
            elif isinstance(function, WriteGroupSettings):
                for member in function.members:
                    self._read_backs[member.tag].add(member.member.shown_by)
            button = function.commit if isinstance(function, WriteGroupSettings) else function
            if isinstance(button, ButtonSettings) and button.cleared_by == "plc":
                self._self_clearing.add(button.tag)


class _StandInConnection:
    """Plays the source, reader, commands, broker or historian of one connection."""

    gather_seconds = 0.0

    def __init__(self, plant: StandInPlant, name: str, settings: ConnectionSettings) -> None:
        self.name = name
        self._settings = settings
        self.sink: Sink | None = None
        self._plant = plant
        self._is_up, self._is_down = asyncio.Event(), asyncio.Event()
        self._is_up.set()

    def cut(self) -> None:
        self.sink = None
        self._is_up.clear()
        self._is_down.set()

    def mend(self) -> None:
        self._is_down.clear()
        self._is_up.set()

    async def run(self, sink: Sink) -> None:
        await self._is_up.wait()
        self.sink = sink
        sink.subscribed()
        if self._settings.has_reader:
            self._plant.report(self)  # a server that can be asked starts with the current values
        await self._is_down.wait()
        raise LinkDown("the scenario has cut the connection")

    def require_up(self) -> None:
        if self.sink is None:
            raise LinkDown(f"{self.name} is down")

    async def read(self, tags: Sequence[str]) -> list[Sample]:
        self.require_up()
        return [self._plant.sample(name) for name in tags]

    def send(self, report: Report) -> bool:
        if self.sink:
            self._plant.take_forward(report)
        return self.sink is not None

    async def deliver(self, reports: Sequence[Report]) -> list[str]:
        self.require_up()
        for report in reports:
            self._plant.take_forward(report)
        return []

    async def append(self, rows: Sequence[Row]) -> list[Refusal]:
        self.require_up()
        for row in rows:
            self._plant.take_forward(row)
        return []

    def locate(self, tag: str) -> Location | None:
        settings, endpoint = self._plant.settings_of(tag), self._settings.endpoint
        entry = self._plant.maker.index.entry_of(tag) or ""
        return Location(endpoint, endpoint, *settings.place(entry, tag)) if settings else None

    async def target(self, tag: str) -> Target:
        self.require_up()
        settings = self._plant.settings_of(tag)
        assert settings
        address, part, span = settings.command_place or settings.place(tag, tag)
        if span:
            address = f"{address}, bits {span[0]} to {span[1] - 1}"
        return _StandInTarget(
            self._plant, tag, self._settings.endpoint, f"{address}#{'.'.join(part)}" if part else address
        )

    async def request(self, address: str, payload: Json) -> Request:
        self.require_up()
        if objection := self._settings.request_objection(address):
            raise Unsuitable(objection)
        return StandInRequest(
            self._plant, self._settings.endpoint, address, {"address": address, "payload": payload}
        )


@dataclass(frozen=True)
class _StandInTarget:
    """A tag that can be written, in the stand-in plant."""

    is_enumeration = False

    plant: StandInPlant
    tag: str
    endpoint: str
    address: str

    def convert(self, value: Json) -> Json:
        """With no device to ask, go by the tag's `encoding`, its `dataType` or its present value."""
        if (own := self.plant.settings_of(self.tag)) and (held := own.as_held(value)) is not None:
            return held
        sample = self.plant.sample(self.tag)
        settings = self.plant.maker.value_settings(sample.tag)
        if not settings.scale and settings.data_type in CONVERSIONS:
            return CONVERSIONS[settings.data_type](value)
        if isinstance(sample.value, list) and not isinstance(value, list):
            raise Unsuitable(f"{in_message(value)} is not a list, and this is an array")
        by_kind: dict[type, Callable[[Json], Json]] = {
            bool: as_boolean,
            int: as_number,
            float: as_number,
            str: as_text,
        }
        return by_kind.get(type(sample.value), lambda same: same)(value)

    async def write(self, value: Json, last_check: LastCheck) -> None:
        last_check()
        self.plant.write(self.tag, value)


@dataclass(frozen=True)
class StandInRequest:
    """A call that is recorded and answered with a canned result, and never made."""

    plant: StandInPlant
    endpoint: str
    address: str
    record: dict[str, Json] | None
    """None if it only reads."""
    as_real: Callable[[Json], Json] = lambda result: result
    """Makes of a canned result what the function would make of a real one."""

    async def send(self, last_check: LastCheck) -> Json:
        last_check()
        if self.record is not None:
            self.plant.command(self.record)
        elif self.address not in self.plant.results:
            raise Unsuitable(
                "it is never really called here; give it a result with `backtest --results FILE`, "
                "or in a scenario with a `results` step"
            )
        return self.as_real(self.plant.results.get(self.address))
