"""Asks a server about itself and its nodes: health, types, units and current values."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from asyncua import ua
from asyncua.ua.ua_binary import variant_to_binary

from connectors.contract import Json, LinkDown, Unsuitable
from connectors.cpu_mode import standstill
from connectors.opcua import operating_mode
from connectors.opcua.address import Address
from connectors.opcua.certificates import Keystore
from connectors.opcua.decoding import MALFORMED, DataType, Decoder, Flaw, Kind, StructureField
from connectors.opcua.namespaces import NAMESPACE_ARRAY, IndexMemory, Namespaces
from connectors.opcua.session import Session, open_session, read_request, value_of
from connectors.opcua.settings import OpcUaConnection, OpcUaTag

Decoded = TypeVar("Decoded")
_Attribute, _Id = ua.AttributeIds, ua.ObjectIds
_MAX_TYPE_DEPTH = 32
_MAX_SKEW_SECONDS = 60
_HEALTH = [
    NAMESPACE_ARRAY,
    *map(ua.NodeId, (_Id.Server_ServerStatus_State, _Id.Server_ServerStatus_CurrentTime)),
]
_ROOT_TYPES = {
    **{ua.NodeId(kind.value): kind for kind in Kind if kind},
    **{ua.NodeId(node): Kind.Variant for node in (_Id.Number, _Id.Integer, _Id.UInteger)},
    ua.NodeId(_Id.Enumeration): Kind.Int32,
}
_UNIONS = (ua.StructureType.Union, ua.StructureType.UnionWithSubtypedValues)
_SUBTYPED = (ua.StructureType.StructureWithSubtypedValues, ua.StructureType.UnionWithSubtypedValues)
_WRAPPED = DataType("Structure", Kind.ExtensionObject)


class NodeValue(NamedTuple):
    """A value as JSON, with its status and its time in 100 ns since 1601, or 0."""

    value: Json
    status: int
    ticks: int


class Engineering(NamedTuple):
    """The unit and the range that a server gives a variable, where it has them."""

    unit: str | None
    range: tuple[float, float] | None


class ServerModel:
    """What is known of a server. It lasts for one session, since a restart may bring another program."""

    def __init__(self, session: Session, memory: IndexMemory) -> None:
        self.session = session
        self.namespaces = Namespaces(memory)
        self.decoder = Decoder(self.namespaces.spell)
        self.standstill: str | None = None
        """Why the program's values say nothing of the plant now: the CPU is not in RUN."""
        self.warnings: dict[str, str | None] = {}
        """By subject, as of the latest `live_values`."""
        self.misapplied: set[ua.NodeId] = set()
        """Arrays that were replaced when one element was written."""
        self.on_written: list[Callable[[ua.NodeId], None]] = []
        """Told of each variable that a write may have changed."""
        self._mode: ua.NodeId | None = None
        self._has_shown_mode = False
        self._types = {
            node: DataType(ua.ObjectIdNames[node.Identifier], kind) for node, kind in _ROOT_TYPES.items()
        }

    async def check_health(self) -> None:
        """Raise LinkDown unless the server is running, with its namespaces in place."""
        await self.live_values([])

    async def live_values(self, nodes: Sequence[ua.NodeId]) -> list[NodeValue]:
        """`values`, with the server's health and the CPU's mode asked after them in the same request."""
        mode = [self._mode] if self._mode else []
        distinct = list(dict.fromkeys(nodes))
        values = await self.attributes([*distinct, *_HEALTH, *mode], _Attribute.Value)
        uris, state, clock, *modes = (
            None if each.status >> 31 else each.value for each in values[len(distinct) :]
        )
        try:
            self.namespaces.update(uris)
        except LinkDown as error:
            raise self.session.end(str(error)) from None
        if state:
            name = next((each.name for each in ua.ServerState if each == state), state)
            raise LinkDown(f"{self.session.settings.url} is not running: its state is {name}")
        self.warnings["server clock"] = _clock_warning(clock)
        if modes:
            self._take_mode(modes[0])
        elif self.session.settings.require_run and operating_mode.SIEMENS_NAMESPACE in self.namespaces:
            address = Address(operating_mode.SIEMENS_NAMESPACE, operating_mode.OPERATING_MODE)
            self._mode = self.namespaces.resolve(address)
            return await self.live_values(nodes)
        return _for_each(nodes, distinct, values[: len(distinct)])

    def _take_mode(self, mode: Json) -> None:
        self._has_shown_mode |= mode not in (None, operating_mode.NOT_SUPPORTED)
        self.standstill = standstill(mode) if self._has_shown_mode else None
        self.warnings["operating mode"] = self.standstill if self._has_shown_mode else operating_mode.HIDDEN

    def is_frozen(self, tag: OpcUaTag, node: ua.NodeId) -> bool:
        """Whether a tag shows a program that is not running. Events and the server's own state go on."""
        return bool(self.standstill and node.NamespaceIndex) and node != self._mode and not tag.events

    async def decode(self, attempt: Callable[[], Decoded]) -> Decoded:
        """Run `attempt`, and again after fetching the definitions of any structures that it met."""
        while True:
            try:
                decoded = attempt()
            except MALFORMED as error:
                raise LinkDown(f"the server sent a value that breaks the standard ({error})") from error
            unknown, self.decoder.unknown = self.decoder.unknown, {}
            new = [encoding for encoding in unknown if encoding not in self.decoder.structures]
            if not new:
                return decoded
            for encoding in new:
                self.decoder.structures[encoding] = await self._structure(encoding, unknown[encoding])

    async def to_json(self, variants: Sequence[ua.Variant]) -> list[Json]:
        return await self.decode(lambda: [self.decoder.variant(variant_to_binary(each)) for each in variants])

    async def values(self, nodes: Sequence[ua.NodeId]) -> list[NodeValue]:
        """A node that is named twice is read once, so that the parts of one value are of one moment."""
        distinct = list(dict.fromkeys(nodes))
        return _for_each(nodes, distinct, await self.attributes(distinct, _Attribute.Value))

    async def attributes(self, nodes: Sequence[ua.NodeId], *attributes: int) -> list[NodeValue]:
        """These attributes of the first node, then of the second, and so on."""

        async def call(batch: list[ua.ReadValueId]) -> list[NodeValue]:
            data = bytes(await self.session.ask(read_request(batch)))
            return await self.decode(lambda: self._node_values(data, batch))

        items = [ua.ReadValueId(node, attribute) for node in nodes for attribute in attributes]
        return await self.session.batched("read", items, call)

    def _node_values(self, data: bytes, items: list[ua.ReadValueId]) -> list[NodeValue]:
        if int.from_bytes(data[:4], "little") != len(items):
            raise ValueError("it is not one value a node")
        values, at = [], 4
        for item in items:
            value, status, ticks, at = self.decoder.data_value(data, at, item.NodeId)
            values.append(NodeValue(value, status or 0, ticks))
        return values

    async def properties(self, nodes: Sequence[ua.NodeId], *names: str) -> list[dict[str, Any]]:
        """The values of each node's properties that have one of these names."""
        wanted = [
            (position, each.BrowseName.Name, self.namespaces.local(each.NodeId))
            for position, references in enumerate(await self.session.browse(nodes, _Id.HasProperty))
            for each in references
            if each.BrowseName.Name in names
        ]
        found: list[dict[str, Any]] = [{} for _ in nodes]
        values = await self.session.read([node for _, _, node in wanted])
        for (position, name, _), value in zip(wanted, values, strict=True):
            found[position][name] = value_of(value)
        return found

    async def engineering(self, nodes: Sequence[ua.NodeId]) -> list[Engineering]:
        distinct = list(dict.fromkeys(nodes))
        found = _for_each(nodes, distinct, await self.properties(distinct, "EngineeringUnits", "EURange"))
        return [
            Engineering(_unit(each.get("EngineeringUnits")), _range(each.get("EURange"))) for each in found
        ]

    async def owners(self, node: ua.NodeId, reference: int) -> list[ua.NodeId]:
        [references] = await self.session.browse([node], reference, inverse=True)
        return [self.namespaces.local(each.NodeId) for each in references]

    async def data_type(self, node: ua.NodeId) -> DataType:
        """A vendor's type, traced to the built-in one that carries it. Raises Unsuitable."""
        if node not in self._types:
            # Kept apart until whole, so that no other task sees half a structure.
            learnt: dict[ua.NodeId, DataType] = {}
            await self._learn(node, learnt, 0)
            self._types |= learnt
        return self._types[node]

    async def _learn(self, node: ua.NodeId, learnt: dict[ua.NodeId, DataType], depth: int) -> DataType:
        if known := self._types.get(node) or learnt.get(node):
            return known
        parents = await self.owners(node, _Id.HasSubtype)
        if not parents or depth > _MAX_TYPE_DEPTH:
            raise Unsuitable(f"the server does not describe its type {self.namespaces.spell(node)}")
        parent = await self._learn(parents[0], learnt, depth + 1)
        attributes = (_Attribute.BrowseName, _Attribute.IsAbstract, _Attribute.DataTypeDefinition)
        name, abstract, definition = map(
            value_of, await self.session.read_each([ua.ReadValueId(node, each) for each in attributes])
        )
        type = learnt[node] = DataType(name.Name if name else parent.name, parent.kind)
        if isinstance(definition, ua.EnumDefinition) and type.kind == Kind.Int32:
            type.choices = {each.Name: each.Value for each in definition.Fields}
        elif type.kind == Kind.ExtensionObject and not abstract:
            if not isinstance(definition, ua.StructureDefinition):
                raise Unsuitable(f"the server does not define its structure {type.name}")
            type.is_union, type.members = definition.StructureType in _UNIONS, []
            subtyped = definition.StructureType in _SUBTYPED
            for each in definition.Fields:
                member = await self._learn(each.DataType, learnt, depth + 1)
                # In these two kinds of structure, the optional flag means "any subtype may stand here".
                if subtyped and each.IsOptional and member.kind == Kind.ExtensionObject:
                    member = _WRAPPED
                type.members.append(
                    StructureField(each.Name, member, each.ValueRank, each.IsOptional and not subtyped)
                )
        return type

    async def _structure(self, encoding: ua.NodeId, holder: ua.NodeId | None) -> DataType | Flaw:
        cause = "the server does not define this structure"
        try:
            types = await self.owners(encoding, _Id.HasEncoding)
            if not types and holder:  # Small servers leave out the encoding nodes.
                types = [value_of(each) for each in await self.session.read([holder], _Attribute.DataType)]
            if types and types[0] and (type := await self.data_type(types[0])).members is not None:
                return type
        except (Unsuitable, LinkDown) as error:
            if self.session.lost.done():
                raise
            cause = str(error)
        return Flaw(f"{cause}; give each member a tag of its own")


@asynccontextmanager
async def open_model(
    settings: OpcUaConnection, keystore: Keystore, remember: bool
) -> AsyncIterator[ServerModel]:
    async with open_session(settings, keystore) as session:
        model = ServerModel(session, IndexMemory(keystore.folder / "namespaces.json", settings.url, remember))
        await model.check_health()
        yield model


def _for_each(nodes: Sequence[ua.NodeId], distinct: list[ua.NodeId], answers: list[Decoded]) -> list[Decoded]:
    if len(distinct) == len(nodes):
        return answers
    by_node = dict(zip(distinct, answers, strict=True))
    return [by_node[node] for node in nodes]


def _clock_warning(clock: Json) -> str | None:
    with suppress(TypeError, ValueError):
        if abs(datetime.fromisoformat(clock).timestamp() - time.time()) > _MAX_SKEW_SECONDS:
            return "the server's clock is over a minute from this machine's, so its timestamps will mislead"
    return None


def _unit(information: object) -> str | None:
    return information.DisplayName.Text or None if isinstance(information, ua.EUInformation) else None


def _range(limits: object) -> tuple[float, float] | None:
    if isinstance(limits, ua.Range) and 0 < limits.High - limits.Low < float("inf"):
        return limits.Low, limits.High
    return None
