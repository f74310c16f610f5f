"""Reads a number as a person typed it, in any locale. The console's typed-number.js holds the same rules."""

import re
from contextlib import suppress

from connectors.contract import Json, Unsuitable
from connectors.values import as_number
from gateway.core.failure import Failure

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
"""A decimal in one country and thousands in the next."""


def read_number(typed: str) -> int | float:
    """Read a typed number. Raises Failure for anything that is not one number, plainly."""
    text = typed.strip().replace("−", "-")
    with_point = text.replace(",", ".")
    if _TWO_WAYS.fullmatch(text):
        whole = with_point.replace(".", "")
        plainly = re.sub(r"[.,]?0+$", "", text) if text.endswith("0") else f"{text}0"
        raise Failure(
            "INVALID_INPUT", f"{text} could mean {float(with_point):g} or {whole}. Type {plainly} or {whole}."
        )
    if _NUMBER.fullmatch(text):
        with suppress(Unsuitable):
            return as_number(with_point)
    raise Failure(
        "INVALID_INPUT",
        f"{text:.60} is not a number. Use one decimal point or comma, and nothing between thousands.",
    )


def read_edit(edit: Json, proposed: Json) -> Json:
    """An approver's value, with text read as a number wherever the proposal holds one, and the reverse."""
    if isinstance(edit, dict) and isinstance(proposed, dict):
        return {tag: read_edit(value, proposed.get(tag)) for tag, value in edit.items()}
    if isinstance(edit, list) and isinstance(proposed, list) and proposed:
        return [read_edit(value, proposed[0]) for value in edit]
    if type(edit) is int and isinstance(proposed, str):  # a lot number
        return str(edit)
    return read_number(edit) if isinstance(edit, str) and type(proposed) in (int, float) else edit
