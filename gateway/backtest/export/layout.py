"""What each column of an export is."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from connectors.contract import Tag
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.tag_maker import TagMaker
from gateway.config.problems import Unreadable, closest
from gateway.config.spreadsheet import Sheet, split_sheet

_DATE = {"date", "datum", "day"}
_CLOCK = {"time", "zeit", "uhrzeit", "timeofday"}
_STAMP = {"timestamp", "datetime", "dateandtime", "ts", "tstamp", "zeitstempel", "datumzeit", "datumuhrzeit"}
_STAMP |= {"timestring", "epoch", "unixtime", "eventtime", "sourcetimestamp"}
_TAG = {"tag", "tagname", "tagpath", "name", "point", "pointname", "item", "itemid", "variable", "varname"}
_TAG |= {"topic", "address", "nodeid", "signal", "sensor", "metric", "channel", "parameter"}
_VALUE = {"value", "val", "wert", "varvalue", "tagvalue", "reading"}
_QUALITY = {"quality", "qualität", "qual", "opcquality", "qualitycode"}
_STATUS = {"status", "statuscode", "validity"}
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_QUALITY_OF = re.compile(r"(.+?)[ _./:(\[-]+(?:quality|qualität|status|q)[)\]]?", re.IGNORECASE)


def _word(heading: str) -> str:
    return re.sub(r"[ _/&*#-]|utc$|local$", "", _UNIT.sub("", heading).lower())


@dataclass(frozen=True)
class Match:
    tags: list[Tag]
    by_address: bool = False


def _less_unit(heading: str, find: Callable[[str], Match | None]) -> Match | None:
    """`Temp [°C]` is Temp, unless that is in °F. `Zone[3]` is not Zone."""
    unit = _UNIT.search(heading)
    match = find(heading[: unit.start()]) if unit and not unit[1].isdigit() else None
    return match if unit and match and all(tag.unit in (None, unit[1]) for tag in match.tags) else None


class Matcher:
    """Finds the tags that a heading means: by name, else by address, else by either in another case."""

    def __init__(self, maker: TagMaker) -> None:
        self._maker = maker
        self._by_address: defaultdict[str, list[str]] = defaultdict(list)
        self._folded: defaultdict[str, set[str]] = defaultdict(set)
        for name, entry in maker.index.fixed.items():
            address = maker.index.entries[entry].device_name
            self._by_address[address].append(name)
            for spelling in (name, address):
                self._folded[spelling.casefold()].add(spelling)

    def fixed(self, heading: str) -> Match | None:
        """Match a heading among the tags that the config names itself."""
        return self._fixed(heading) or _less_unit(heading, self._fixed)

    def any(self, heading: str) -> Match | None:
        return self.fixed(heading) or _less_unit(heading, self._member) or self._member(heading)

    def _fixed(self, text: str) -> Match | None:
        alike = self._folded.get(text.casefold(), set())
        return self._exact(next(iter(alike)) if len(alike) == 1 else text)

    def _member(self, text: str) -> Match | None:
        member = self._maker.named(text) if text else None
        return Match([member]) if member else None

    def _exact(self, text: str) -> Match | None:
        by_address = text not in self._maker.index.fixed
        names = self._by_address.get(text, []) if by_address else [text]
        tags = [tag for name in names if (tag := self._maker.named(name))]
        # Bits of one word share a column. Different parts of one payload cannot.
        settings = [self._maker.value_settings(tag) for tag in tags]
        paths = {getattr(each, "path", None) or getattr(each, "value_path", None) for each in settings}
        return Match(tags, by_address) if len(paths) == 1 else None


@dataclass(frozen=True)
class TagColumn:
    place: int
    match: Match
    quality: int | None


@dataclass
class Layout:
    delimiter: str
    header_line: int
    headings: list[str]
    time: list[int]
    """One column, or a date and a time of day."""
    label: int | None = None
    long: tuple[int, int, int | None] | None = None
    """The columns of the tag, the value and the quality, in a file with a row for each sample."""
    wide: list[TagColumn] = field(default_factory=list)

    @property
    def values(self) -> list[int]:
        return [self.long[1]] if self.long else [column.place for column in self.wide]

    @property
    def qualities(self) -> list[int]:
        places = [self.long[2]] if self.long else [column.quality for column in self.wide]
        return [place for place in places if place is not None]

    @property
    def unused(self) -> list[str]:
        used = {*self.time, self.label, *(self.long or ()), *self.values, *self.qualities}
        return [heading for place, heading in enumerate(self.headings) if heading and place not in used]


def find_layout(top: Sequence[str], matcher: Matcher, options: ReadingOptions) -> Layout:
    """Work out what each column is, from the file's first lines. Raises Unreadable."""
    sheet = _find_header(top, matcher, options)
    line, headings = sheet.header
    try:
        layout = Layout(sheet.delimiter, line, headings, _time_columns(headings, matcher, options))
        layout.long = _long_columns(headings, matcher)
        if options.label and (options.label in headings or not layout.long):
            layout.label = _named(headings, options.label, "--label")
        if not layout.long:
            layout.wide = _wide_columns(layout, matcher)
    except ValueError as error:
        raise Unreadable(str(error), line) from None
    return layout


