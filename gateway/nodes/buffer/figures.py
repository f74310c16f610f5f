"""Works out the figures that a buffer's output gives for one tag."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import msgspec

from connectors.contract import Json
from connectors.values import LARGEST_SUMMED
from gateway.core.clock import iso
from gateway.core.device_clock import ON_TIME
from gateway.nodes.buffer.holds import MOST_MISSED_BEATS, SHORTEST_BEAT, STEADY_BEATS, HeldValue, Hold
from gateway.nodes.buffer.summary import TagSummary, TimeWeighted

_STATISTICS = ("min", "max", "mean", "deviation", "slope", "sampleMean", "sampleDeviation")
_SECONDS_IN = {"s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600, "d": 86_400, "day": 86_400}
_RATE = re.compile(rf"(.+?) ?/ ?({'|'.join(_SECONDS_IN)})", re.IGNORECASE)
_SHORT_RATES = {"gpm": "gal/min", "gph": "gal/h", "lpm": "l/min", "cfm": "ft³/min", "scfm": "scf/min"}


class SummarySpan(msgspec.Struct, frozen=True, gc=False):
    """The steady times that a summary is of, and how it treats each end."""

    start: float
    end: float
    keeps_retained: bool
    """Whether a retained value from before the start counts."""
    is_cut_by_count: bool
    """Whether it ends because a sample came, which so has no time in it."""
    is_cut_by_backlog: bool
    """Whether a late sample ends it, so that the backlog has come as far as the end."""


class TagFigures:
    """Works out one tag's figures over a span, from its summary in each pane and what it holds at the end."""

    __slots__ = (
        "_closing",
        "_end",
        "_has_begun",
        "_keeps_retained",
        "_opening",
        "_samples",
        "_silence",
        "_start",
        "_weighted",
        "used_retained",
    )

    def __init__(self, panes: Sequence[TagSummary], hold: Hold | None, span: SummarySpan) -> None:
        self.used_retained = False
        """Whether a retained value from before the window is in its figures."""
        self._start, self._end, self._keeps_retained = span.start, span.end, span.keeps_retained
        self._closing: Json = None
        """The value that filled a count window."""
        if hold and span.is_cut_by_count and hold.is_known and span.end - hold.since < ON_TIME:
            self._closing = hold.value
        self._weighted = TimeWeighted()
        self._opening: HeldValue | None = None
        """What was held when the window opened."""
        self._has_begun = False
        self._samples = panes[0] if len(panes) == 1 else TagSummary()
        for pane in panes:
            if pane is not self._samples:
                self._samples.absorb(pane)
            if pane.before:
                self._weigh(pane.before)
            if pane.weighted:
                self._weighted.absorb(pane.weighted)
                self._has_begun = True
        self._silence = 0.0
        """The seconds for which the last value is taken to have held, though more samples seemed due."""
        if hold:
            self._weigh_last(hold, span)
        if hold and not panes:
            is_known = hold.is_known and not hold.is_silent(span.end)
            self._samples.unit, self._samples.quality = hold.unit, hold.quality if is_known else "bad"

    def _weigh_last(self, hold: Hold, span: SummarySpan) -> None:
        held = hold.held_into_backlog(span.end) if span.is_cut_by_backlog else hold.held_until(span.end)
        self._weigh(held)
        seconds = held.until - held.since
        if seconds > (MOST_MISSED_BEATS + 1) * max(hold.pace, SHORTEST_BEAT) and hold.is_relayed:
            self._silence = seconds if hold.is_known and self._samples.usable >= STEADY_BEATS else 0.0

    def _weigh(self, held: HeldValue) -> None:
        seconds = held.until - (held.since if held.since > self._start else self._start)
        if held.is_retained and not (self._has_begun or self._keeps_retained):
            return
        if seconds > 1e-6 and held.value is not None:
            self._weighted.add(held.value, seconds)
            if not self._has_begun:
                self._opening, self.used_retained = held, held.is_retained

    def as_json(self, is_signal: bool) -> dict[str, Json]:
        """`is_signal` says that its values last, so that it matters how much of the time they cover."""
        samples, weighted = self._samples, self._weighted
        held = self._opening.value if self._opening else None
        holds_number = (type(held) is float or type(held) is int) and -LARGEST_SUMMED < held < LARGEST_SUMMED
        count = samples.usable
        has_others = bool(samples.values) or (held is not None and not holds_number)
        result: dict[str, Json] = {"count": count}
        if samples.numbers or holds_number:
            result |= self._statistics(held if holds_number else None)
        elif not has_others:
            result |= dict.fromkeys(_STATISTICS)
        # Text may be an alarm, and then the first that came is what matters.
        result["first"] = samples.first if held is None or (count and type(held) is str) else held
        result["last"] = samples.last if count else held
        result["unit"], result["quality"] = samples.unit, samples.quality
        result["bad"], result["uncertain"] = samples.bad, samples.uncertain
        if self._silence:
            result["silentSeconds"] = round(self._silence, 3)
        if self.used_retained:
            result["retained"] = True
        covered, span = weighted.seconds + weighted.other_seconds, self._end - self._start
        if is_signal or covered:
            result["covered"] = 0.0 if span <= 0 else 1.0 if covered >= span else round(covered / span, 4)
        if weighted.seconds or (is_signal and not has_others):
            result |= self._integral()
        if weighted.states and not (weighted.seconds and samples.unit):  # a code has no unit
            result["seconds"] = _seconds_by_state(weighted.states, result["last"])
        if has_others:
            result["values"] = [
                {"value": seen.value, "count": seen.count, "first": iso(seen.first), "last": iso(seen.last)}
                for seen in samples.values.values()
            ]
            result["unlisted"] = samples.unlisted
        return result

    def _statistics(self, held: float | None) -> dict[str, Json]:
        samples, weighted = self._samples, self._weighted
        low, high = samples.low, samples.high
        if held is not None:
            low, high = held if held < low else low, held if held > high else high
        sample_mean = sample_deviation = None
        if samples.numbers:
            sample_mean = float(f"{samples.mean:.13g}")
            sample_deviation = _root(samples.squares / max(samples.numbers - 1, 1))
        mean, deviation = sample_mean, sample_deviation
        if weighted.seconds >= ON_TIME or not samples.numbers:  # any less is the network's doing
            if self._closing is not None:  # as long as the others lasted, or it would be in no mean at all
                others = max(samples.numbers - (held is None), 1)
                weighted = replace(weighted, states=None)
                weighted.add(self._closing, weighted.seconds / others)
            digits = 7 - math.floor(math.log10(high - low)) if high > low else 0
            mean, deviation = round(weighted.mean, digits), _root(weighted.squares / weighted.seconds)
        assert mean is not None
        mean = float(low if mean < low else high if mean > high else mean)  # rounding must not put it outside
        return {
            "min": low,
            "max": high,
            "mean": mean,
            "deviation": deviation,
            "slope": self._slope(held),
            "sampleMean": sample_mean,
            "sampleDeviation": sample_deviation,
        }

    def _slope(self, held: float | None) -> float | None:
        """By least squares through the samples, and the held value as one more."""
        samples = self._samples
        count, products, squares = samples.numbers, samples.products, samples.time_squares
        if not count:
            return 0.0
        if held is not None and self._opening:
            # A tag that is sampled regularly did not stand still until the window opened.
            is_recent = self._start - self._opening.since <= (self._end - self._start) / count
            wait = (self._opening.since if is_recent else self._start) - samples.mean_time
            products += wait * (held - samples.mean) * count / (count + 1)
            squares += wait * wait * count / (count + 1)
        return float(f"{products / squares:.8g}") if squares > 1e-9 else None

    def _integral(self) -> dict[str, Json]:
        unit, per = _integral_unit(self._samples.unit)
        weighted = self._weighted
        integral = float(f"{weighted.mean * weighted.seconds / per:.9g}") if weighted.seconds else None
        return {"integral": integral, "integralUnit": unit}


def _seconds_by_state(states: dict[str, float], last: Json) -> dict[str, float]:
    both = {"true": 0.0, "false": 0.0} if type(last) is bool else {}
    return both | {name: round(seconds, 3) for name, seconds in states.items()}


def _root(variance: float) -> float:
    return 0.0 if variance <= 0.0 else float(f"{math.sqrt(variance):.8g}")


@lru_cache(maxsize=256)
def _integral_unit(unit: str | None) -> tuple[str, int]:
    """The integral's unit, and the seconds in the time that it counts by: a rate's own, or else an hour."""
    if rate := _RATE.fullmatch(_SHORT_RATES.get((unit or "").lower(), unit or "")):
        return rate[1], _SECONDS_IN[rate[2].lower()]
    return f"{unit or 'value'}·h", 3600
