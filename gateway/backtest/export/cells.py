"""Turns the cells of an export into samples."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain

import msgspec

from connectors.contract import Json, Quality, Sample, Tag, Unsuitable
from connectors.settings import ValueSettings
from connectors.values import quality_of
from gateway.config.problems import Unreadable
from gateway.config.spreadsheet import DecimalMark, number_readings, settled_mark

NO_VALUE = re.compile(
    r"bad(?:[ _]?(?:input|quality|data|value|total))?|i/o timeout|comm fail(?:ure)?|no (?:data|sample|result)"
    r"|pt created|shutdown|scan off|calc failed|intf shut|arc off-line|not connect(?:ed)?|configure"
    r"|(?:over|under) range|out of serv(?:ice)?|[-+]?(?:nan|inf|infinity)|n/?a|\(?null\)?|-+|\?+|#+"
    r"|#(?:n/a|nv|[a-z/0]+[!?])|unavailable|unknown",
    re.IGNORECASE,
)
BOOLEANS = {"true": True, "false": False, "wahr": True, "falsch": False}
_decode_number = msgspec.json.Decoder(int | float).decode
_QUICK: dict[DecimalMark | None, Callable[[str], float]] = {
    None: msgspec.json.Decoder(int).decode,
    "point": _decode_number,
    "comma": lambda cell: _decode_number(cell.replace(".", "_").replace(",", ".")),
}


class Numbers:
    """Reads numbers. A file has one decimal mark, which is looked for when the first number needs it."""

    def __init__(self, mark: DecimalMark | None, delimiter: str, ahead: Iterable[str]) -> None:
        self.mark, self._delimiter, self._ahead = mark, delimiter, ahead
        self.quick = _QUICK[mark]
        """Reads a plainly written number, and raises ValueError for all else."""

    def read(self, cell: str, unit: str | None) -> float | None:
        """A cell's number, or None if it is not one. Raises ValueError where that would be a guess."""
        if not (readings := number_readings(cell, unit)):
            return None
        if self.mark is None and readings.get("point") != readings.get("comma"):
            cells = chain([cell.removesuffix(unit or "")], self._ahead)
            marks = (settled_mark(each, self._delimiter) for each in cells if "." in each or "," in each)
            if not (mark := next(filter(None, marks), None)):
                either = " or ".join(f"--decimal {mark} for {digits}" for mark, digits in readings.items())
                raise ValueError(f"nothing in the file says what {cell:.40} means; give {either}")
            self.mark, self.quick = mark, _QUICK[mark]
        if not (digits := readings.get(self.mark or "point")):
            raise ValueError(f"{cell:.40} does not fit the file's decimal {self.mark}; check --decimal")
        return int(digits) if len(digits) < 20 and digits.lstrip("+-").isdigit() else float(digits)


class Qualities(dict[str, Quality]):
    """Qualities, by the text of a quality cell. Each is worked out once."""

    def __init__(self, heading: str, good: Sequence[str], ahead: Iterable[str]) -> None:
        self._heading = heading.lower()
        is_flag = re.search(r"\bvalid", self._heading)
        self.good = [code.lower() for code in good] or (["1", "true"] if is_flag else [])
        # 0 is good in OPC UA and bad in OPC Classic, which a 192 gives away.
        self._is_opc_classic = cache(lambda: any(cell in ("192", "192.0") for cell in ahead))

    def refuse_unknown_words(self) -> None:
        """Raises Unreadable if every quality so far was bad only for want of knowing the word."""
        if not self.good and {*self.values()} == {"bad"} and not any(map(NO_VALUE.match, self)):
            raise Unreadable(f"no quality is known as good ({', '.join(self):.99}); give --good-quality CODE")

    def __missing__(self, cell: str) -> Quality:
        text = cell.strip().lower()
        quality = quality_of(text or "good")
        if text and self.good:
            quality = "good" if text in self.good else "bad"
        elif text[:1].isdigit() or (text in BOOLEANS and "qual" not in self._heading):
            if text in BOOLEANS or not self._is_opc_classic():
                raise ValueError(f"the quality {text:.20} differs by historian; give --good-quality CODE")
            quality = quality_of(int(whole)) if (whole := text.removesuffix(".0")).isdecimal() else "bad"
        if len(self) < 1000:
            self[cell] = quality
        return quality


@dataclass(slots=True)
class TagCells:
    """Turns one tag's cells into samples, and counts those that cannot be read."""

    tag: Tag
    settings: ValueSettings
    convert: Callable[[Json], Json] | None
    numbers: Numbers
    qualities: Qualities
    has_own_rows: bool
    """Whether the file is long, so that no cell of it is there only for another tag's sake."""
    has_numbers: bool = False
    has_text: bool = False
    bad_cells: int = 0
    first_bad: tuple[int, str] | None = None

    def sample(self, cell: str, quality_cell: str, time: float, line: int) -> Sample | None:
        """A cell's sample, or None for an empty cell, which says nothing. Raises Unreadable."""
        try:
            if (quality := self.qualities[quality_cell]) != "bad":
                try:
                    value: Json = self.numbers.quick(cell) if self.has_numbers else self._value(cell.strip())
                except ValueError:
                    value = self._value(cell.strip())
                if value is not None:
                    value = self.convert(value) if self.convert else value
                    return Sample(self.tag, value, quality, time, time)
                if not cell.strip():
                    return None
        except Unsuitable:
            pass
        except ValueError as error:
            raise Unreadable(f"{self.tag.name:.200}: {error}", line) from None
        self.bad_cells += 1
        self.first_bad = self.first_bad or (line, cell.strip()[:40])
        return Sample(self.tag, None, "bad", time, time)

    def _value(self, text: str) -> Json:
        if not self.settings.holds_text:
            if (number := self.numbers.read(text, self.tag.unit)) is not None:
                if self.has_text:
                    raise ValueError("has text and then numbers; give it `dataType: number` or `text`")
                self.has_numbers = True
                return number if abs(number) < 1e308 else None
            if text.lower() in BOOLEANS:
                return BOOLEANS[text.lower()]
        if not text and self.has_own_rows and (self.settings.holds_text or self.has_text):
            return text
        if not text or NO_VALUE.fullmatch(text):
            return None
        if self.convert or self.settings.holds_text:
            return text
        if text.startswith("{"):
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(text)
            return None
        self.has_text = not (self.has_numbers or self.tag.unit or self.tag.range)
        return text if self.has_text else None
