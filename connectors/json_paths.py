"""Places inside a JSON payload, written as `p.total`, `values[0]` or `["a.b"]`."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, TypeAlias

from pydantic import AfterValidator

from connectors.contract import Json

Steps: TypeAlias = tuple[str | int, ...]

_KEY = r"[^.\[\]]+"
_STEP = re.compile(rf'(?:^|\.)({_KEY})|\[(\d+|"(?:[^"\\]|\\.)*")\]')


@lru_cache(maxsize=4096)
def parse_path(path: str) -> Steps:
    """Raises ValueError. A leading `$`, as JSONPath has it, is allowed."""
    text = re.sub(r"^\$(?=[.\[]|$)", "", path)
    steps = list(_STEP.finditer(text))
    if not path or "".join(step[0] for step in steps) != text:
        raise ValueError(f'{path!r} is not a path; write it like p.total, values[0] or ["a.b"]')
    return tuple(step[1] or json.loads(step[2]) for step in steps)


def _valid_path(text: str) -> str:
    parse_path(text)
    return text


JsonPath: TypeAlias = Annotated[str, AfterValidator(_valid_path)]
"""A setting that holds a path."""


def format_path(steps: Steps) -> str:
    return "".join(
        f".{step}"
        if isinstance(step, str) and re.fullmatch(_KEY, step) and step != "$"
        else json.dumps([step])
        for step in steps
    ).removeprefix(".")


def follow(document: Json, steps: Steps) -> Json:
    """Raises LookupError. A key such as the 0 of `values.0` also counts into a list."""
    for step in steps:
        if isinstance(document, dict):
            document = document[step]
        elif isinstance(document, list) and str(step).isdecimal():
            document = document[int(step)]
        else:
            raise LookupError(step)
    return document


def leaves(document: Json, steps: Steps = ()) -> Iterator[tuple[Steps, Json]]:
    """Every value that is neither an object nor a list, with its place."""
    if isinstance(document, dict | list):
        for step, child in document.items() if isinstance(document, dict) else enumerate(document):
            yield from leaves(child, (*steps, step))
    else:
        yield steps, document
