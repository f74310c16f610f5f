"""Gives `and`, `or` and `not` the meaning that a control engineer expects, where Jinja's differs.

Text that spells a boolean, such as "OFF", counts as that. And one side can decide when the other has no
answer, in either order, so that a bad tag cannot hide an alarm which does not depend on it.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from connectors.contract import Unsuitable
from connectors.values import as_boolean
from gateway.core.bounded_jinja import applied

TRUTH = "as truth"
"""The filter and test that `as_truth` is compiled to. With its space, it cannot be written after a `|`."""
PLACE_OF_TEST = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}
"""The filters that test each item, and which of their arguments names the test."""
_ALREADY_TRUTHS = (nodes.Compare, nodes.Test, nodes.Not, nodes.And, nodes.Or, nodes.Literal)

_Scope = TypeVar("_Scope")


def as_truth(value: Any) -> Any:
    if type(value) is str:
        with suppress(Unsuitable):
            return as_boolean(value)
    return value


def _truth_of(node: Any) -> Any:
    return node if isinstance(node, _ALREADY_TRUTHS) else applied(TRUTH, node)


class Truths(NodeTransformer):
    """Has all that is taken for true or false go through `as_truth`."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node):
            case nodes.Or(right=nodes.Const(value=str())):
                pass  # a fallback, as in `state or "unknown"`
            case nodes.And() | nodes.Or():
                node.left, node.right = _truth_of(node.left), _truth_of(node.right)
            case nodes.Not():
                node.node = _truth_of(node.node)
            case nodes.CondExpr() | nodes.If():
                node.test = _truth_of(node.test)
            case nodes.Filter(name=name) if len(node.args) == PLACE_OF_TEST.get(name):
                node.args.append(nodes.Const(TRUTH))
        return node


def in_three_values(
    node: nodes.Node, compile_part: Callable[[nodes.Node], Callable[[_Scope], Any]]
) -> Callable[[_Scope], bool | None]:
    """A function that gives an expression's truth, or None if that depends on a part with no answer."""
    if isinstance(node, nodes.And | nodes.Or):
        sides, decisive = (
            [in_three_values(each, compile_part) for each in (node.left, node.right)],
            isinstance(node, nodes.Or),
        )

        def combined(scope: _Scope) -> bool | None:
            answers = [side(scope) for side in sides]
            return decisive if decisive in answers else None if None in answers else not decisive

        return combined
    if isinstance(node, nodes.Not):
        inner = in_three_values(node.node, compile_part)
        return lambda scope: None if (answer := inner(scope)) is None else not answer
    part = compile_part(node)

    def answer_of(scope: _Scope) -> bool | None:
        with suppress(Exception):
            if type(value := as_truth(part(scope))) in (bool, int) and value in (0, 1):
                return bool(value)
        return None

    return answer_of
