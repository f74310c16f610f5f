"""From a cell to a sample."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from connectors.contract import Json, Quality, Sample, Tag, Unsuitable
from connectors.settings import ValueSettings
from connectors.values import CONVERSIONS, as_boolean, quality_of, to_engineering
from gateway.backtest.export.options import DecimalMark

_NO_VALUE = re.compile(
    r"bad(?:[ _]?(?:input|quality|data|value|total))?|i/o timeout|comm fail(?:ure)?|no (?:data|sample|result)"
    r"|pt created|shutdown|scan off|calc failed|intf shut|arc off-line|not connect(?:ed)?|configure"
    r"|(?:over|under) range|out of serv(?:ice)?|[-+]?(?:nan|inf|infinity)|n/?a|\(?null\)?|-+|\?+|#+"
    r"|#(?:n/a|nv|[a-z/0]+[!?])",
    re.IGNORECASE,
)
_WORDS = {"true": True, "false": False, "wahr": True, "falsch": False}
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?", re.ASCII)
_PLAIN_SIGNS = str.maketrans("−’", "-'")
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.+)-")
_MARKS: dict[DecimalMark, str] = {"point": ".", "comma": ","}
_SPELLINGS: dict[DecimalMark, re.Pattern[str]] = {
    # The third form groups by lakhs, as in 12,34,567.
    "point": re.compile(
        r"[-+]?(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?([eE][-+]?\d+)?"
    ),
    "comma": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?([eE][-+]?\d+)?"),
}
_FROM_COMMAS = str.maketrans(",.;", "._,")
_decode_whole = msgspec.json.Decoder(int).decode
_decode_wholes: Callable[[str], Sequence[float]] = msgspec.json.Decoder(list[int]).decode
_decode_number: Callable[[str], float] = msgspec.json.Decoder(int | float).decode
_decode_numbers: Callable[[str], Sequence[float]] = msgspec.json.Decoder(list[int | float]).decode


def _plain(cell: str) -> str:
    """With ASCII digits and spaces, and any minus sign in front."""
    text = unicodedata.normalize("NFKC", cell).strip().translate(_PLAIN_SIGNS)
    negative = _ACCOUNTANTS_MINUS.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


def _fitting(text: str) -> list[DecimalMark]:
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]


class Numbers:
    """Reads numbers. A file has one decimal mark, which is looked for when the first number needs it."""

    def __init__(self, mark: DecimalMark | None, delimiter: str, every_cell: Callable[[], Iterable[str]]):
        self.quick: Callable[[str], float] = _decode_whole
        """Reads a plainly written number, and raises ValueError for all else."""
        self._mark: DecimalMark | None = None
        self._delimiter = delimiter
        self._every_cell = every_cell
        if mark:
            self._adopt(mark)

    def quick_row(self, cells: Sequence[str]) -> Sequence[float] | None:
        """A row's numbers, or None unless every cell is a plainly written one."""
        try:
            if self._mark == "comma":
                numbers = _decode_numbers(f"[{';'.join(cells).translate(_FROM_COMMAS)}]")
            else:
                numbers = (_decode_numbers if self._mark else _decode_wholes)(f"[{','.join(cells)}]")
        except ValueError:
            return None
        return numbers if len(numbers) == len(cells) else None

    def read(self, cell: str) -> float | None:
        """A cell's number, or None if it is not one. Raises ValueError where that would be a guess."""
        text = _plain(cell)
        if not _NUMERIC.fullmatch(text) or not (fitting := _fitting(text)):
            return None
        if self._mark is None and ("." in text or "," in text):
            self._adopt(fitting[0] if len(fitting) == 1 else self._find_mark(text))
        mark = self._mark or "point"
        if mark not in fitting:
            raise ValueError(
                f"{text:.40} has a decimal {fitting[0]}, but the file is read with a decimal {mark}; "
                "use one throughout, and check --decimal"
            )
        digits = re.sub(rf"[^-+\deE{_MARKS[mark]}]", "", text).replace(",", ".")
        return int(digits) if len(digits) < 20 and digits.lstrip("+-").isdigit() else float(digits)

    def _find_mark(self, text: str) -> DecimalMark:
        if self._delimiter == "," and "." in text:
            return "point"  # those who write decimal commas do not separate cells with them
        for cell in self._every_cell():
            if ("." in cell or "," in cell) and _NUMERIC.fullmatch(plain := _plain(cell)):
                fitting = _fitting(plain)
                if len(fitting) == 1:
                    return fitting[0]
        raise ValueError(
            f"{text} could be {re.sub('[.,]', '', text)} or a number with decimals, and nothing in the file "
            "says which; give --decimal point or --decimal comma"
        )

    def _adopt(self, mark: DecimalMark) -> None:
        self._mark = mark
        self.quick = _decode_number if mark == "point" else _decode_with_comma


