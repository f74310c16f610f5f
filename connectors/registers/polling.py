"""Keeps the tags of one open link current, each at its own rate."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from connectors.contract import LinkDown, Sample, Sink
from connectors.problems import Problems
from connectors.registers.blocks import Point
from connectors.registers.device import Device, NotReady, Silent, Span
from connectors.registers.rereading import Rereader
from connectors.registers.scan import Scan

REFRESH = 10.0
"""How often an unchanged value is delivered, a hole is tried, and an idle link is used to keep it open."""
PAUSES = (0.25, 1, 2, 4, 10)
"""In timeouts, before each try of a silent unit. Every try holds up the units that share its link."""
LATE_CYCLES = 3
"""So many in a row raise a warning."""


class Poller:
    """Runs a scan for each unit and period, and keeps trying the units that have fallen silent."""

    def __init__(self, device: Device, periods: Mapping[Point, float], timeout: float, sink: Sink) -> None:
        self.device = device
        self.silent: dict[int | None, str] = {}
        """The units that do not answer, and how that shows."""
        self.is_up = False
        """Whether anything has answered yet."""
        self._timeout = timeout
        self._sink = sink
        self._problems = Problems(sink)
        self._turn = asyncio.Lock()
        groups = defaultdict(list)
        for point, period in periods.items():
            groups[point.span.area.unit, period].append(point)
        self._units: defaultdict[int | None, dict[float, Scan]] = defaultdict(dict)
        for (unit, period), points in groups.items():
            self._units[unit][period] = Scan(device, points, self._turn)
        self._to_replan: set[Scan] = set()
        self._rereaders = {unit: Rereader(scans, self._deliver) for unit, scans in self._units.items()}

    async def run(self) -> NoReturn:
        """Poll until cancelled, or raise LinkDown."""
        if not self._units:
            self._come_up()
        try:
            await _until_one_fails([self.device.watch(), *map(self._poll_unit, self._units)])
        finally:
            self.is_up = False
            self._problems.clear()

    def replan(self) -> None:
        """Take up a change in which points repeat."""
        self._to_replan = {scan for scans in self._units.values() for scan in scans.values()}

    def note_write(self, span: Span) -> None:
        """Deliver what was read before it, which later would look like someone else's move, and reread it."""
        self._flush()
        self._rereaders[span.area.unit].note_write(span)

    def note_readings(self, samples: Sequence[Sample]) -> None:
        """See what was read outside the polls."""
        for rereader in self._rereaders.values():
            rereader.note_readings(samples)

    def _flush(self) -> None:
        """Deliver what unfinished cycles have read."""
        for scans in self._units.values():
            for scan in scans.values():
                self._deliver(scan)

    async def _poll_unit(self, unit: int | None) -> NoReturn:
        scans = self._units[unit]
        span = next(iter(scans.values())).points[0].span
        while True:
            cycles = [self._cycle(unit, period, scan) for period, scan in scans.items()]
            cycles.append(self._rereaders[unit].run())
            try:
                await _until_one_fails([*cycles, self._keep_open(span)] if min(scans) > REFRESH else cycles)
            except Silent as error:
                self.silent[unit] = cause = str(error)
            if not self.is_up:
                self._require_a_unit(cause)
            for scan in scans.values():
                scan.spoil(cause)
                self._deliver(scan)
            await self._wait_for(unit, span)

    async def _cycle(self, unit: int | None, period: float, scan: Scan) -> NoReturn:
        """Read on a fixed beat. The beats that pass during a read are skipped."""
        loop, due = asyncio.get_running_loop(), time.monotonic()
        due -= due % min(period, 1.0)  # Devices that share a beat share one waking of the process.
        refresh_at, late = due + REFRESH, 0
        holes: Mapping[Any, str] = {}
        subject = f"polling{'' if unit is None else f' of unit {unit}'} every {period:g} s"
        warning = "reading takes longer than that, so cycles are skipped; lengthen `polling`, or remove tags"
        while True:
            if scan in self._to_replan:
                self._to_replan.remove(scan)
                scan.replan()
            if refresh := due >= refresh_at:
                refresh_at = due + REFRESH
            await scan.read(refresh)
            self._come_up()
            self._deliver(scan)
            for warning_subject, text in self.device.warnings.items():
                self._problems.report(warning_subject, text)
            if scan.holes is not holes:
                holes = scan.holes
                self._report_holes(scan)
            now = time.monotonic()
            beats = max(1, math.ceil((now - due) / period))
            late = late + 1 if beats > 1 else 0
            self._problems.report(subject, warning if late >= LATE_CYCLES else None)
            due += beats * period
            await _beat(loop, round(due, 3)).wait()

    async def _keep_open(self, span: Span) -> NoReturn:
        """Many devices hang up on a client that has been quiet for half a minute."""
        while True:
            await asyncio.sleep(REFRESH)
            await self._ask(span)

    async def _ask(self, span: Span) -> None:
        """Only to see whether its unit answers. Raises Silent."""
        with suppress(NotReady):
            async with self._turn:
                await self.device.read([span])

    async def _wait_for(self, unit: int | None, span: Span) -> None:
        """Return once a silent unit answers."""
        tries, subject = 0, f"unit {unit}"
        while unit in self.silent:
            pause = self._timeout * PAUSES[min(tries, len(PAUSES) - 1)]
            await asyncio.sleep(pause * len(self.silent))  # So that many hold it up no more than one.
            try:
                await self._ask(span)
                del self.silent[unit]
            except Silent as error:
                self._require_a_unit(str(error))
                tries += 1
            self._problems.report(subject, self.silent.get(unit))

    def _require_a_unit(self, cause: str) -> None:
        """When all are silent, it may be the link that is dead."""
        if len(self.silent) == len(self._units):
            raise LinkDown(cause)

    def _come_up(self) -> None:
        if not self.is_up:
            self.is_up = True
            self._sink.subscribed()
            self._flush()

    def _deliver(self, scan: Scan) -> None:
        if self.is_up and (samples := scan.take_samples()):
            self._sink.deliver(samples)

    def _report_holes(self, scan: Scan) -> None:
        causes = {point: why for block, why in scan.holes.items() for point in block.points}
        for point in scan.points:
            self._problems.report(point.tag.name, causes.get(point))


async def read_once(
    device: Device, points: Sequence[Point], silent: Mapping[int | None, str]
) -> list[Sample]:
    """One sample for each of these new points. Units known to be `silent` are not asked. Raises LinkDown."""
    samples: list[Sample] = []
    for unit in dict.fromkeys(point.span.area.unit for point in points):
        scan = Scan(device, [point for point in points if point.span.area.unit == unit], asyncio.Lock())
        try:
            if unit in silent:
                raise Silent(silent[unit])
            await scan.read()
        except Silent as error:
            scan.spoil(str(error))
        samples += scan.take_samples()
    latest = {sample.tag: sample for sample in samples}
    for sample in samples:
        sample.initial = False
    return [latest[point.tag] for point in points]


@lru_cache(maxsize=64)
def _beat(loop: asyncio.AbstractEventLoop, due: float) -> asyncio.Event:
    """An event that is set at this monotonic time. One timer serves all the devices that wait for it."""
    beat = asyncio.Event()
    loop.call_later(due - time.monotonic(), beat.set)
    return beat


async def _until_one_fails(loops: Iterable[Coroutine[Any, Any, NoReturn]]) -> NoReturn:
    """Unlike a task group, it raises the failure as it is, and never in place of a cancellation."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
