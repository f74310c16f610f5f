"""The `onChange` trigger, which passes a sample only if it has moved far or fast, or as a heartbeat."""

import math
import re
from collections import deque
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator

from connectors.contract import Json, Quality, Sample, Tag
from connectors.settings import Period, Settings, TagSettings
from connectors.values import as_text, in_message
from gateway.core.clock import Instant
from gateway.core.counters import LEAST_WRAP, unwrapped
from gateway.core.device_clock import DeviceClock
from gateway.core.message import TRIGGER, Message, Origin
from gateway.core.steps import StepHost
from gateway.core.tag_map import TagMap
from gateway.core.timers import Timer
from gateway.triggers.base import Receiver, Trigger, tag_of
from gateway.triggers.last_passed import LastPassed
from gateway.triggers.tagged import TagTrigger, TagTriggerSettings, is_number, same, slack, some_of

_RATE_SLOTS = 20
_NUMBERS = (float, int)
_BEAT = {"heartbeat": True}


@dataclass(frozen=True)
class Percent:
    """A deadband that is given as a percentage of the tag's range."""

    share: float

    def __str__(self) -> str:
        return f"{self.share:g}%"


def _deadband(value: object) -> float | Percent:
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value.strip())):
        return Percent(float(match[1]))
    if is_number(value) and value >= 0:
        return float(value)
    raise ValueError(
        f"{in_message(value)} is not a deadband; give a number from 0 up, or a percentage such as 2%"
    )


class RateSettings(Settings):
    """A speed, as a change within a time."""

    change: float = Field(gt=0)
    """How far the value must move, up or down, in engineering units."""
    within: Period
    """The time in which it must do so."""


class OnChangeSettings(TagTriggerSettings):
    """Passes a tag's first sample, any change of quality, and a value that has changed enough."""

    type: Literal["onChange"]
    deadband: Annotated[
        float | Percent,
        PlainValidator(_deadband, json_schema_input_type=float | str),
        PlainSerializer(lambda band: str(band) if isinstance(band, Percent) else band),
    ] = 0.0
    """How far a number must be from the last one passed: engineering units, or `2%` of the tag's range."""
    rate: RateSettings | None = None
    """Also pass a number that moves this fast. Without a `deadband`, slower changes are held back."""
    heartbeat: Period | None = None
    """Send a tag's current sample when nothing of it has passed for this long."""

    @property
    def needs_range(self) -> bool:
        return isinstance(self.deadband, Percent)

    @property
    def needs_numbers(self) -> bool:
        return bool(self.deadband or self.rate)

    @property
    def passes_samples(self) -> bool:
        return True

    @property
    def needs_repeats(self) -> bool:
        return False

    def build(self, host: StepHost) -> Trigger:
        return OnChange(self, host)


