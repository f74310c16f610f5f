"""Resolves a config's addresses to nodes, and notices when a download changes what they mean.

A node id that is a name says itself which variable it is. Any other may be given to another variable by a
download, and a browse path may come to lead to another id, in both cases without the session ending. So:

- such an id is good only while it means what `NodeMemory` says that it meant;
- within one session an address means one node. If that changes the session is ended, and with it every
  subscription and every target that rested on the old numbering.
"""

import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeAlias

from asyncua import ua

from connectors.contract import ConnectorError, LinkDown, Unsuitable
from connectors.opcua.address import Address, BrowsePath, parse_address
from connectors.opcua.causes import explain, status_name, without_advice
from connectors.opcua.certificates import Keystore
from connectors.opcua.hierarchy import Hierarchy
from connectors.opcua.members import MemberNodes
from connectors.opcua.node_memory import Meaning, NodeChanged, NodeMemory
from connectors.opcua.server_model import ServerModel, open_model
from connectors.opcua.settings import OpcUaConnection, OpcUaTag
from connectors.opcua.words import WordTypes

Resolution: TypeAlias = ua.NodeId | Unsuitable
_Attribute = ua.AttributeIds
_HIDDEN = {"BadUserAccessDenied", "BadNotReadable"}
_SPOT_CHECK_SIZE = 20


class _NodeAsFound(NamedTuple):
    """What the server says that a node is now."""

    paths: list[str]
    """Every way to it, the shortest first."""
    type: str | None

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.paths[0], self.type)

    def fits(self, meaning: Meaning) -> bool:
        return meaning.path in self.paths and meaning.type == self.type


def can_be_renumbered(node: ua.NodeId) -> bool:
    return not isinstance(node.Identifier, str) and _standard_name(node) is None


def _standard_name(node: ua.NodeId) -> str | None:
    """Not all of namespace 0 is the standard's: open62541 numbers a program's own nodes there."""
    return None if node.NamespaceIndex else ua.ObjectIdNames.get(node.Identifier)