def no_match(kind: str, names: Iterable[str]) -> str:
    return (
        f"no {kind} has the name or the address of a tag in the config; the file has: {', '.join(names):.400}"
    )


def _find_header(top: Sequence[str], matcher: Matcher, options: ReadingOptions) -> Sheet:
    """A title row may name a tag or say `Date` too, so the best evidence is tried first."""

    def has_time(cells: list[str]) -> bool:
        return len(cells) > 1 and (
            options.time_column in cells or bool(_among(cells, _DATE | _CLOCK | _STAMP))
        )

    def has_tags(cells: list[str]) -> bool:
        return len(cells) > 1 and bool(_long_columns(cells, matcher) or any(map(matcher.any, cells)))

    tests: list[Callable[[list[str]], bool]] = [lambda cells: has_time(cells) and has_tags(cells), has_tags]
    for test in tests:
        with suppress(Unreadable):
            return split_sheet(top, test, "")
    return split_sheet(top, has_time, "a time and tag names, or the columns tag, time and value")


def _among(headings: Sequence[str], words: set[str]) -> list[int]:
    return [place for place, heading in enumerate(headings) if _word(heading) in words]


def _named(headings: list[str], name: str, option: str) -> int:
    if name not in headings:
        meant = closest(name, headings)
        hint = f"did you mean {meant!r}?" if meant else f"the columns are: {', '.join(headings):.400}"
        raise ValueError(f"{option} names no column; {hint}")
    return headings.index(name)


def _time_columns(headings: list[str], matcher: Matcher, options: ReadingOptions) -> list[int]:
    if options.time_column:
        names = (
            [options.time_column] if options.time_column in headings else options.time_column.split("+", 1)
        )
        places = [_named(headings, name, "--time-column") for name in names]
    else:
        dates, clocks, stamps = (
            [place for place in _among(headings, words) if not matcher.fixed(headings[place])]
            for words in (_DATE, _CLOCK, _STAMP)
        )
        places = [*dates, *clocks, *stamps] or [0]
        if len(places) > 1 and (len(dates), len(places)) != (1, 2):
            found = ", ".join(dict.fromkeys(headings[place] for place in places))
            if "," in found:
                raise ValueError(
                    f"several columns could be the time ({found:.200}); name one with --time-column"
                )
    if any(headings[place] and headings.count(headings[place]) > 1 for place in places):
        raise ValueError(
            "each tag has a time column of its own; export one time column, or tag, time and value"
        )
    return places


def _long_columns(headings: Sequence[str], matcher: Matcher) -> tuple[int, int, int | None] | None:
    tags = [place for place in _among(headings, _TAG) if not matcher.fixed(headings[place])]
    values = _among(headings, _VALUE)
    if not (tags and values):
        return None
    qualities = _among(headings, _QUALITY) or _among(headings, _STATUS)
    tag = min(tags, key=lambda place: not _word(headings[place]).startswith("tag"))
    return tag, values[0], qualities[0] if qualities else None


def _wide_columns(layout: Layout, matcher: Matcher) -> list[TagColumn]:
    headings = layout.headings
    places = {_UNIT.sub("", heading): place for place, heading in enumerate(headings)}
    matches: dict[int, Match] = {}
    quality_of: dict[int, int] = {}
    bare: list[int] = []
    for place, heading in enumerate(headings):
        if place in layout.time or place == layout.label:
            continue
        if match := matcher.fixed(heading):
            matches[place] = match
        elif _word(heading) in _QUALITY and _word(heading) == heading.lower().replace(" ", ""):
            bare.append(place)
        elif (of := _QUALITY_OF.fullmatch(heading)) and places.get(of[1], place) != place:
            quality_of[places[of[1]]] = place
        elif match := matcher.any(heading):
            matches[place] = match
    if not matches:
        raise ValueError(no_match("column", filter(None, headings)))
    quality_of |= {place - 1: place for place in bare}
    seen: dict[str, int] = {}
    for place, match in matches.items():
        for tag in match.tags:
            if seen.setdefault(tag.name, place) != place:
                raise ValueError(
                    f"columns {seen[tag.name] + 1} and {place + 1} are both {tag.name}; remove one"
                )
    whole_row = bare[0] if len(bare) == 1 and not min(matches) < bare[0] < max(matches) else None
    return [TagColumn(place, match, quality_of.get(place, whole_row)) for place, match in matches.items()]