class _Swing:
    """The lowest and highest value of the recent past. A value holds until the next one comes."""

    def __init__(self, rate: RateSettings, clock: DeviceClock) -> None:
        self._clock = clock if clock.dating.is_dated else None
        self._ahead = 0.0
        """From the last sample's arrival to when it was taken. By arrivals, a backlog's ramp is fast."""
        self._rate = rate
        self._slots: deque[list[float]] = deque()
        """Each is [when it ends, lowest, highest]."""
        self._low = self._high = 0.0
        self._latest: float | None = None
        self._step = self._step_before = 0.0
        """The last two changes, by which a counter's wrap is known."""

    def restart(self, value: float) -> None:
        self._slots.clear()
        self._latest = value

    def is_fast(self, sample: Sample, value: float, now: Instant) -> bool:
        slots, rate, clock = self._slots, self._rate, self._clock
        if clock and (late := clock.lateness(sample, now)) is not None:
            self._ahead = clock.revised - late
        elif clock and sample.replayed and clock.is_repeat:
            return False
        steady = now.steady + self._ahead
        if self._latest is None:
            self._latest = value
        elif step := value - self._latest:
            if abs(step) >= LEAST_WRAP:
                step = self._unwrap(self._latest, value)
            self._step, self._step_before = step, self._step
        if not slots or steady >= slots[-1][0]:
            while slots and slots[0][0] <= steady - rate.within:
                slots.popleft()
            slots.append([steady + rate.within / _RATE_SLOTS, self._latest, self._latest])
            self._low, self._high = min(slot[1] for slot in slots), max(slot[2] for slot in slots)
        slot, self._latest = slots[-1], value
        if value < slot[1]:
            slot[1], self._low = value, min(value, self._low)
        elif value > slot[2]:
            slot[2], self._high = value, max(value, self._high)
        reach = rate.change - slack(value, rate.change)
        return bool(value - self._low >= reach or self._high - value >= reach)

    def _unwrap(self, latest: float, value: float) -> float:
        """The step to this value. If a counter has wrapped, its past is moved along with it."""
        step = unwrapped(latest, value, self._step, self._step_before)
        shift = value - latest - step
        for slot in self._slots:
            slot[1:] = slot[1] + shift, slot[2] + shift
        self._low, self._high, self._latest = self._low + shift, self._high + shift, latest + shift
        return step