def _decode_with_comma(cell: str) -> float:
    return _decode_number(cell.replace(".", "_").replace(",", "."))


class Qualities(dict[str, Quality]):
    """Qualities, by the text of a quality cell. Each is worked out once."""

    def __init__(self, good: Sequence[str], every_cell: Callable[[], Iterable[str]]) -> None:
        self._good = {code.lower() for code in good}
        self._every_cell = every_cell
        self._is_opc_classic = False

    def __missing__(self, cell: str) -> Quality:
        text = cell.strip().lower()
        quality: Quality = "good"
        if text and self._good:
            quality = "good" if text in self._good else "bad"
        elif text[:1].isdigit():
            quality = self._of_code(text)
        elif text:
            quality = quality_of(text)
        if len(self) < 1000:
            self[cell] = quality
        return quality

    def _of_code(self, text: str) -> Quality:
        """0 is good in OPC UA and bad in OPC Classic, which a 192 gives away."""
        if not (self._is_opc_classic or any(cell.strip() in ("192", "192.0") for cell in self._every_cell())):
            raise ValueError(
                f"the quality {text:.20} differs by historian; name the good one with --good-quality"
            )
        self._is_opc_classic = True
        whole = text.removesuffix(".0")
        return quality_of(int(whole)) if whole.isdecimal() else "bad"


def conversion(settings: ValueSettings, is_raw: bool) -> Callable[[Json], Json] | None:
    if is_raw or not (settings.scale or settings.bit is not None):
        return to_engineering(settings)
    return CONVERSIONS["number"] if settings.scale else as_boolean


@dataclass(slots=True)
class TagCells:
    """Turns one tag's cells into samples, and counts those that cannot be read."""

    tag: Tag
    settings: ValueSettings
    convert: Callable[[Json], Json] | None
    numbers: Numbers
    is_plain: bool = False
    """It has held a number, and takes numbers as they are."""
    has_text: bool = False
    bad_cells: int = 0
    first_bad: tuple[int, str] | None = None

    def sample(self, cell: str, quality: Quality, time: float, line: int) -> Sample | None:
        """A cell's sample, or None for an empty cell, which says nothing. Raises ValueError."""
        text = cell.strip()
        if quality != "bad":
            if not text:
                return None
            try:
                value = self._value(text)
                if value is not None:
                    return Sample(
                        self.tag, self.convert(value) if self.convert else value, quality, time, time
                    )
            except Unsuitable:
                pass
        self.bad_cells += 1
        self.first_bad = self.first_bad or (line, text[:40])
        return Sample(self.tag, None, "bad", time, time)

    def _value(self, text: str) -> Json:
        if self.settings.data_type != "text":
            try:
                number: float | None = self.numbers.quick(text)
            except ValueError:
                number = self.numbers.read(text.removesuffix(self.tag.unit or "").rstrip())
            if number is not None:
                self.is_plain = self.convert is None and not self.has_text
                return number if abs(number) < 1e308 else None
            if text.lower() in _WORDS:
                return _WORDS[text.lower()]
        if _NO_VALUE.fullmatch(text):
            return None
        if self.convert:
            return text
        if text.startswith("{"):
            try:
                return msgspec.json.decode(text)
            except (ValueError, RecursionError):
                return None
        if self.is_plain or self.tag.unit or self.tag.range:
            return None
        self.has_text = True
        return text
