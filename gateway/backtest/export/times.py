"""From a time as it is spelled to epoch seconds. What could mean two things is never guessed."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from typing import get_args

from gateway.backtest.export.options import DateOrder, ReadingOptions

TIME_FORMATS = ("s", "ms", "us", "ns", "excel")

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_EXCEL_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
_LAST_SECOND = 7e9  # in the year 2191
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_JITTER = 600.0
"""Rows may be this many seconds out of order without the clock having been put back."""
_MONTH_NAMES = "jan,jän feb mar,mär,mrz apr may,mai jun jul aug sep oct,okt nov dec,dez"
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES.split(), 1) for name in names.split(",")}
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3}
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:e\+?\d+)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[ t_-]?(\d\d)(\d\d)(\d\d)?(z)?)?")
_STAMP = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?
    (?P<date> (?:\d{1,4}|[^\W\d_]{3,9}) (?:st|nd|rd|th)? [-/.,\s]+ (?:\d{1,2}|[^\W\d_]{3,9}) (?:st|nd|rd|th)?
        [-/.,\s]+ \d{1,4} | \d{8} | [3-6]\d{4}) \.?
    (?: (?:t|[,\s_-]+(?:at\s)?) (?P<hour>\d{1,2}) [:.] (?P<minute>\d\d) (?:[:.](?P<second>\d\d(?:[.,]\d+)?))?
        \s* (?:(?P<half>[ap])\.?m\.?)? \s* (?P<zone>[a-z]{1,4})?
        \s* (?:(?P<sign>[-+]) (?P<hours>\d\d?) :? (?P<minutes>\d\d)?)? )?""",
    re.VERBOSE,
)
_ENDS_IN_SECONDS = re.compile(r"[ T]\d\d?:\d\d:[0-5]\d(?:\.\d+)?Z?$")
_DAY_FIRST = re.compile(r"\d\d?(\. ?\d\d?\.|\W+[^\W\d]+\W)")
"""By every custom 01.02.24 and 01-Feb-24 start with the day."""
_DATE_PART = re.compile(r"\d+|(?<!\d)[^\W\d_]{3,}")


def looks_like_time(cell: str) -> bool:
    """Whether a cell could be a time. If not, its row is a units row, a footer or the like."""
    text = cell.strip().lower()
    return text[:1].isdigit() or _STAMP.match(text) is not None


def _readings(text: str) -> dict[DateOrder, date]:
    """Each way in which this is a real date."""
    if text.isdigit() and len(text) == 5:
        return {"ymd": (_EXCEL_EPOCH + timedelta(days=int(text))).date()}
    parts = [text[:4], text[4:6], text[6:]] if text.isdigit() else _DATE_PART.findall(text)
    orders: Iterable[DateOrder] = get_args(DateOrder)
    if len(parts[0]) == 4 and parts[0].isdigit():
        orders = ["ymd"]
    readings: dict[DateOrder, date] = {}
    for order in orders:
        with suppress(ValueError):
            year, month, day = (parts[order.index(letter)] for letter in "ymd")
            century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900
            if len(year) in (2, 4):
                readings[order] = date(century + int(year), _MONTHS.get(month[:3]) or int(month), int(day))
    return readings


