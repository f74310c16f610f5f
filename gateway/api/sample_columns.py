"""Defines the columns in which history's samples are exported, so that a backtest can read them back."""

from typing import Literal, TypeAlias

from connectors.contract import Json
from gateway.history.answers import Replayed

ValueType: TypeAlias = Literal["number", "boolean", "text", "json"]

COLUMNS = ("time", "tag", "value", "quality", "type", "flags")
OF_STEPS = ("min", "max", "covered")
NEWS = ("initial", "replayed", "retained", "historical", "gap")
"""The flag for each of the last fields of a `Replayed`."""
ROLLUP = "rollup"
"""The flag of a row that stands for a quarter of an hour whose samples are gone."""
END = "end"
"""The flag of the last row, which has only a time: that until which each tag's last value held."""

_TYPES: dict[type, ValueType] = {int: "number", float: "number", bool: "boolean", str: "text"}


def type_of(value: Json) -> ValueType | None:
    """What tells the text 1001 from the number, and empty text from no value."""
    return None if value is None else _TYPES.get(type(value), "json")


def flags_of(record: Replayed) -> str:
    news = record[-len(NEWS) :]
    return " ".join(flag for flag, is_set in zip(NEWS, news, strict=True) if is_set) if any(news) else ""
