"""Reads written memory again at once, so that a tag which is polled slowly does not show its old value.

Only the written tags are read. A poll of all would keep a recipe's next write waiting for the line, and
would let a pipeline that writes after each sample run faster than the polling.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from connectors.contract import REREAD_AFTER, Sample
from connectors.registers.blocks import Point
from connectors.registers.device import Span
from connectors.registers.scan import Scan

SOON_ENOUGH = 0.5
"""A tag that is polled this often waits for its poll."""


class Rereader:
    """Rereads one unit's tags after a write to their memory, and when a read-back finds them out of date."""

    def __init__(self, scans: Mapping[float, Scan], deliver: Callable[[Scan], None]) -> None:
        """`scans` are the unit's, by period."""
        self._scans = [scan for period, scan in scans.items() if period > SOON_ENOUGH]
        self._deliver = deliver
        self._written: dict[Span, dict[Scan, list[Point]]] = {}
        """The points that overlap each span that has been written."""
        self._stale: dict[Span, None] = {}
        self._has_stale = asyncio.Event()

    def note_write(self, span: Span) -> None:
        if span not in self._written:
            overlapping = {scan: [p for p in scan.points if p.span.overlaps(span)] for scan in self._scans}
            self._written[span] = {scan: points for scan, points in overlapping.items() if points}
        self._doubt(span)

    def note_readings(self, samples: Sequence[Sample]) -> None:
        """See what was read outside the polls. A device may take a value late, or throw it back."""
        values = {sample.tag: sample.value for sample in samples if sample.quality == "good"}
        for span, by_scan in self._written.items():
            if any(values.get(p.tag, p.value) != p.value for points in by_scan.values() for p in points):
                self._doubt(span)

    def _doubt(self, span: Span) -> None:
        if self._written[span]:
            self._stale[span] = None
            self._has_stale.set()

    async def run(self) -> NoReturn:
        """Raises Silent or LinkDown."""
        while True:
            await self._has_stale.wait()
            await asyncio.sleep(REREAD_AFTER)
            self._has_stale.clear()
            stale, self._stale = self._stale, {}
            for span in stale:
                for scan, points in self._written[span].items():
                    await scan.reread(points)
                    self._deliver(scan)
