"""Resolves, converts and sends writes and method calls. Each is sent once, or never."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from asyncua import ua
from asyncua.ua.ua_binary import variant_to_binary

from connectors.contract import Json, LastCheck, LinkDown, Misapplied, NoReply, NotSent, Rejected, Unsuitable
from connectors.opcua.causes import cause_of, explain, status_name
from connectors.opcua.decoding import DataType, Kind
from connectors.opcua.elements import index_range, require_index_range, shape_of
from connectors.opcua.encoding import INTEGERS, check_encodable, to_variant
from connectors.opcua.points import conversion_of
from connectors.opcua.resolver import Resolver
from connectors.opcua.server_model import ServerModel
from connectors.opcua.session import ServiceFault, parse_list, value_of
from connectors.opcua.settings import OpcUaTag
from connectors.values import to_raw

Result = TypeVar("Result")
_Attribute = ua.AttributeIds

# Only these say that nothing was done. After any other, such as BadTimeout or BadCommunicationError from a
# server that relays to a device, the command may have taken effect.
_REFUSALS = {
    "BadArgumentsMissing",
    "BadAttributeIdInvalid",
    "BadDataEncodingInvalid",
    "BadDataEncodingUnsupported",
    "BadDecodingError",
    "BadIndexRangeDataMismatch",
    "BadIndexRangeInvalid",
    "BadIndexRangeNoData",
    "BadInvalidArgument",
    "BadInvalidState",
    "BadLocked",
    "BadMethodInvalid",
    "BadNodeIdInvalid",
    "BadNodeIdUnknown",
    "BadNotExecutable",
    "BadNothingToDo",
    "BadNotImplemented",
    "BadNotSupported",
    "BadNotWritable",
    "BadOutOfRange",
    "BadRequestNotAllowed",
    "BadRequestTooLarge",
    "BadRequiresLock",
    "BadSecurityModeInsufficient",
    "BadServiceUnsupported",
    "BadSessionIdInvalid",
    "BadSessionNotActivated",
    "BadTooManyArguments",
    "BadTooManyOperations",
    "BadTypeMismatch",
    "BadUserAccessDenied",
    "BadWriteNotSupported",
}


def _failure(status: ua.StatusCode) -> Rejected | NoReply:
    name = status_name(status.value)
    if name in _REFUSALS:
        return Rejected(f"the server refused with {name}")
    return NoReply(f"the server answered {name}, which leaves open whether it acted")


async def _send_once(model: ServerModel, request: Any, kind: type[Result], last_check: LastCheck) -> Result:
    """Asks the server nothing first, so that a command leaves now or never."""
    last_check()
    session = model.session
    if model.standstill:
        raise NotSent(model.standstill)
    try:
        pending = session.send(request)
    except LinkDown as error:
        raise NotSent(str(error)) from None
    try:
        results = parse_list(kind, await session.reply(pending, session.timeout))
    except ServiceFault as refusal:
        raise _failure(refusal.status) from None
    except LinkDown as error:
        raise NoReply(str(error)) from None
    if len(results) != 1:
        raise NoReply(f"the server gave {len(results)} answers to one command")
    return results[0]


@dataclass(frozen=True)
class _Resolved:
    """A node on one session, with the endpoint and address that the journal knows it by."""

    model: ServerModel
    node: ua.NodeId

    @property
    def endpoint(self) -> str:
        return self.model.session.settings.url

    @property
    def address(self) -> str:
        return self.model.namespaces.spell(self.node)


@dataclass(frozen=True)
class Variable(_Resolved):
    """A variable that is written whole: one value, or an array of one dimension."""

    settings: OpcUaTag
    type: DataType
    rank: int

    def __str__(self) -> str:
        return self.type.name if self.rank < 0 else f"a whole array of {self.type.name}"

    @property
    def is_enumeration(self) -> bool:
        return bool(self.type.choices)

    def _raw(self, value: Json) -> Json:
        raw = to_raw(self.settings, value)
        return int(raw) if self.settings.data_type == "boolean" and self.type.kind in INTEGERS else raw

    def _variant(self, value: Json) -> ua.Variant:
        raw = [self._raw(each) for each in value] if isinstance(value, list) else self._raw(value)
        return to_variant(raw, self.type, self.rank)

    def convert(self, value: Json) -> Json:
        """There and back through the bytes, so it is what a later read gives."""
        held = self.model.decoder.variant(variant_to_binary(self._variant(value)))
        convert = conversion_of(self.settings)
        return convert(held) if convert else held

    def _item(self, variant: ua.Variant) -> ua.WriteValue:
        # Siemens and Kepware refuse a write that carries a timestamp or a status.
        return ua.WriteValue(self.node, _Attribute.Value, Value=ua.DataValue(variant, StatusCode=None))

    async def write(self, value: Json, last_check: LastCheck) -> None:
        try:
            item = self._item(self._variant(value))
        except Unsuitable as error:
            raise NotSent(str(error)) from None
        request = ua.WriteRequest(Parameters=ua.WriteParameters([item]))
        try:
            status = await _send_once(self.model, request, ua.StatusCode, last_check)
        finally:
            for listener in self.model.on_written:
                listener(self.node)
        if not status.is_good():
            raise _failure(status)


@dataclass(frozen=True)
class Element(Variable):
    """One element of an array or a matrix, which is written by index range."""

    indexes: tuple[int, ...]
    shape: tuple[int, ...]
    """The whole array's."""

    def __str__(self) -> str:
        return f"one {self.type.name} of an array, by index range"

    @property
    def address(self) -> str:
        return "#".join(map(str, (super().address, *self.indexes)))

    def _item(self, variant: ua.Variant) -> ua.WriteValue:
        """The standard wants an array of one element, with as many dimensions as the whole has."""
        dimensions = [1] * len(self.indexes) if len(self.indexes) > 1 else None
        item = super()._item(ua.Variant([variant.Value], variant.VariantType, dimensions))
        item.IndexRange = index_range(self.indexes)
        return item

    async def write(self, value: Json, last_check: LastCheck) -> None:
        try:
            await super().write(value, last_check)
        except Rejected as error:
            raise Rejected(
                f"{error} to write one element; its whole array is never written in place"
            ) from None
        with suppress(LinkDown):  # It was acknowledged, and the read-back will tell of a lost link.
            [after] = await self.model.session.read([self.node])
            if value_of(after) is not None and shape_of(after) != self.shape:
                self.model.misapplied.add(self.node)
                raise Misapplied(
                    f"the server changed the size of the whole array, from {list(self.shape)} to "
                    f"{list(shape_of(after))}, when one element was written. Put its other elements back"
                )


