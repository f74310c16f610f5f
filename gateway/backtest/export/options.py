"""The options that say how to read an export."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Literal, TypeAlias

from gateway.config.spreadsheet import DecimalMark

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class ReadingOptions:
    """What settles an export that could be read in more than one way. None leaves it to the file."""

    date_order: DateOrder | None = None
    time_format: str | None = None
    timezone: tzinfo | None = None
    time_columns: tuple[str, ...] = ()
    tag_column: str | None = None
    value_column: str | None = None
    quality_column: str | None = None
    ignored_columns: tuple[str, ...] = ()
    decimal: DecimalMark | None = None
    values: Literal["scaled", "raw"] | None = None
    good_quality: tuple[str, ...] = ()
    encoding: str = "utf-8-sig"
    label: str | None = None
    grace_rows: int = 60
