"""The options that say how to read an export."""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Literal, TypeAlias

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
DecimalMark: TypeAlias = Literal["point", "comma"]
ValueForm: TypeAlias = Literal["scaled", "raw"]


@dataclass(frozen=True)
class ReadingOptions:
    """What settles an export that could be read in more than one way. None leaves it to the file."""

    date_order: DateOrder | None = None
    time_format: str | None = None
    timezone: tzinfo = UTC
    time_column: str | None = None
    decimal: DecimalMark | None = None
    values: ValueForm | None = None
    good_quality: tuple[str, ...] = ()
    encoding: str = "utf-8-sig"
    label: str | None = None
    grace_rows: int = 60