class Times:
    def __init__(self, options: ReadingOptions, every_time: Callable[[], Iterable[str]]) -> None:
        """`every_time` reads the whole column afresh, for when one row cannot settle the order of a date."""
        self._zone = options.timezone
        self._format = options.time_format
        self._order = options.date_order
        self._every_time = every_time
        self._date = ("", date.min)
        self._minute = ""
        self._minute_starts = 0.0
        self._previous = 0.0
        self._is_descending = False

    def read(self, cell: str) -> float:
        """A cell's time in epoch seconds. Raises ValueError, with the fix."""
        minute, _, seconds = cell.rpartition(":")
        if minute == self._minute and minute:
            try:
                if 0 <= (passed := float(seconds.removesuffix("Z"))) < 60:
                    return self._minute_starts + passed
            except ValueError:
                pass
        try:
            moment = self._moment(cell.strip())
            time = moment.timestamp() if moment.tzinfo else self._place(moment)
        except OverflowError:
            raise self._unreadable(cell) from None
        if not 0 <= time < _LAST_SECOND:
            raise self._unreadable(cell)
        if _ENDS_IN_SECONDS.search(cell):  # so the rest of this minute's rows need only those read
            self._minute, self._minute_starts = minute, round(time - moment.second - moment.microsecond / 1e6)
        return time

    def _moment(self, text: str) -> datetime:
        if self._format and self._format not in TIME_FORMATS:
            try:
                return datetime.strptime(text, self._format)  # noqa: DTZ007
            except ValueError:
                raise ValueError(f"the time {text!r:.60} does not fit --time-format {self._format}") from None
        if text[4:5] == "-":
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        lower = text.lower()
        if not self._format and (match := _COMPACT.fullmatch(lower)):
            with suppress(ValueError):
                year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
                return datetime(year, month, day, hour, minute, second, tzinfo=UTC if match[7] else None)
        if _NUMBER.fullmatch(lower):
            return self._counted(lower)
        if match := _STAMP.fullmatch(lower):
            return self._spelled(match)
        raise self._unreadable(text)

    def _counted(self, text: str) -> datetime:
        number = float(text.replace(",", "."))
        if "e" in text and len(text) < 13:
            raise ValueError(f"the time {text} has been rounded by a spreadsheet; export the file again")
        if self._format == "excel" or (not self._format and 25_569 <= number < 80_000):
            return _EXCEL_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
        for unit, per_second in _PER_SECOND.items():
            if self._format == unit or (not self._format and 3e8 <= number / per_second < _LAST_SECOND):
                return (_EPOCH + timedelta(seconds=number / per_second)).replace(tzinfo=UTC)
        raise self._unreadable(text)

    def _spelled(self, match: re.Match[str]) -> datetime:
        if match["date"] != self._date[0]:
            self._date = (match["date"], self._day(match["date"]))
        hour, minute = int(match["hour"] or 0), int(match["minute"] or 0)
        second = float((match["second"] or "0").replace(",", "."))
        if (
            (hour, minute, second) > (24, 0, 0)
            or minute > 59
            or second >= 61
            or (match["half"] and hour > 12)
        ):
            raise self._unreadable(match[0])
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"] == "p")
        day = self._date[1]
        moment = datetime(day.year, day.month, day.day) + timedelta(0, hour * 3600 + minute * 60 + second)  # noqa: DTZ001
        if match["sign"]:
            ahead = (int(match["hours"]) + int(match["minutes"] or 0) / 60) * (
                -1 if match["sign"] == "-" else 1
            )
        elif match["zone"] in _ZONE_HOURS:
            ahead = _ZONE_HOURS[match["zone"]]
        elif match["zone"] and self._zone is UTC:
            raise ValueError(f"{match['zone'].upper()} could be several time zones; name one with --timezone")
        else:
            return moment
        return moment.replace(tzinfo=timezone(timedelta(hours=ahead)))

    def _day(self, text: str) -> date:
        readings = _readings(text)
        if not readings:
            raise ValueError(f"{text} is not a date")
        if len(readings) == 1 and not re.fullmatch(r"\d\d?\W+\d\d?\W+\d+", text):
            return next(iter(readings.values()))
        if self._order is None and "dmy" in readings and _DAY_FIRST.match(text):
            self._order = "dmy"
        if self._order is None and len(set(readings.values())) > 1:
            self._order = self._only_order(text, readings)
        if self._order is None:
            if len(readings) == 1:
                [self._order] = readings
            return next(iter(readings.values()))
        if self._order not in readings:
            raise ValueError(f"{text} is not a date in the order {self._order}; check --date-order")
        return readings[self._order]

    def _only_order(self, text: str, readings: dict[DateOrder, date]) -> DateOrder:
        possible, last = set(readings), text
        for cell in self._every_time():
            if not cell.startswith(last) and (match := _STAMP.match(cell.strip().lower())):
                last = match["date"]
                possible = possible.intersection(_readings(last)) or possible
                if len(possible) == 1:
                    return possible.pop()
        ways = [
            f"--date-order {order} for {day:%d %B %Y}" for order, day in readings.items() if order in possible
        ]
        raise ValueError(f"the date {text} could be read in more than one way; give {' or '.join(ways)}")

    def _place(self, moment: datetime) -> float:
        """A time without a zone. In the hour that comes twice, the rows around it say which is meant."""
        if self._zone is UTC:
            return (moment - _EPOCH).total_seconds()
        first, second = (moment.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1))
        previous = self._previous
        if first > second:
            raise ValueError(f"the clocks in {self._zone} skip {moment}; check --timezone")
        if first == second:
            time, self._is_descending = first, first < previous if first != previous else self._is_descending
        elif self._is_descending:
            time = second if second <= previous + _JITTER else first
        else:
            time = second if first + _JITTER < previous <= second + (second - first) else first
        self._previous = time
        return time

    @staticmethod
    def _unreadable(text: str) -> ValueError:
        return ValueError(
            f"cannot read {text!r:.60} as a date and time; give --time-format, as {', '.join(TIME_FORMATS)} "
            "or a pattern such as '%d.%m.%Y %H:%M:%S', or name another column with --time-column"
        )
