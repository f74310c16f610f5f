"""The Jinja sandbox that expressions run in, and the names that they can see."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import GeneratorType
from typing import Any, TypeAlias, cast

import msgspec
from jinja2 import StrictUndefined, Undefined, nodes, pass_context
from jinja2.filters import FILTERS, make_attrgetter
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from connectors.contract import Json, Sample, Unsuitable
from connectors.values import as_number, as_text
from gateway.core import equality, logic, number_filters, time_filters
from gateway.core.bounded_jinja import BoundedContext, BoundedSandbox, applied, with_checks
from gateway.core.clock import Instant, iso
from gateway.core.costs import SMALL, require_bits
from gateway.core.message import SAMPLE_FIELDS, Message, plain
from gateway.core.number_filters import shown
from gateway.core.stand_ins import DOLLAR, put_back

TAGS = f"{DOLLAR}tags"
_AGE_FIELD = "field age"
"""The filter that `.age` is compiled to. With its space, it cannot be written after a `|`."""
OTHER_SAMPLE_FIELDS = ("replayed", "cause")
_CLOCK_SLACK = 1.0
_MAPPING_METHODS = ("get", "items", "keys", "values")

TagLookup: TypeAlias = Callable[[str], Sample | None]


class _Lookup:
    """`$tags` and `$node`: one item can be fetched, but the whole cannot be listed."""

    __slots__ = ("find", "kind")

    def __init__(self, kind: str, find: Callable[[str], object]) -> None:
        self.kind = kind
        self.find = find

    def __contains__(self, name: object) -> bool:
        found = self.find(name) if isinstance(name, str) else None
        return "received" in found if isinstance(found, dict) else found is not None


def _absent(kind: str, name: object) -> Undefined:
    return StrictUndefined(f"there is no {kind} {name!r}")


def without_value(name: str, sample: Sample | None) -> Sample:
    """What `$tags` may give for a bad or unknown tag, so that reading its value is an error."""
    fields = {"tag": name, "quality": "bad", "cause": sample and sample.cause}
    return cast(Sample, fields | {"received": iso(sample.received)} if sample else fields)


class Scope(BoundedContext):
    """Gives an expression the values of its names.

    There is one for each compiled source, pointed at each message in turn, since a new one costs 4 µs.
    """

    __slots__ = ("extra", "message", "now", "tags", "texts")
    message: Message | None
    tags: TagLookup
    extra: Mapping[str, Json] | None
    now: Instant | None
    texts: Sequence[str]
    """Of a single expression: those that its stand-ins stand for."""
    insert: Callable[[Json], str] = staticmethod(as_text)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.message = self.extra = self.now = None

    @property
    def wall(self) -> float:
        if self.now is None:
            raise ValueError("the time is not known here")
        return self.now.wall

    def resolve_or_missing(self, key: str) -> Any:
        message = self.message
        if message is not None and message.node == key:
            return message.result
        if key == TAGS:
            return _Lookup("tag", self.tags)
        if not key.startswith(DOLLAR):
            if message is not None and (found := message.find(key)) is not None:
                return found.result
            return super().resolve_or_missing(key)
        name = key[len(DOLLAR) :]
        if self.extra is not None and name in self.extra:
            return self.extra[name]
        if name == "now":
            return iso(self.wall)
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
    if kind is float:
        if not math.isfinite(value):
            raise ValueError("the result is not a finite number")
        return value
    if kind is bool or kind is str or kind is int or value is None:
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
    if kind is _Lookup:
        raise TypeError(f"name one {value.kind} in square brackets; they cannot be listed")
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
    """Reads the fields of samples, messages and `$tags` as expressions spell them."""

    def getattr(self, obj: Any, attribute: Any) -> Any:
        """A mapping has only its keys, so that `order.items` is the field even if that is missing."""
        kind = type(obj)
        if kind is Sample:
            if attribute == "value":
                return obj.value
            if field := SAMPLE_FIELDS.get(attribute):
                return field(obj)
            if attribute in OTHER_SAMPLE_FIELDS:
                return getattr(obj, attribute)
            return self._no_field(attribute, SAMPLE_FIELDS)
        if kind is dict:
            return obj[attribute] if attribute in obj else self._no_field(attribute, obj)
        if kind is _Lookup:
            return obj.find(attribute) or _absent(obj.kind, attribute)
        if kind is Message:
            return obj.result if attribute == "result" else self.getattr(obj.output(), attribute)
        if kind is StrictUndefined:
            return obj  # so that `| default` can stand at the end of a path
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(argument) is str or type(obj) is _Lookup:
            return self.getattr(obj, argument)
        return obj if type(obj) is StrictUndefined else super().getitem(obj, argument)

    def _no_field(self, name: str, fields: Iterable[str]) -> Undefined:
        return self.undefined(f"there is no field {name!r}, only: {', '.join(fields):.200}")


@pass_context
def _age(scope: Scope, time: Any) -> float:
    """The seconds since a time, or since a sample arrived."""
    if type(time) is dict and "received" in time:
        time = time["received"]
    elif type(time) is not Sample:
        return round(scope.wall - time_filters.epoch(time), 6)
    age = round(scope.wall - (time.received if type(time) is Sample else time_filters.epoch(time)), 6)
    if age < -_CLOCK_SLACK:
        raise ValueError("the clock has been set back since the sample came, so its age is not known")
    return max(0.0, age)


@pass_context
def _age_field(scope: Scope, obj: Any) -> Any:
    """A run keeps a sample as JSON, so that form has an age too."""
    is_sample = type(obj) is Sample or (type(obj) is dict and "received" in obj and "age" not in obj)
    return _age(scope, obj) if is_sample else scope.environment.getattr(obj, "age")


class _Ages(NodeTransformer):
    """Turns each `.age` into a filter, which alone is handed the time. No other field pays for that."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if owner := owner_of_age(node):
            return nodes.Filter(owner, _AGE_FIELD, [], [], None, None, lineno=node.lineno)
        return node