class _Watch:
    """Decides which samples of one tag pass. Numbers strictly between `low` and `high` do not."""

    __slots__ = ("band", "high", "last", "low", "owner", "passed_at", "quality", "tag")

    def __init__(self, owner: "OnChange", tag: Tag) -> None:
        self.owner = owner
        self.tag = tag
        self.band = owner.band_of(tag)
        self.quality: Quality | None = None
        """Of the last sample passed. None lets the next one through whatever it is."""
        self.last: Json = None
        self.low = self.high = 0.0
        self.passed_at: float | None = None
        """When the heartbeat's quiet time began."""

    def receive(self, sample: Sample, now: Instant) -> None:
        if sample.quality == self.quality and not sample.retained:
            value = sample.value
            if type(value) is float or type(value) is int:
                if self.low < value < self.high:
                    return
            elif self.owner.needs_numbers:
                sample = self.owner.unquoted(sample)
                value = sample.value
                if self._is_within_deadband(value):
                    return
            if value == self.last and same(value, self.last):
                return
        self.send(sample, now)

    def _is_within_deadband(self, value: Json) -> bool:
        """A list of numbers is if each of them is, as in OPC UA."""
        if is_number(value):
            return self.low < value < self.high
        if not (_is_numbers(value) and _is_numbers(self.last)) or len(value) != len(self.last):
            return False
        pairs = zip(value, self.last, strict=True)
        return all(abs(new - old) < self.band - slack(old, self.band) for new, old in pairs)

    def send(self, sample: Sample, now: Instant, is_fast: bool = False, is_beat: bool = False) -> None:
        owner = self.owner
        is_in_doubt = self.last is None or type(sample.value) not in _NUMBERS or owner.host.unusable.tags
        if is_in_doubt and owner.needs_numbers:
            sample = owner.unquoted(sample)
            self._review(sample, now)
        if self.passed_at is None:
            self._begin(now.steady)
        elif not sample.initial or is_beat:
            self.passed_at = now.steady
        passed_on_value = is_fast or sample.quality == self.quality
        self.quality = None if sample.retained else sample.quality
        self.last = value = sample.value
        if sample.tag is not self.tag:
            self.tag, self.band = sample.tag, owner.band_of(sample.tag)
            self.low = self.high = 0.0
        if self.band:
            self._centre_on(value)
        metadata = _BEAT if is_beat else None
        last_passed = owner.last_passed
        if last_passed is None or (is_beat and (sample.retained or sample.quality == "bad")):
            emit, origin = owner.emit, Origin(now, sample.replayed, sample.retained)
            emit(Message(TRIGGER, sample, origin, None, None, metadata), now)
        elif is_beat:
            last_passed.send_event(sample, sample.replayed, now, metadata)
        else:
            last_passed.send(sample, passed_on_value or self._is_change(sample, last_passed), now)

    def _centre_on(self, value: Json) -> None:
        if is_number(value):
            band = self.band
            reach = band - slack(value, band) if 0 < band < math.inf else band
            self.low, self.high = value - reach, value + reach
        else:
            self.low = self.high = 0.0

    def _is_change(self, sample: Sample, last_passed: LastPassed) -> bool:
        """Whether a sample would pass on its value alone. If not, the deadband stays where it was."""
        before = last_passed.value(sample.tag.name)
        if is_number(before) and is_number(sample.value):
            self._centre_on(before)
            if self.low < sample.value < self.high:
                return False
            self._centre_on(sample.value)
        return last_passed.differs(sample)

    def take_over(self, earlier: "_Watch") -> None:
        if earlier.passed_at is not None:
            self._begin(earlier.passed_at)

    def _begin(self, steady: float) -> None:
        self.passed_at = steady
        if heartbeat := self.owner.settings.heartbeat:
            self.owner.beats[self.tag] = self.owner.host.at(steady + heartbeat, self._beat)

    def _review(self, sample: Sample, now: Instant) -> None:
        """Keep a standing problem for as long as the deadband or the rate can do nothing with the values."""
        if sample.quality == "bad":
            return
        name, unusable = sample.tag.name, self.owner.host.unusable
        lacking = self._lacking(sample)
        if lacking is None:
            unusable.remove(name, now)
        elif name not in unusable.tags:
            unusable.add(name, _no_range(name) if lacking == "range" else self._no_number(sample))

    def _lacking(self, sample: Sample) -> Literal["range", "number"] | None:
        tag, value, settings = sample.tag, sample.value, self.owner.settings
        if is_number(value) or (_is_numbers(value) and not settings.rate):
            return "range" if settings.needs_range and not tag.range else None
        if type(value) is bool or self.owner.is_declared_text(tag):
            return None
        if tag.name in settings.tags or tag.name in self.owner.host.unusable.tags:
            return "number"
        # A glob or a family takes in states and constants too, which nobody means to measure.
        is_word = type(value) is str and not any(map(str.isdigit, value))
        return None if is_word or self.last is None or value == self.last else "number"

    def _no_number(self, sample: Sample) -> str:
        return (
            f"{sample.tag.name} gives {as_text(sample.value):.60}, which is not a number, so every change "
            f"passes the {'deadband' if self.owner.settings.deadband else 'rate'}. "
            "Point the tag at the number, or give it `dataType: text`."
        )

    def _beat(self, now: Instant) -> None:
        """Send the heartbeat if it is due. The timer is moved on here, so that no sample pays for that."""
        host, heartbeat = self.owner.host, self.owner.settings.heartbeat
        assert heartbeat and self.passed_at is not None
        is_due = self.passed_at + heartbeat <= now.steady
        due_next = (now.steady if is_due else self.passed_at) + heartbeat
        self.owner.beats[self.tag] = host.at(due_next, self._beat)
        if is_due and self.owner.is_watching and (sample := host.tag(self.tag.name)):
            self.send(sample, now, is_beat=True)


class _RateWatch(_Watch):
    """Also passes a number that moves fast."""

    __slots__ = ("_swing",)

    def __init__(self, owner: "OnChange", tag: Tag, rate: RateSettings) -> None:
        super().__init__(owner, tag)
        self._swing = _Swing(rate, owner.host.clock_of(tag.name))

    def receive(self, sample: Sample, now: Instant) -> None:
        read = self.owner.unquoted(sample) if type(sample.value) is str else sample
        if is_number(read.value) and not sample.retained and self._swing.is_fast(sample, read.value, now):
            self.send(read, now, is_fast=True)
        else:
            _Watch.receive(self, read, now)  # quicker than `super()`

    def _is_within_deadband(self, value: Json) -> bool:
        """A list never is, since its rate is not watched."""
        return is_number(value) and super()._is_within_deadband(value)

    def send(self, sample: Sample, now: Instant, is_fast: bool = False, is_beat: bool = False) -> None:
        super().send(sample, now, is_fast, is_beat)
        if is_number(self.last) and not (is_beat or sample.retained):
            self._swing.restart(self.last)


