"""Paths to places inside a JSON value, such as `p.total`, `values[-1]` or `values[?@.id=="Temp"].v`.

The syntax is the part of JSONPath (RFC 9535) whose cost is linear in the size of the value: there is no
descent, no regular expression and no filter inside a filter. Unlike there, `$` may be left out and a key
needs quotes only if it holds a dot or a bracket, so that `Temp-1`, `Motor speed` and `values.0` are paths.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, TypeAlias

from pydantic import AfterValidator

from connectors.contract import Json

_KEY = r"[^.\[\]]+"
_WORD = r"[\w-]+"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_STEP = re.compile(
    rf"(?:^|\.)(?P<key>{_KEY})|\[(?P<literal>-?\d+|{_QUOTED})\]|\[\*\]"
    rf"""|\[\?(?P<filter>(?:{_QUOTED}|\[(?:-?\d+|{_QUOTED})\]|[^\[\]"'])+)\]"""
)
_CONDITION = re.compile(
    rf"(?:^|&&)\s*@((?:\.{_WORD}|\[(?:-?\d+|{_QUOTED})\])*)\s*==\s*({_QUOTED}|[-+.\w]+)\s*"
)


@dataclass(frozen=True, eq=False)
class Filter:
    """The step `[?@.id==3]`, which takes each item that holds these values. `[*]` has no conditions."""

    conditions: tuple[tuple["Steps", Json], ...] = ()

    def __str__(self) -> str:
        tests = (f"@{_format_steps(steps, _WORD)}=={json.dumps(value)}" for steps, value in self.conditions)
        return f"[?{' && '.join(tests)}]" if self.conditions else "[*]"

    def __eq__(self, other: object) -> bool:
        """As in `_passes`, true is not 1."""
        return isinstance(other, Filter) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.conditions)

    def _identity(self) -> list[tuple["Steps", Json, bool]]:
        return [(steps, value, type(value) is bool) for steps, value in self.conditions]

    def items_of(self, node: Json) -> Iterable[Json]:
        """An object that passes is itself the item, since many devices send a list of one without a list."""
        if isinstance(node, dict) and self.conditions and self._passes(node):
            return [node]
        items = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        match self.conditions:
            case [((str(key),), wanted), *_]:  # the usual filter, which most items fail at a glance
                items = [item for item in items if type(item) is not dict or item.get(key) == wanted]
        return filter(self._passes, items)

    def _passes(self, item: Json) -> bool:
        try:
            for steps, wanted in self.conditions:
                found = follow(item, steps)
                if found != wanted or (type(found) is bool) != (type(wanted) is bool):
                    return False
        except LookupError:
            return False
        return True


Steps: TypeAlias = tuple[str | int | Filter, ...]
EVERY_ITEM = Filter()


@lru_cache(maxsize=4096)
def parse_path(path: str) -> Steps:
    """The steps of a path. Raises ValueError."""
    try:
        if path:
            return tuple(map(_step, _tokens(_STEP, re.sub(r"^\$(?=[.\[]|$)", "", path))))
    except ValueError:
        pass
    forms = 'p.total, values[0], values[-1], ["a.b"] or values[?@.id=="Temp"].v'
    raise ValueError(f"{path!r} is not a path; write it like {forms}")


def _tokens(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    matches = list(pattern.finditer(text))
    if "".join(match[0] for match in matches) != text:
        raise ValueError(text)
    return matches


def _step(match: re.Match[str]) -> str | int | Filter:
    if match["filter"]:
        tests = _tokens(_CONDITION, re.sub(r"^\s*\((.*)\)\s*$", r"\1", match["filter"]))
        return Filter(tuple((parse_path(f"${test[1]}"), _literal(test[2])) for test in tests))
    return match["key"] or (_literal(match["literal"]) if match["literal"] else EVERY_ITEM)


def _literal(text: str) -> Json:
    if text.startswith("'"):
        requoted = {"\\'": "'", '"': '\\"'}
        text = '"' + re.sub(r'\\.|"', lambda match: requoted.get(match[0], match[0]), text[1:-1]) + '"'
    return json.loads(text)


def _valid_path(text: str) -> str:
    parse_path(text)
    return text


JsonPath: TypeAlias = Annotated[str, AfterValidator(_valid_path)]
"""A setting that holds a path."""


def format_path(steps: Steps) -> str:
    return _format_steps(steps, rf"(?!\$){_KEY}").removeprefix(".")


def _format_steps(steps: Steps, bare_key: str) -> str:
    def written(step: str | int | Filter) -> str:
        if isinstance(step, Filter):
            return str(step)
        return f".{step}" if isinstance(step, str) and re.fullmatch(bare_key, step) else json.dumps([step])

    return "".join(map(written, steps))


def follow(document: Json, steps: Steps) -> Json:
    """The value at a path. Raises LookupError.

    A key such as the 0 of `values.0` also counts into a list. Of several values that pass a filter it gives
    the last, and with `[*]` a list of them all.
    """
    node = document
    for step in steps:
        if isinstance(step, Filter):
            found = select(document, steps)
            takes_all = any(isinstance(each, Filter) and not each.conditions for each in steps)
            return found if takes_all else found[-1]
        if isinstance(node, dict):
            node = node[step]
        elif isinstance(node, list) and (isinstance(step, int) or step.isdecimal()):
            node = node[int(step)]
        else:
            raise LookupError(step)
    return node


def select(document: Json, steps: Steps) -> list[Json]:
    """Every value at a path, in the order of the document."""
    nodes = [document]
    for step in steps:
        parents, nodes = nodes, []
        for parent in parents:
            try:
                nodes += step.items_of(parent) if isinstance(step, Filter) else [follow(parent, (step,))]
            except LookupError:
                continue
    return nodes


def leaves(document: Json, steps: Steps = ()) -> Iterator[tuple[Steps, Json]]:
    """Every value that is neither an object nor a list, with its place."""
    if isinstance(document, dict | list):
        for step, child in document.items() if isinstance(document, dict) else enumerate(document):
            yield from leaves(child, (*steps, step))
    else:
        yield steps, document
