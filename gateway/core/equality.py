"""Says when two values in an expression are equal: as usual, and strictly for what a write depends on.

Unlike things are never equal, so a slip such as `door != "open"` on a boolean is always true. Strictly,
such a comparison is an error, and so is any other test whose answer could not depend on the plant.
"""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from typing import Any

from jinja2 import Undefined, nodes, pass_context
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from connectors.contract import Unsuitable
from connectors.values import as_boolean, quoted_number
from gateway.core.bounded_jinja import applied
from gateway.core.logic import PLACE_OF_TEST, as_truth
from gateway.core.number_filters import shown

_NUMBERS = (int, float, bool)
_TESTS_AS_OPERATORS = {
    **dict.fromkeys(("eq", "equalto", "=="), "eq"),
    **dict.fromkeys(("ne", "!="), "ne"),
    "in": "in",
}
_TESTS_OF_PRESENCE = ("defined", "undefined")
STRICT_TEST = "passes strictly"
"""The test that `passes_strictly` is known as."""


def is_equal(left: Any, right: Any) -> Any:
    """A number or a boolean equals the text that spells it. Otherwise `"0" != 0` would be true."""
    if type(left) is str and type(right) in _NUMBERS:
        return _spelled_by(left, right) == right
    if type(right) is str and type(left) in _NUMBERS:
        return _spelled_by(right, left) == left
    return left == right


def is_among(value: Any, items: Any) -> bool:
    if type(items) in (list, tuple):
        return any(is_equal(value, item) for item in items)
    return value in items


def _spelled_by(text: str, like: float) -> float | None:
    with suppress(Unsuitable):
        return as_boolean(text) if type(like) is bool else quoted_number(text)
    return None


def _is_alike(left: Any, right: Any) -> bool:
    """Whether two values are of kinds that can be equal."""
    text, other = (left, right) if isinstance(left, str) else (right, left)
    if type(other) in _NUMBERS and isinstance(text, str):
        return _spelled_by(text, other) is not None
    is_numeric = type(left) in _NUMBERS and type(right) in _NUMBERS
    return is_numeric or type(left) is type(right) or left is None or right is None


def why_never_equal(value: Any, items: Sequence[Any]) -> str | None:
    """If comparing a value with these must be a slip: the value, and why, as the end of a sentence."""
    if items and not any(_is_alike(value, item) for item in items):
        return f"{shown(value)}, which can never equal {shown(items[0])}; compare it with its own kind"
    for item in items if isinstance(value, str) and value not in items else ():
        if isinstance(item, str) and item.strip().casefold() == value.strip().casefold():
            return f"{shown(value)}, and that and {shown(item)} differ only in case or spaces"
    return None


def _is_strictly_equal(left: Any, right: Any) -> bool:
    return _is_strictly_among(left, [right])


def _is_strictly_among(value: Any, items: Any) -> bool:
    is_found = is_among(value, items)
    if not is_found and type(items) in (list, tuple) and (why := why_never_equal(value, items)):
        raise ValueError(f"it compares {why}")
    if not is_found and type(value) is type(items) is str and value.casefold() in items.casefold():
        raise ValueError(f"{shown(items)} holds {shown(value)} only in another case; use `| lower`")
    return is_found


def why_no_truth(value: Any) -> str | None:
    """If taking a value for true or false is likely a slip: the value, and why, as the end of a sentence."""
    if value and type(as_truth(value)) not in _NUMBERS:
        return f"{shown(value)}, which counts as true whatever it says; compare it with something"
    return None


def _strict_truth(value: Any) -> Any:
    if why := why_no_truth(value):
        raise ValueError(f"it tests {why}")
    return value


def _present(value: Any) -> Any:
    return str(value) if isinstance(value, Undefined) else value  # which raises


@pass_context
def passes_strictly(context: Context, item: Any, name: str | None = None, *arguments: Any) -> Any:
    """Put an item to the test that `select` or its like names, as strictly as `item is name` would."""
    if name is None:
        return as_truth(_strict_truth(item))
    if name not in _TESTS_OF_PRESENCE:
        _present(item)
    passes = context.environment.call_test(name, item, arguments, context=context)
    if name in ("true", "false"):
        _is_strictly_equal(item, name == "true")
    elif name in _TESTS_AS_OPERATORS:
        (_is_strictly_among if name == "in" else _is_strictly_equal)(item, *arguments)
    return passes


FILTERS: dict[str, Callable[..., Any]] = {
    "is equal": is_equal,
    "is among": is_among,
    "strictly is equal": _is_strictly_equal,
    "strictly is among": _is_strictly_among,
    "strict truth": _strict_truth,
    "is present": _present,
}
"""With their spaces, they cannot be written after a `|`."""


class Equalities(NodeTransformer):
    """Turns `==`, `!=`, `in` and `not in` into the filters above."""

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        match node.ops:
            case [nodes.Operand(op="eq" | "ne" | "in" | "notin" as operator, expr=other)]:
                return self.comparison(node.expr, operator, other)
        return node

    def comparison(self, value: nodes.Node, operator: str, other: nodes.Node) -> nodes.Node:
        test = applied(
            self.filter_for("is equal" if operator in ("eq", "ne") else "is among", other), value, other
        )
        return test if operator in ("eq", "in") else nodes.Not(test, lineno=test.lineno)

    def filter_for(self, name: str, other: nodes.Node) -> str:
        return name


class _Strictness(Equalities):
    """Does that strictly, and also checks what is tested, or taken for true or false."""

    def __init__(self, texts: Set[str]) -> None:
        """`texts` are those in the expression. It may allow for several cases of one."""
        spellings = Counter(map(str.casefold, texts))
        self._respelled = {text for text in texts if spellings[text.casefold()] > 1}

    def filter_for(self, name: str, other: nodes.Node) -> str:
        is_respelled = isinstance(other, nodes.Const) and other.value in self._respelled
        return name if is_respelled else f"strictly {name}"

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node):
            case nodes.Test(name="true" | "false"):
                return self.comparison(node.node, "eq", nodes.Const(node.name == "true"))
            case nodes.Test(name=name, args=[other]) if name in _TESTS_AS_OPERATORS:
                return self.comparison(node.node, _TESTS_AS_OPERATORS[name], other)
            case nodes.Test(name=name) if name not in _TESTS_OF_PRESENCE:
                node.node = applied("is present", node.node)
            case nodes.Filter(name=name) if name in PLACE_OF_TEST:
                node.args.insert(PLACE_OF_TEST[name], nodes.Const(STRICT_TEST))
            case nodes.And() | nodes.Or():
                node.left, node.right = (applied("strict truth", each) for each in (node.left, node.right))
            case nodes.Not():
                node.node = applied("strict truth", node.node)
            case nodes.CondExpr():
                node.test = applied("strict truth", node.test)
        return node


def strictly(tree: nodes.Template) -> nodes.Template:
    """The tree in which each slip is an error. The given one is changed."""
    _Strictness({each.value for each in tree.find_all(nodes.Const) if type(each.value) is str}).visit(tree)
    return tree