def _no_range(name: str) -> str:
    return f"A percent deadband needs a `range` on {name}; until then every change passes."


def _is_numbers(value: Json) -> bool:
    return type(value) is list and all(map(is_number, value))


class OnChange(TagTrigger):
    """Keeps a deadband round the last value that it passed of each tag, also across a reload."""

    def __init__(self, settings: OnChangeSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self.settings = settings
        self.needs_numbers = settings.needs_numbers
        self.last_passed = LastPassed(host, self.emit, self._current) if host.leads_to_run else None
        self.beats: TagMap[Timer] = TagMap()
        """The timer of each tag's heartbeat."""
        self._watches: TagMap[_Watch] = TagMap()
        self._earlier: TagMap[_Watch] = TagMap()

    def _current(self, name: str) -> Sample | None:
        sample = self.host.tag(name)
        return self.unquoted(sample) if sample and self.needs_numbers else sample

    def take_over(self, earlier: Self) -> None:
        super().take_over(earlier)
        self._earlier = earlier._watches

    def start(self, now: Instant) -> None:
        self._earlier = TagMap()

    def watch(self, tag: Tag) -> Receiver:
        rate = self.settings.rate
        watch = self._watches[tag] = _RateWatch(self, tag, rate) if rate else _Watch(self, tag)
        if tag in self._earlier:
            watch.take_over(self._earlier[tag])
        return watch.receive

    def forget(self, tag: Tag) -> bool:
        self._watches.pop(tag)
        if beat := self.beats.pop(tag):
            beat.cancel()
        if self.last_passed:
            self.last_passed.forget(tag.name)
        return super().forget(tag)

    def unheard(self) -> list[str]:
        return self.last_passed.unheard() if self.last_passed else []

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        """The nodes may be new, so the value passes as a first one does."""
        self._watches[tag].quality = None
        return True

    def alarm_of(self, result: Json) -> str | None:
        return self.last_passed.alarm_of(result) if self.last_passed else None

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        if not self.is_watching:
            return None
        return self.last_passed.send_again(tag_of(alarm), alarm, now) if self.last_passed else False

    def save_own(self, key: str) -> bytes | None:
        return self.last_passed.save(key) if self.last_passed else None

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        if self.last_passed:
            self.last_passed.restore(key, saved)

    def band_of(self, tag: Tag) -> float:
        band = self.settings.deadband
        if isinstance(band, Percent):
            return band.share * (tag.range[1] - tag.range[0]) / 100 if tag.range else 0.0
        return math.inf if self.settings.rate and not band else band

    def explain(self, now: Instant) -> str:
        heard = [watch for watch in self._watches.values() if watch.quality]
        if not heard:
            return f"No live sample of {some_of(self.settings.tags)} has come yet."
        if self.host.unusable.tags and self.host.unusable.text:
            return self.host.unusable.text
        if all(watch.quality == "bad" for watch in heard):
            return f"Waiting for good data from {some_of(watch.tag.name for watch in heard)}."
        return f"Waiting for {some_of(heard, self._awaited)}."

    def _awaited(self, watch: _Watch) -> str:
        if not is_number(watch.last):
            return f"{watch.tag.name} to change"
        ways = [f"{watch.band:g} from {watch.last:g}"] if 0 < watch.band < math.inf else []
        if rate := self.settings.rate:
            ways.append(f"{rate.change:g} within {rate.within:g} s")
        return f"{watch.tag.name} to move {' or '.join(ways) or f'from {watch.last:g}'}"
