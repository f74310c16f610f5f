"""The Jinja sandbox that expressions run in, and the names that they can see."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import msgspec
from jinja2 import StrictUndefined, Undefined, pass_context
from jinja2.utils import missing

from connectors.contract import Json, Sample, Unsuitable
from connectors.values import as_number, as_text
from gateway.core.bounded_jinja import BoundedContext, BoundedSandbox
from gateway.core.costs import SMALL
from gateway.core.message import SAMPLE_FIELDS, Message, plain

DOLLAR = "dollar__"
"""Jinja allows no `$` in a name, so `$tags` is compiled as this prefix and `tags`."""
_TAGS = f"{DOLLAR}tags"

TagLookup: TypeAlias = Callable[[str], Sample | None]


class _Lookup:
    """`$tags` and `$node`: one item can be fetched, but the whole cannot be listed."""

    __slots__ = ("find", "kind")

    def __init__(self, kind: str, find: Callable[[str], object]) -> None:
        self.kind = kind
        self.find = find


class Scope(BoundedContext):
    """One per compiled source and pointed at each message in turn, since a new context costs 4 µs."""

    message: Message | None = None
    tags: TagLookup
    extra: Mapping[str, Json] | None = None
    insert: Callable[[Json], str] = staticmethod(as_text)

    def resolve_or_missing(self, key: str) -> Any:
        message = self.message
        if message is not None and message.node == key:
            return message.result
        if key == _TAGS:
            return _Lookup("tag", self.tags)
        if not key.startswith(DOLLAR):
            if message is not None and (found := message.find(key)) is not None:
                return found.result
            return super().resolve_or_missing(key)
        name = key[len(DOLLAR) :]
        if self.extra is not None and name in self.extra:
            return self.extra[name]
        if message is None:
            return missing
        if name == "node":
            return _Lookup("earlier node", message.find)
        if name == "vars":
            return message.variables or {}
        return [message] if name == "input" else missing


def to_json(value: Any) -> Json:
    """What an expression gave, as JSON. Raises if any part of it is missing or is not data."""
    kind = type(value)
    if kind is str or kind is bool or kind is int or value is None:
        return value
    if kind is float:
        if not math.isfinite(value):
            raise ValueError("the result is not a finite number")
        return value
    if kind is Sample:
        return plain(value)
    if kind is Message:
        return value.output()
    if isinstance(value, str | Undefined):
        return str(value)  # raises for a missing name
    if isinstance(value, Mapping):
        return {as_text(key): to_json(item) for key, item in value.items()}
    if isinstance(value, Iterable):
        return [to_json(item) for item in value]
    if kind is complex:
        raise ValueError("the result is not a real number, as with the root of a negative one")
    raise TypeError("the result is not a value; is a name or a pair of brackets missing after it?")


@pass_context
def _finalize(scope: Scope, value: Any) -> str:
    text = scope.insert(value if type(value) is str else to_json(value))
    if len(text) > SMALL and scope.budget:  # in a loop, it may be written many times
        scope.budget.spend(len(text), "the template")
    return text


class _Sandbox(BoundedSandbox):
    def getattr(self, obj: Any, attribute: Any) -> Any:
        """Keys come before methods, so that `order.items` is the field."""
        kind = type(obj)
        if kind is Sample:
            if attribute == "value":
                return obj.value
            if field := SAMPLE_FIELDS.get(attribute):
                return field(obj)
            if attribute in ("replayed", "cause"):
                return getattr(obj, attribute)
            return self._no_field(attribute, SAMPLE_FIELDS)
        if kind is dict:
            if attribute in obj:
                return obj[attribute]
            if attribute not in ("get", "items", "keys", "values"):
                return self._no_field(attribute, obj)
        elif kind is _Lookup:
            return obj.find(attribute) or self.undefined(f"there is no {obj.kind} {attribute!r}")
        elif kind is Message:
            return obj.result if attribute == "result" else self.getattr(obj.output(), attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(argument) is str or type(obj) is _Lookup:
            return self.getattr(obj, argument)
        return super().getitem(obj, argument)

    def _no_field(self, name: str, fields: Iterable[str]) -> Undefined:
        return self.undefined(f"there is no field {name!r}, only: {', '.join(fields):.200}")


def _number(value: Any, kind: type[int] | type[float], default: Any) -> Any:
    try:
        return kind(value if type(value) is bool else as_number(to_json(value)))
    except Unsuitable:
        if default is missing:
            raise
        return default


SANDBOX = _Sandbox(undefined=StrictUndefined, finalize=_finalize, keep_trailing_newline=True, optimized=False)
SANDBOX.context_class = Scope
SANDBOX.globals = {"range": SANDBOX.globals["range"]}
SANDBOX.filters["tojson"] = lambda value: msgspec.json.encode(to_json(value)).decode()
SANDBOX.filters["string"] = lambda value: as_text(to_json(value))
# Jinja's own turn what they cannot read into 0, which would pass for a measurement.
SANDBOX.filters["float"] = lambda value, default=missing: _number(value, float, default)
SANDBOX.filters["int"] = lambda value, default=missing: _number(value, int, default)