class Resolver:
    """Finds the node of each address, and holds the server to that for the rest of the session."""

    def __init__(self, model: ServerModel, connection: str, memory: NodeMemory) -> None:
        self.model = model
        self.memory = memory
        self.hierarchy = Hierarchy(model)
        self.members = MemberNodes(model)
        self.nodes: dict[str, ua.NodeId] = {}
        """What each address has meant in this session."""
        self._connection = connection
        self._words = WordTypes(model)
        self._movable: list[str] = []
        self._spot_checks = 0

    async def resolve(self, addresses: Sequence[str]) -> list[Resolution]:
        """Ask the server what each address means now. Raises LinkDown."""
        found: dict[str, Resolution] = {}
        numbered: dict[str, ua.NodeId] = {}
        paths: dict[str, BrowsePath] = {}
        for text in addresses:
            try:
                address = parse_address(text)
                if isinstance(address, BrowsePath):
                    paths[text] = address
                elif can_be_renumbered(node := self.model.namespaces.resolve(address)):
                    numbered[text] = node
                else:
                    found[text] = self.nodes[text] = node
            except (ValueError, Unsuitable) as error:
                found[text] = Unsuitable(str(error))
        for text, resolution in (await self._vouch(numbered) | await self._follow(paths)).items():
            found[text] = resolution
            self._hold_to(text, resolution)
        return [found[text] for text in addresses]

    async def recall(self, addresses: Sequence[str]) -> list[Resolution]:
        """`resolve`, asking only about the addresses that have not yet meant anything in this session."""
        new = [text for text in addresses if text not in self.nodes]
        found = dict(zip(new, await self.resolve(new), strict=True))
        return [found[text] if text in found else self.nodes[text] for text in addresses]

    async def resolve_tags(self, tags: Sequence[OpcUaTag]) -> list[Resolution]:
        """`resolve` for tags that are to be read. A node that lacks its tag's `bit` is unsuitable."""
        return await self._words.vet(tags, await self.resolve([tag.address for tag in tags]), afresh=True)

    async def recall_tags(self, tags: Sequence[OpcUaTag]) -> list[Resolution]:
        """`resolve_tags`, asking only what this session has not yet been told."""
        return await self._words.vet(tags, await self.recall([tag.address for tag in tags]), afresh=False)

    async def node(self, address: str) -> ua.NodeId:
        """`resolve` for one address. Raises Unsuitable too."""
        [found] = await self.resolve([address])
        if isinstance(found, Unsuitable):
            raise found
        return found

    async def node_as_it_is(self, address: str) -> ua.NodeId:
        """`node`, whatever an id used to mean. For looking round, never for a tag."""
        try:
            return await self.node(address)
        except NodeChanged as change:
            return self.model.namespaces.resolve(Address.parse(change.address))

    async def spot_check(self) -> None:
        """Resolve a few addresses again, spread over all and others each time. A download moves many."""
        if turns := math.ceil(len(self._movable) / _SPOT_CHECK_SIZE):
            self._spot_checks += 1
            await self.resolve(self._movable[self._spot_checks % turns :: turns])

    def _hold_to(self, address: str, resolution: Resolution) -> None:
        before = self.nodes.get(address)
        if before is None:
            if isinstance(resolution, ua.NodeId):
                self.nodes[address] = resolution
                self._movable.append(address)
        elif isinstance(resolution, NodeChanged):
            raise self._renumbered(without_advice(str(resolution)))
        elif isinstance(resolution, ua.NodeId) and resolution != before:
            raise self._renumbered(f"{address} has moved")

    def _renumbered(self, detail: str) -> LinkDown:
        return self.model.session.end(f"the server's program is not the same as on connecting ({detail})")

    async def _vouch(self, nodes: Mapping[str, ua.NodeId]) -> dict[str, Resolution]:
        """Pass the ids that mean what they meant, and remember those that are new."""
        if not nodes:
            return {}
        sightings = await self._sight(nodes)
        found: dict[str, Resolution] = {}
        news: dict[str, Meaning] = {}
        try:
            known = self.memory.recall()
        except ConnectorError as error:
            return {text: Unsuitable(str(error)) for text in nodes}
        addresses = {text: self.model.namespaces.spell(node) for text, node in nodes.items()}
        for text, seen in sightings.items():
            found[text], address = nodes[text], addresses[text]
            if isinstance(seen, Unsuitable):
                found[text] = seen
            elif address not in known:
                news[address] = seen.meaning
            elif not seen.fits(known[address]):
                change = NodeChanged(self._connection, address, known[address], seen.meaning)
                # An acceptance does not spare a session that knew the node as it was.
                if text not in self.nodes and self.memory.is_accepted(change):
                    news[address] = seen.meaning
                else:
                    found[text] = change
        try:
            if news:
                self.memory.remember(news)
        except ConnectorError as error:
            found |= {text: Unsuitable(str(error)) for text in nodes if addresses[text] in news}
        return found

    async def _follow(self, paths: Mapping[str, BrowsePath]) -> dict[str, Resolution]:
        """Looking up from a node is much cheaper than looking down through large folders, so it is first."""
        sightings = await self._sight({text: self.nodes[text] for text in paths if text in self.nodes})
        found: dict[str, Resolution] = {
            text: self.nodes[text]
            for text, seen in sightings.items()
            if isinstance(seen, _NodeAsFound) and str(paths[text]) in seen.paths
        }
        rest = [text for text in paths if text not in found]
        found |= zip(rest, await self.hierarchy.follow([paths[text] for text in rest]), strict=True)
        for text in rest:
            if isinstance(found[text], Unsuitable) and isinstance(sightings.get(text), _NodeAsFound):
                raise self._renumbered(f"the node that was {text} is now another")
        return found

    async def _sight(self, by_address: Mapping[str, ua.NodeId]) -> dict[str, _NodeAsFound | Unsuitable]:
        nodes = list(by_address.values())
        attributes = await self.model.attributes(nodes, _Attribute.BrowseName, _Attribute.DataType)
        names, types = (
            attributes[::2],
            [None if each.status >> 31 else each.value for each in attributes[1::2]],
        )
        type_names = await self._type_names({each for each in types if each})
        columns = zip(by_address, names, types, await self.hierarchy.folders_of(nodes), strict=True)
        sightings: dict[str, _NodeAsFound | Unsuitable] = {}
        for text, (name, status, _), type, folders in columns:
            if status >> 31 and status_name(status) not in _HIDDEN:
                sightings[text] = Unsuitable(explain(text, status_name(status)))
            else:
                paths = [str(BrowsePath((*folder, name or ""))) for folder in folders]
                sightings[text] = _NodeAsFound(paths or [name or ""], type and type_names[type])
        return sightings

    async def _type_names(self, types: set[str]) -> dict[str, str]:
        """By name, since a download renumbers a program's own types too."""
        nodes = {text: self.model.namespaces.resolve(Address.parse(text)) for text in types}
        names = {text: name for text, node in nodes.items() if (name := _standard_name(node))}
        own = [text for text in nodes if text not in names]
        asked = await self.model.attributes([nodes[text] for text in own], _Attribute.BrowseName)
        return names | {text: name.value or text for text, name in zip(own, asked, strict=True)}


@asynccontextmanager
async def open_resolver(
    settings: OpcUaConnection, keystore: Keystore, remember: bool
) -> AsyncIterator[Resolver]:
    """A session. Without `remember` it leaves nothing in the data directory about what it finds."""
    async with open_model(settings, keystore, remember) as model:
        yield Resolver(model, keystore.connection, NodeMemory(keystore.folder, settings.url, remember))


async def find_changes(
    settings: OpcUaConnection, keystore: Keystore, addresses: Mapping[str, str]
) -> dict[str, NodeChanged]:
    """Of these addresses by name, those whose node has changed and has not been accepted."""
    async with open_resolver(settings, keystore, remember=False) as resolver:
        resolver.memory.recall()  # An unreadable memory is an error, not "nothing has changed".
        found = zip(addresses, await resolver.resolve(list(addresses.values())), strict=True)
        return {name: each for name, each in found if isinstance(each, NodeChanged)}