def owner_of_age(node: nodes.Node) -> nodes.Node | None:
    """If the node reads a field called `age`, the node that it reads it from."""
    match node:
        case nodes.Getattr(node=owner, attr="age") | nodes.Getitem(node=owner, arg=nodes.Const(value="age")):
            return owner
    return None


def _method(obj: Any, name: str) -> Any:
    fields = obj.output() if type(obj) is Message else obj
    is_method = type(fields) is dict and name in _MAPPING_METHODS  # `map` can give it any name
    return getattr(fields, name) if is_method else SANDBOX.getattr(obj, name)


class _Methods(NodeTransformer):
    """Turns the methods of a mapping, where they are called, into a filter that finds them."""

    def visit_Call(self, node: nodes.Call) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        match node.node:
            case nodes.Getattr(node=owner, attr=name) if name in _MAPPING_METHODS:
                node.node = nodes.Filter(owner, "its method", [nodes.Const(name)], [], None, None, lineno=1)
        return node


@pass_context
def _test_among(scope: Scope, value: Any, items: Any) -> bool:
    """`select` runs this for each item, and it is far slower than Python's own search."""
    if type(items) in (list, tuple):
        scope.spend(len(items) * SMALL, "in")
    return equality.is_among(value, items)


def _spelled(value: Any) -> Any:
    """What to join in place of a value, so that null, true and lists read as they do in a template."""
    return value if isinstance(value, str) or type(value) in (int, float) else as_text(to_json(value))


class _Joins(NodeTransformer):
    """Has each part of a `~` spelled by the function above."""

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        node.nodes = [
            part if isinstance(part, nodes.Const) and type(part.value) is str else applied("as text", part)
            for part in node.nodes
        ]
        return node


@pass_context
def _join(scope: Scope, items: Any, d: Any = "", attribute: Any = None) -> Any:
    """`d` is Jinja's name for the separator."""
    parts = map(make_attrgetter(scope.environment, attribute), items)
    return FILTERS["join"](scope.eval_ctx, map(_spelled, parts), d)


