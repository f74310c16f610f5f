"""Finds out whether the variables that tags take a `bit` of are wide enough to have it."""

from collections.abc import Sequence
from contextlib import suppress

from asyncua import ua

from connectors.contract import Unsuitable
from connectors.json_paths import Steps
from connectors.opcua.decoding import Kind
from connectors.opcua.server_model import ServerModel
from connectors.opcua.session import ServiceFault, value_of
from connectors.opcua.settings import OpcUaTag
from connectors.values import bit_objection


class WordTypes:
    """Knows the built-in type of each word that a tag takes a bit of, on one session."""

    def __init__(self, model: ServerModel) -> None:
        self._model = model
        self._kinds: dict[tuple[ua.NodeId, Steps], Kind] = {}

    async def vet(
        self, tags: Sequence[OpcUaTag], resolutions: Sequence[ua.NodeId | Unsuitable], afresh: bool
    ) -> list[ua.NodeId | Unsuitable]:
        """These tags' resolutions, with an objection in place of each node that lacks its tag's bit."""
        words = {
            at: (node, tag.path)
            for at, (tag, node) in enumerate(zip(tags, resolutions, strict=True))
            if tag.bit is not None and isinstance(node, ua.NodeId)
        }
        if asked := list({word for word in words.values() if afresh or word not in self._kinds}):
            types = await self._model.session.read([node for node, _ in asked], ua.AttributeIds.DataType)
            for word, type in zip(asked, map(value_of, types), strict=True):
                self._kinds[word] = await self._kind_at(*word, type) if type else Kind.Null
        vetted = list(resolutions)
        for at, word in words.items():
            if objection := bit_objection(tags[at].bit, self._kinds[word].name):
                vetted[at] = Unsuitable(f"{objection}; check the tag's `bit`")
        return vetted

    async def _kind_at(self, node: ua.NodeId, path: Steps, declared: ua.NodeId) -> Kind:
        """Null if the server does not say."""
        names = [step for step in path if isinstance(step, str)]
        with suppress(Unsuitable, ServiceFault, KeyError):
            type = await self._model.data_type(declared)
            for name in names:
                type = {member.name: member.type for member in type.members or ()}[name]
            if type.kind != Kind.Variant or names:
                return type.kind
            [held] = await self._model.session.read([node])  # Any type is allowed, so go by the one it has.
            return (held.Value or ua.Variant()).VariantType
        return Kind.Null