@dataclass(frozen=True)
class MethodCall(_Resolved):
    """A call of a method on its object, with the arguments in the server's types, ready to be sent."""

    owner: ua.NodeId
    arguments: list[ua.Variant]

    async def send(self, last_check: LastCheck) -> Json:
        request = ua.CallRequest()
        request.Parameters.MethodsToCall = [ua.CallMethodRequest(self.owner, self.node, self.arguments)]
        result = await _send_once(self.model, request, ua.CallMethodResult, last_check)
        if not result.StatusCode.is_good():
            raise _failure(result.StatusCode)
        try:
            return await self.model.to_json(result.OutputArguments or [])
        except LinkDown:
            return None  # The method has run, even if its outputs cannot be decoded now.


async def _attributes(model: ServerModel, node: ua.NodeId, address: str, *names: int) -> list[ua.DataValue]:
    values = await model.session.read_each([ua.ReadValueId(node, name) for name in names])
    if values[0].StatusCode and values[0].StatusCode.is_bad():
        raise Unsuitable(explain(address, values[0].StatusCode.name))
    return values


async def resolve_variable(resolver: Resolver, settings: OpcUaTag) -> Variable:
    model = resolver.model
    if objection := settings.write_objection():
        raise Unsuitable(f"{settings.address} cannot be written: {objection}")
    names = (_Attribute.DataType, _Attribute.UserAccessLevel, _Attribute.ValueRank, _Attribute.Value)
    node = await resolver.node(settings.address)
    await resolver.members.trace([node])
    node, indexes = await resolver.members.own_node(node, settings.path)
    declared, access, value_rank, current = await _attributes(model, node, settings.address, *names)
    if not is_writable(access):
        raise Unsuitable(f"{settings.address} is read-only for this login; allow writing on the server")
    type, held = await model.data_type(value_of(declared)), current.Value or ua.Variant()
    if type.kind == Kind.Variant and held.VariantType:  # Any type is allowed, so keep the one that it has.
        type = DataType(held.VariantType.name, held.VariantType)
    if indexes:
        check_encodable(type, -1)
        if current.StatusCode and current.StatusCode.is_bad():
            raise LinkDown(f"{settings.address} has no value now: {cause_of(current.StatusCode.value)}")
        await require_index_range(model, node, indexes, shape_of(current), bool(settings.trust_index_range))
        return Element(model, node, settings, type, -1, indexes, shape_of(current))
    rank = value_of(value_rank)
    if rank is None or rank < 0:
        rank = len(held.Dimensions or [0]) if held.is_array else -1
    check_encodable(type, rank)
    return Variable(model, node, settings, type, rank)


def is_writable(access: ua.DataValue) -> bool:
    return bool((value_of(access) or 0) & ua.AccessLevel.CurrentWrite.mask)


async def resolve_method(resolver: Resolver, address: str) -> tuple[ua.NodeId, ua.NodeId]:
    """The method and the object that it acts on. Raises Unsuitable."""
    node = await resolver.node(address)
    node_class, allowed = await _attributes(
        resolver.model, node, address, _Attribute.NodeClass, _Attribute.UserExecutable
    )
    if value_of(node_class) != ua.NodeClass.Method:
        raise Unsuitable(f"{address} is not a method")
    if value_of(allowed) is False:
        raise Unsuitable(f"the server does not let this login call {address}")
    owners = await resolver.model.owners(node, ua.ObjectIds.HasComponent)
    if len(owners) != 1:
        raise Unsuitable(
            f"{address} belongs to {len(owners)} objects, so it is unclear which it would act on"
        )
    return node, owners[0]


async def resolve_call(resolver: Resolver, address: str, values: Json) -> MethodCall:
    model, (node, owner) = resolver.model, await resolve_method(resolver, address)
    [properties] = await model.properties([node], "InputArguments")
    declared: list[ua.Argument] = properties.get("InputArguments") or []
    values = [] if values is None else values
    if not isinstance(values, list) or len(values) != len(declared):
        names = ", ".join(each.Name or "unnamed" for each in declared)
        raise Unsuitable(f"{address} takes a list of {len(declared)} argument(s): [{names}]")
    arguments = []
    for position, (argument, value) in enumerate(zip(declared, values, strict=True), start=1):
        rank = 1 if argument.ValueRank < -1 and isinstance(value, list) else argument.ValueRank
        try:
            arguments.append(to_variant(value, await model.data_type(argument.DataType), rank))
        except Unsuitable as error:
            raise Unsuitable(f"argument {argument.Name or position}: {error}") from None
    return MethodCall(model, node, owner, arguments)
