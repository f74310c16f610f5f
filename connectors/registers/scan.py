"""Reads some points of one unit, and finds the addresses that the unit refuses: its holes."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, product

from connectors.contract import Sample
from connectors.registers.blocks import Block, Point, plan
from connectors.registers.device import Device, NotReady, Refused, Span


class Scan:
    """The requests that read one unit's points of one period. It splits a block that is refused."""

    def __init__(self, device: Device, points: Sequence[Point], turn: asyncio.Lock) -> None:
        """Scans that share a `turn` queue there, so that a write waits behind one request at most."""
        self.points = points
        self._turn = turn
        self._replies: list[tuple[Block, bytes, float, bool]] = []
        """For `Block.take`. They are decoded in one go, since each wait leaves the CPU's caches cold."""
        self._samples: list[Sample] = []
        self._device = device
        self.replan()

    def replan(self) -> None:
        """Start again from the fewest requests."""
        self.holes: dict[Block, str] = {}
        """The blocks that are refused and cannot be split, and why. It is replaced when it changes."""
        self._pack(plan(self.points, self._device.read_limits))

    async def read(self, refresh: bool = False) -> None:
        """Read all but the holes. With `refresh`, try those too, and give a sample even for no change.

        Raises Silent or LinkDown.
        """
        try:
            await self._device.require_running()
        except NotReady as error:
            self._spoil(self._blocks, error)
            return
        if refresh and self.holes and await self._has_a_hole_closed():
            self.replan()
        refused: dict[Block, Refused] = {}
        for blocks, spans in self._requests:
            try:
                async with self._turn:
                    replies = await self._device.read(spans)
            except NotReady as error:
                self._spoil(blocks, error)
                continue
            now = time.time()
            for block, reply in zip(blocks, replies, strict=True):
                if isinstance(reply, Refused):
                    refused[block] = reply
                else:
                    self._replies.append((block, reply, now, refresh))
        for block, refusal in refused.items():
            await self._replace(block, refusal)

    async def reread(self, points: Sequence[Point]) -> None:
        """Read a few points between polls, and leave any refusal to the next. Raises Silent or LinkDown."""
        for span in dict.fromkeys(point.span for point in points):
            alike = [point for point in points if point.span == span]
            with suppress(NotReady):
                if not isinstance(reply := await self._read_one(Block(alike)), Refused):
                    now, samples = time.time(), self._decoded()
                    for block, point in product(self._blocks, alike):
                        block.take_one(point, reply, now, samples)

    def take_samples(self) -> list[Sample]:
        """What has been read since the last call."""
        samples, self._samples = self._decoded(), []
        return samples

    def spoil(self, cause: str) -> None:
        """Make every point bad, and forget the holes: what answers next may be another device."""
        now, samples = time.time(), self._decoded()
        for point in self.points:
            point.spoil(cause, now, samples)
        self.replan()

    def _decoded(self) -> list[Sample]:
        """The samples so far, with those of every reply."""
        replies, self._replies = self._replies, []
        for block, data, time_read, refresh in replies:
            block.take(data, time_read, refresh, self._samples)
        return self._samples

    def _spoil(self, blocks: Sequence[Block], why: Refused | NotReady) -> None:
        cause, now, samples = str(why), time.time(), self._decoded()
        for block in blocks:
            block.spoil(cause, now, samples)

    def _pack(self, blocks: list[Block]) -> None:
        self._blocks, remaining = blocks, iter(blocks)
        requests = (list(islice(remaining, count)) for count in self._device.pack([b.span for b in blocks]))
        self._requests: list[tuple[list[Block], list[Span]]] = [
            (request, [block.span for block in request]) for request in requests
        ]

    async def _has_a_hole_closed(self) -> bool:
        try:
            for block in self.holes:
                if not isinstance(await self._read_one(block), Refused):
                    return True
        except NotReady:
            pass
        return False

    async def _replace(self, block: Block, refusal: Refused) -> None:
        """Read the parts of a refused block that can be read, and put them in its place."""
        try:
            parts = await self._split(block, refusal)
        except NotReady as error:
            self._spoil([block], error)
            return
        readable = [part for part, why in parts if why is None]
        self.holes = self.holes | {part: why for part, why in parts if why is not None}
        self._pack([new for old in self._blocks for new in (readable if old is block else [old])])

    async def _split(self, block: Block, refusal: Refused) -> list[tuple[Block, str | None]]:
        """Its parts in order, each with why it is refused, if it is."""
        if not (halves := block.halves()):
            self._spoil([block], refusal)
            return [(block, str(refusal))]
        sides: list[list[tuple[Block, str | None]]] = []
        for half in halves:
            reply = await self._read_one(half)
            if isinstance(reply, Refused):
                sides.append(await self._split(half, reply))
            else:
                self._replies.append((half, reply, time.time(), False))
                sides.append([(half, None)])
        (*before, (left, left_why)), ((right, right_why), *after) = sides
        if left_why is None and right_why is None:  # The cut may have missed the hole, or there was none.
            joined = Block([*left.points, *right.points])
            if not isinstance(await self._read_one(joined), Refused):
                return [*before, (joined, None), *after]
        return sides[0] + sides[1]

    async def _read_one(self, block: Block) -> bytes | Refused:
        async with self._turn:
            [reply] = await self._device.read([block.span])
        return reply
