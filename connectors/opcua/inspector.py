"""Lists a server's variables, and tries a config against it without writing."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from asyncua import ua

from connectors.contract import ConnectorError, Finding, Found, Json, Unsuitable
from connectors.json_paths import Steps, format_path
from connectors.opcua.address import BrowsePath
from connectors.opcua.causes import GONE, explain, status_name
from connectors.opcua.certificates import Keystore
from connectors.opcua.commands import is_writable, resolve_method, resolve_variable
from connectors.opcua.events import event_request
from connectors.opcua.hierarchy import OBJECTS, is_local
from connectors.opcua.points import Point, point_for
from connectors.opcua.resolver import Resolver, can_be_renumbered, open_resolver
from connectors.opcua.server_model import NodeValue, ServerModel
from connectors.opcua.session import value_of
from connectors.opcua.settings import OpcUaConnection, OpcUaTag
from connectors.opcua.subscriptions import Subscriptions
from connectors.values import in_message

_Attribute, _Id = ua.AttributeIds, ua.ObjectIds
_NODES_PER_STEP = 100
_FoundNode = tuple[tuple[str, ...], ua.NodeId]


class OpcUaInspector:
    """Serves `plantgate browse` and the probe of a config, each on a short session of its own."""

    def __init__(
        self,
        settings: OpcUaConnection,
        tags: Mapping[str, OpcUaTag],
        methods: Sequence[str],
        keystore: Keystore,
    ) -> None:
        self._settings = settings
        self._tags = tags
        self._methods = methods
        self._keystore = keystore

    async def browse(self, root: str | None, seconds: float, limit: int) -> list[Found]:
        """The variables under `root`, the nearest first if time or `limit` runs out."""
        async with open_resolver(self._settings, self._keystore, remember=False) as resolver:
            model, start = resolver.model, OBJECTS
            places: list[_FoundNode] = []
            if root:
                start = await resolver.node_as_it_is(root)
                name, kind = await model.attributes([start], _Attribute.BrowseName, _Attribute.NodeClass)
                if not name.value:
                    raise Unsuitable(f"the server has no {root}")
                if kind.value == ua.NodeClass.Variable:
                    places.append(((name.value,), start))
            places += await _walk(model, start, time.monotonic() + seconds, limit)
            found = await _describe(resolver, sorted(places[:limit], key=lambda place: place[0]))
            return [*found, *islice(_members(found), limit - len(found))]

    async def probe(self, write_targets: Sequence[str]) -> list[Finding]:
        subject, findings = self._keystore.connection, []
        try:
            async with open_resolver(self._settings, self._keystore, remember=False) as resolver:
                text = f"connected to {self._settings.url} with security {self._settings.security}"
                text = ", but ".join([text, *filter(None, resolver.model.warnings.values())])
                findings.append(Finding(subject, not resolver.model.standstill, text))
                findings += await self._try_tags(resolver)
                findings += [await self._try_target(resolver, name) for name in write_targets]
                findings += [await _try_method(resolver, address) for address in self._methods]
        except ConnectorError as error:
            findings.append(Finding(subject, False, str(error)))
        return findings

    async def _try_tags(self, resolver: Resolver) -> list[Finding]:
        findings, variables, notifiers = {}, {}, {}
        resolutions = await resolver.resolve_tags(list(self._tags.values()))
        for (name, tag), found in zip(self._tags.items(), resolutions, strict=True):
            if isinstance(found, Unsuitable):
                findings[name] = Finding(name, False, str(found))
            elif tag.events:
                notifiers[name] = found
            else:
                variables[name] = found
        for name, value in zip(variables, await resolver.model.values(list(variables.values())), strict=True):
            findings[name] = _judge(point_for(name, self._tags[name]), value)
        if notifiers:
            subscriptions = Subscriptions(resolver.model.session)
            await subscriptions.start()
            for name, node in notifiers.items():
                verdict = await _try_events(resolver.model, subscriptions, self._tags[name].address, node)
                findings[name] = Finding(name, *verdict)
        return [findings[name] for name in self._tags]

    async def _try_target(self, resolver: Resolver, name: str) -> Finding:
        try:
            variable = await resolve_variable(resolver, self._tags[name])
        except Unsuitable as error:
            return Finding(name, False, str(error))
        return Finding(name, True, f"can be written as {variable}")


async def _try_method(resolver: Resolver, address: str) -> Finding:
    try:
        await resolve_method(resolver, address)
    except Unsuitable as error:
        return Finding(address, False, str(error))
    return Finding(address, True, "can be called")


def _judge(point: Point, value: NodeValue) -> Finding:
    sample, status = point.sample(*value, time.time()), status_name(value.status)
    if sample.quality != "bad":
        quality = f"{sample.quality}: {sample.cause}" if sample.cause else sample.quality
        return Finding(point.tag.name, True, f"reads {in_message(sample.value)} ({quality})")
    if status in (*GONE, "BadAttributeIdInvalid"):
        return Finding(point.tag.name, False, explain(point.settings.address, status))
    return Finding(point.tag.name, False, point.fault or sample.cause or "")


async def _try_events(
    model: ServerModel, subscriptions: Subscriptions, address: str, node: ua.NodeId
) -> tuple[bool, str]:
    """Subscribe as the running gateway would, since only that shows what the server takes."""
    [notifier] = await model.attributes([node], _Attribute.EventNotifier)
    if not (notifier.value or 0) & 1:
        return False, f"{address} gives no events; try the Server object, i=2253"
    [item] = await subscriptions.monitor([event_request(node, 0)])
    if item.refusal:
        return False, explain(address, item.refusal)
    if item.is_simplified:
        return (
            True,
            "gives events, but knows no alarms: `condition`, `active` and `acknowledged` will be null",
        )
    if refusal := await subscriptions.refresh_alarms(item.subscription):
        return True, f"gives events, but not the alarms that come while the link is down ({refusal})"
    return True, "gives events"


async def _walk(model: ServerModel, start: ua.NodeId, deadline: float, limit: int) -> list[_FoundNode]:
    waiting: list[_FoundNode] = [((), start)]
    variables: list[_FoundNode] = []
    seen = {start, ua.NodeId(_Id.Server)}  # The Server object holds hundreds of diagnostics.
    while waiting and len(variables) < limit:
        step, waiting = waiting[:_NODES_PER_STEP], waiting[_NODES_PER_STEP:]
        children = await model.session.browse(
            [node for _, node in step], _Id.HierarchicalReferences, limit=limit
        )
        for (path, _), references in zip(step, children, strict=True):
            for each in references:
                node = model.namespaces.local(each.NodeId)
                is_detail = (
                    each.ReferenceTypeId == ua.NodeId(_Id.HasProperty) and not each.BrowseName.NamespaceIndex
                )
                if node in seen or is_detail or not is_local(each):
                    continue
                seen.add(node)
                place = (*path, each.DisplayName.Text or each.BrowseName.Name or ""), node
                if each.NodeClass == ua.NodeClass.Variable:
                    variables.append(place)
                if each.NodeClass in (ua.NodeClass.Variable, ua.NodeClass.Object):
                    waiting.append(place)
        if time.monotonic() > deadline:
            break
    return variables


async def _lasting_addresses(resolver: Resolver, nodes: list[ua.NodeId]) -> dict[ua.NodeId, str]:
    """Each node's id, or its browse path where a download could change the id and the path is its alone."""
    addresses = {node: resolver.model.namespaces.spell(node) for node in nodes}
    numbered = [node for node in nodes if can_be_renumbered(node)]
    names = await resolver.model.attributes(numbered, _Attribute.BrowseName)
    columns = zip(numbered, names, await resolver.hierarchy.folders_of(numbered), strict=True)
    paths = {node: BrowsePath((*folders[0], name.value)) for node, name, folders in columns if folders}
    paths = {node: path for node, path in paths.items() if all(path.names)}
    ends = await resolver.hierarchy.follow(list(paths.values()))
    return addresses | {node: str(paths[node]) for node, end in zip(paths, ends, strict=True) if end == node}