def _of_a_list(name: str, scope: Scope, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Jinja's own would take null, zero and false for an empty list."""
    return FILTERS[name](scope, iter(items), *args, **kwargs)


def prepared(tree: nodes.Template) -> nodes.Template:
    """The tree to compile in SANDBOX. The given one is changed."""
    logic.Truths().visit(tree)
    _Ages().visit(tree)
    _Methods().visit(tree)
    equality.Equalities().visit(with_checks(tree))
    _Joins().visit(tree)
    return tree


@pass_context
def _own_text(scope: Scope, text: str) -> str:
    return put_back(text, scope.texts)


@pass_context
def _tag_field(scope: Scope, number: int, field: str) -> Any:
    tags, name = scope.tags, scope.texts[number]
    sample = tags(name)
    if field == "value" and type(sample) is Sample:
        return sample.value
    return SANDBOX.getattr(sample or _absent("tag", name), field)


def _from_json(text: Any) -> Json:
    if not isinstance(text, str):
        raise ValueError(f"fromjson reads text, not {shown(text)}")
    try:
        return msgspec.json.decode(str(text))
    except msgspec.DecodeError as error:
        raise ValueError(f"{shown(text)} is not JSON ({error})") from None


def _length(value: Any) -> int:
    """Jinja's own cannot count what `select` or `map` gives."""
    return sum(1 for _ in value) if isinstance(value, GeneratorType) else len(value)


def _integer(value: Any, default: Any = missing, base: Any = 10) -> Any:
    if base == 10 or not isinstance(value, str):
        return _number(value, int, default)
    if base not in (2, 8, 16):
        raise ValueError(f"the base is 2, 8, 10 or 16, not {shown(base)}")
    require_bits(len(value) * (base.bit_length() - 1), "int")
    try:
        return int(value, base)
    except ValueError:
        if default is missing:
            raise ValueError(f"{shown(value)} is not a whole number in base {base}") from None
        return default


def _number(value: Any, kind: type[int] | type[float], default: Any) -> Any:
    try:
        return kind(value if type(value) is bool else as_number(to_json(value)))
    except Unsuitable:
        if default is missing:
            raise
        return default


SANDBOX = _Sandbox(
    {
        **equality.FILTERS,
        logic.TRUTH: logic.as_truth,
        **number_filters.FILTERS,
        **time_filters.FILTERS,
        **{name: pass_context(partial(_of_a_list, name)) for name in ("map", *logic.PLACE_OF_TEST)},
        "join": _join,
        "as text": _spelled,
        "age": _age,
        _AGE_FIELD: _age_field,
        "fromjson": _from_json,
        "its method": _method,
        "own text": _own_text,
        "tag field": _tag_field,
    },
    undefined=StrictUndefined,
    finalize=_finalize,
    keep_trailing_newline=True,
    optimized=False,
)
SANDBOX.context_class = Scope
SANDBOX.globals = {"range": SANDBOX.globals["range"]}
SANDBOX.tests.update(dict.fromkeys(("eq", "==", "equalto"), equality.is_equal))
SANDBOX.tests.update(dict.fromkeys(("ne", "!="), lambda left, right: not equality.is_equal(left, right)))
SANDBOX.tests.update(
    {"in": _test_among, logic.TRUTH: logic.as_truth, equality.STRICT_TEST: equality.passes_strictly}
)
SANDBOX.tests["true"] = lambda value: equality.is_equal(value, True)
SANDBOX.tests["false"] = lambda value: equality.is_equal(value, False)
SANDBOX.filters["tojson"] = lambda value: msgspec.json.encode(to_json(value)).decode()
SANDBOX.filters["string"] = lambda value: as_text(to_json(value))
# Jinja's own turn what they cannot read into 0, which would pass for a measurement.
SANDBOX.filters["float"] = lambda value, default=missing: _number(value, float, default)
SANDBOX.filters["int"] = _integer
SANDBOX.filters["length"] = SANDBOX.filters["count"] = _length
