"""Reads an expression's syntax tree: what it uses, and whether it could never work, whatever the data."""

from collections.abc import Iterator
from typing import get_args

from jinja2 import nodes

from connectors.contract import Json, Quality
from gateway.core.message import SAMPLE_FIELDS, TRIGGER
from gateway.core.sandbox import OTHER_SAMPLE_FIELDS, SANDBOX, owner_of_age
from gateway.core.stand_ins import DOLLAR
from gateway.core.time_filters import ZONE_ARGUMENTS, zone_named


def single_expression(tree: nodes.Template) -> nodes.Expr | None:
    match tree.body:
        case [nodes.Output(nodes=parts)]:
            # A YAML block ends in a newline, which should not turn a number into text.
            parts = [p for p in parts if not (isinstance(p, nodes.TemplateData) and p.data == "\n")]
            if len(parts) == 1 and not isinstance(parts[0], nodes.TemplateData):
                return parts[0]
    return None


def is_name(node: nodes.Node, name: str) -> bool:
    return isinstance(node, nodes.Name) and node.name == name.replace("$", DOLLAR)


def reads_age(node: nodes.Node) -> bool:
    match node:
        case nodes.Filter(name="age") | nodes.Filter(name="map", args=[nodes.Const(value="age")]):
            return True
    match owner_of_age(node):
        case nodes.Getattr(node=source) | nodes.Getitem(node=source):
            return is_name(source, "$tags")
        case nodes.Name(name=name):
            return name == TRIGGER
    return False


def picks_at_random(node: nodes.Filter) -> bool:
    return node.name == "random" or (node.name == "map" and node.args[:1] == [nodes.Const("random")])


def _tested_by(node: nodes.Node) -> list[nodes.Node]:
    """The parts of a node that it compares, or takes for true or false."""
    match node:
        case nodes.And() | nodes.Or() | nodes.Not():
            return list(node.iter_child_nodes())
        case nodes.If() | nodes.CondExpr():
            return [node.test]
        case nodes.Compare():
            return [node.expr, *(each.expr for each in node.ops if each.op not in ("in", "notin"))]
        case nodes.Test() if node.name not in ("defined", "undefined"):
            return [node.node]
    return []


def _refuse_tests_of_samples(tree: nodes.Template) -> None:
    """A sample is always true and equals no value, so an interlock that tested one would always pass."""
    for node in tree.find_all(nodes.Node):
        for part in _tested_by(node):
            if isinstance(part, nodes.Getattr | nodes.Getitem) and is_name(part.node, "$tags"):
                raise ValueError('$tags["NAME"] is a whole sample, which cannot be tested; add .value')


def _refuse_unknown_fields(tree: nodes.Template) -> None:
    fields = (*SAMPLE_FIELDS, *OTHER_SAMPLE_FIELDS, "age")
    for node in tree.find_all(nodes.Getattr):
        owner = node.node
        if (
            isinstance(owner, nodes.Getattr | nodes.Getitem)
            and is_name(owner.node, "$tags")
            and node.attr not in fields
        ):
            raise ValueError(f"a sample has no field {node.attr!r}, only: {', '.join(fields)}")


def whole_samples(node: nodes.Node | None) -> Iterator[str]:
    """The tags whose samples, and not some field of them, an expression's value is made of."""
    match node:
        case nodes.Getattr(node=source, attr=key) | nodes.Getitem(node=source, arg=nodes.Const(value=key)):
            if is_name(source, "$tags"):
                yield str(key)
        case nodes.List() | nodes.Tuple() | nodes.Dict() | nodes.Pair() | nodes.Concat() | nodes.CondExpr():
            for part in node.iter_child_nodes():
                yield from whole_samples(part)
        case nodes.Filter(name="string" | "int" | "float" | "round" | "default"):
            yield from whole_samples(node.node)


def refuse_slips(tree: nodes.Template) -> None:
    """Raise ValueError for what could never be evaluated, whatever the data."""
    _refuse_tests_of_samples(tree)
    _refuse_unknown_fields(tree)
    for _, qualities in comparisons(tree, "quality"):
        if wrong := [each for each in qualities if each not in get_args(Quality)]:
            raise ValueError(f'a quality is "good", "uncertain" or "bad", never {wrong[0]!r}')
    for node in tree.find_all((nodes.Stmt, nodes.Call, nodes.Filter)):
        match node:
            case nodes.Include() | nodes.Import() | nodes.FromImport() | nodes.Extends():
                raise ValueError("a template cannot load another")
            case nodes.Call(node=nodes.Name(name=name)) if not any(tree.find_all(nodes.Macro)):
                if name in SANDBOX.filters:
                    value = "[a, b]" if name in ("min", "max", "sum", "mean") else "(x + 1)"
                    raise ValueError(f"{name} is a filter; write it after its value, as in {value} | {name}")
                if name.removeprefix(DOLLAR) == "now":
                    raise ValueError("the time is $now, without brackets")
            case nodes.Filter(name=name, args=args) if name in ZONE_ARGUMENTS:
                for zone in args[ZONE_ARGUMENTS[name] :]:
                    if isinstance(zone, nodes.Const):
                        zone_named(zone.value)


def taken_for_truth(tree: nodes.Template) -> Iterator[str]:
    """The tags whose values are under a `not`, or beside an `and`."""
    for node in tree.find_all((nodes.Not, nodes.And)):
        for part in node.iter_child_nodes():
            yield from _tag_whose("value", part)


def _tag_whose(field: str, node: nodes.Node) -> Iterator[str]:
    """The tag's name, if the node is `$tags["NAME"].FIELD`."""
    if (
        isinstance(node, nodes.Getattr)
        and node.attr == field
        and isinstance(node.node, nodes.Getattr | nodes.Getitem)
    ):
        yield from whole_samples(node.node)


def comparisons(tree: nodes.Template, field: str) -> Iterator[tuple[str, tuple[Json, ...]]]:
    """Each tag whose `field` is tested for equality with constants, and those."""
    for node in tree.find_all(nodes.Compare):
        match node.ops:
            case [nodes.Operand(op="eq" | "ne", expr=other)]:
                pairs = [(node.expr, [other]), (other, [node.expr])]
            case [nodes.Operand(op="in" | "notin", expr=nodes.List(items=items) | nodes.Tuple(items=items))]:
                pairs = [(node.expr, items)]
            case _:
                pairs = []
        for read, others in pairs:
            constants = tuple(each.value for each in others if isinstance(each, nodes.Const))
            if constants and len(constants) == len(others):
                yield from ((tag, constants) for tag in _tag_whose(field, read))