async def _describe(resolver: Resolver, places: list[_FoundNode]) -> list[Found]:
    model, nodes = resolver.model, [node for _, node in places]
    addresses = await _lasting_addresses(resolver, nodes)
    types = [value_of(each) for each in await model.session.read(nodes, _Attribute.DataType)]
    distinct = [node for node in set(types) if node]
    names = dict(
        zip(distinct, map(value_of, await model.session.read(distinct, _Attribute.BrowseName)), strict=True)
    )
    access = await model.session.read(nodes, _Attribute.UserAccessLevel)
    columns = zip(
        places, types, access, await model.values(nodes), await model.engineering(nodes), strict=True
    )
    found = []
    for (path, node), type, level, reading, (unit, span) in columns:
        entry: dict[str, Json] = {"address": addresses[node]}
        if unit:
            entry["unit"] = unit
        if span:
            entry["range"] = list(span)
        value = None if reading.status >> 31 else reading.value
        name = names.get(type)
        found.append(Found(path, entry, value, name.Name if name else None, unit, is_writable(level)))
    return found


def _members(variables: list[Found]) -> Iterator[Found]:
    """The members of structures that are not variables of their own. An array of values stays whole."""
    parents = {variable.path[:-1] for variable in variables}
    listed = {variable.path for variable in variables}
    for variable in variables:
        if isinstance(variable.value, list) and variable.path in parents:
            continue  # Its elements are variables, under names that each server makes up.
        for steps, value in _member_values(variable.value):
            path = (*variable.path, *map(str, steps))
            if path[: len(variable.path) + 1] not in listed:
                entry = {"address": variable.entry["address"], "valuePath": format_path(steps)}
                yield Found(path, entry, value, writable=False)


def _member_values(value: Json, steps: Steps = ()) -> Iterator[tuple[Steps, Json]]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _member_values(member, (*steps, name))
    elif isinstance(value, list) and _has_members(value):
        for index, element in enumerate(value):
            yield from _member_values(element, (*steps, index))
    elif steps:
        yield steps, value


def _has_members(value: Json) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_has_members, value[:1])))
