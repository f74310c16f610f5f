"""Groups tags into blocks that share a read, and turns a block's bytes into samples. No I/O here."""

import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import ne
from typing import Any

from connectors.contract import Json, Sample, Tag, Unsuitable
from connectors.registers.device import Area, ReadLimits, Span
from connectors.registers.settings import PolledTag
from connectors.values import to_engineering


class Point:
    """One polled tag: how to convert its bytes, and the value or fault last delivered for it."""

    __slots__ = ("cause", "code", "convert", "is_found", "repeats", "span", "tag", "value")

    def __init__(self, tag: Tag, settings: PolledTag) -> None:
        self.tag = tag
        self.span = settings.span
        code = settings.codec.struct_code
        self.code = code or f"{self.span.size}s"
        """What `struct` takes out of a reply for it, for `convert` to finish."""
        self.convert = to_engineering(settings) if code else settings.decoder()
        self.repeats = False
        """Whether every reading is a sample, changed or not."""
        self.value: Json = None
        self.cause: str | None = None
        self.is_found = True
        """Whether the device has been out of reach, so that the next value is a state and not a change."""

    def take(self, raw: Any, now: float, even_unchanged: bool, samples: list[Sample]) -> None:
        if self.convert:
            try:
                raw = self.convert(raw)
            except Unsuitable as error:
                self.spoil(str(error), now, samples)
                return
        if raw != self.value or even_unchanged:
            self.value = raw
            samples.append(sample := Sample(self.tag, raw, "good", now, now))
            if self.is_found:
                sample.initial, self.is_found, self.cause = True, False, None

    def spoil(self, cause: str, now: float, samples: list[Sample]) -> None:
        if cause != self.cause:
            samples.append(Sample(self.tag, None, "bad", now, now, initial=self.is_found, cause=cause))
        self.value, self.cause, self.is_found = None, cause, True


class _Layer:
    """Points that do not overlap, so that one call of `struct` takes them all out of a reply."""

    __slots__ = ("indexes", "last", "points", "repeats", "unpack")

    def __init__(self, points: list[Point], start: int) -> None:
        stops = [start, *(point.span.stop for point in points)]
        codes = (
            f"{point.span.start - stop}x{point.code}" for point, stop in zip(points, stops, strict=False)
        )
        self.unpack = struct.Struct(">" + "".join(codes)).unpack_from
        self.points = points
        self.indexes = range(len(points))
        self.repeats = points[0].repeats
        self.last: tuple[Any, ...] = ()


class Block:
    """Neighbouring points, in order of address, that are read together."""

    def __init__(self, points: Sequence[Point]) -> None:
        self.points = points
        area, start, _ = points[0].span
        self.span = Span(area, start, max(point.span.stop for point in points))
        self._layers = [_Layer(layer, start) for layer in _apart(points)]
        self._repeats = any(layer.repeats for layer in self._layers)
        self._last: bytes | None = None

    def take(self, data: bytes, now: float, refresh: bool, samples: list[Sample]) -> None:
        """Add a sample for each point that has changed or repeats, and with `refresh` for all."""
        refresh = refresh or self._last is None
        if data == self._last and not (refresh or self._repeats):
            return
        self._last = data
        for layer in self._layers:
            raws, points, every = layer.unpack(data), layer.points, refresh or layer.repeats
            for index in layer.indexes if every else compress(layer.indexes, map(ne, raws, layer.last)):
                points[index].take(raws[index], now, every, samples)
            layer.last = raws

    def take_one(self, point: Point, data: bytes, now: float, samples: list[Sample]) -> None:
        """Add a sample if this is a point of its own that has changed. `data` is of that point alone."""
        for layer in self._layers:
            if self._last is not None and point in layer.points:
                [raw], index = struct.unpack_from(f">{point.code}", data), layer.points.index(point)
                self._last, layer.last = b"", (*layer.last[:index], raw, *layer.last[index + 1 :])
                point.take(raw, now, False, samples)

    def spoil(self, cause: str, now: float, samples: list[Sample]) -> None:
        self._last = None
        for point in self.points:
            point.spoil(cause, now, samples)

    def halves(self) -> list["Block"]:
        """Cut at the widest gap, where a hole is likeliest, or in the middle. Empty if it is one span."""
        spans = [point.span for point in self.points]
        cuts = [at for at in range(1, len(spans)) if spans[at] != spans[at - 1]]
        if not cuts:
            return []
        cut = max(cuts, key=lambda at: (spans[at].start - spans[at - 1].stop, -abs(2 * at - len(spans))))
        return [Block(self.points[:cut]), Block(self.points[cut:])]


def _apart(points: Iterable[Point]) -> list[list[Point]]:
    layers: list[list[Point]] = []
    for point in points:
        for layer in layers:
            if layer[-1].span.stop <= point.span.start and layer[-1].repeats == point.repeats:
                layer.append(point)
                break
        else:
            layers.append([point])
    return layers


def plan(points: Iterable[Point], limits_in: Callable[[Area], ReadLimits]) -> list[Block]:
    """Put the points of one unit in few blocks. None is ever divided, so no value is of two moments."""
    runs: list[list[Point]] = []
    run: Span | None = None
    for point in sorted(points, key=lambda point: point.span):
        area, start, stop = point.span
        longest, gap = limits_in(area)
        if run and run.area == area and start - run.stop <= gap and stop - run.start <= longest:
            runs[-1].append(point)
            run = Span(area, run.start, max(run.stop, stop))
        else:
            runs.append([point])
            run = point.span
    return [Block(each) for each in runs]
