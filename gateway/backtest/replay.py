"""Feeding an export to a rehearsal, and noting what comes of it."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from gateway.backtest.export.cells import TagCells
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export.reader import Export, Moment, OutOfOrder
from gateway.backtest.models import Calling, Estimating, Spending
from gateway.backtest.record import Record, unknown_answers
from gateway.backtest.rehearsal import rehearsal
from gateway.backtest.result import Result
from gateway.backtest.shadow import in_shadow
from gateway.backtest.stand_in_plant import StandInPlant
from gateway.backtest.summing_up import Ending
from gateway.backtest.tag_maker import TagMaker
from gateway.backtest.trends import Trends
from gateway.backtest.virtual_loop import VirtualLoop
from gateway.config.model import Config
from gateway.config.problems import Unreadable
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER
from gateway.runtime.gateway import Gateway
from gateway.runtime.live_gate import Deliver


@dataclass(frozen=True)
class Cap:
    usd: float
    tokens: int


@dataclass(frozen=True)
class Backtest:
    path: Path
    options: ReadingOptions = field(default_factory=ReadingOptions)
    cap: Cap | None = None
    """With one, the model is really called."""
    reply_tokens: int = 500
    keeps_firings: bool = False
    keeps_trends: bool = False
    on_progress: Callable[[int], None] = lambda position: None

    def run(self, config: Config) -> Result:
        """Replay the file under a config. Raises Unreadable, and with a cap SecretUnavailable."""
        config = in_shadow(config)
        try:
            return self._attempt(config, unordered_at=None)
        except OutOfOrder as disorder:
            line = disorder.line
        return self._attempt(config, line)

    def _attempt(self, config: Config, unordered_at: int | None) -> Result:
        if self.cap is None:
            return self._replay(config, unordered_at, Estimating(self.reply_tokens))
        # No money is spent on a file that turns out to be unreadable, or has to be started again.
        export = Export(self.path, TagMaker(config), self.options, self.on_progress)
        for _ in export.moments(sort=unordered_at is not None):
            pass
        with Calling(self.cap.usd, self.cap.tokens) as spending:
            return self._replay(config, unordered_at, spending)

    def _replay(self, config: Config, unordered_at: int | None, spending: Spending) -> Result:
        maker = TagMaker(config)
        export = Export(self.path, maker, self.options, self.on_progress)
        record = Record(
            self.keeps_firings, export.labels is not None, Trends() if self.keeps_trends else None
        )

        async def rehearse(moments: Iterable[Moment]) -> Result:
            async with rehearsal(config, loop, StandInPlant(config, maker, loop), spending.open) as gateway:
                with ExitStack() as taps:
                    if record.wants_firings:
                        for name in config.pipelines:
                            taps.enter_context(gateway.tap(name, TRIGGER, partial(record.fired, name)))
                    gateway.writes.on_change.append(record.proposed)
                    _end_at_unknown_answers(gateway, config, spending.is_estimate)
                    unheard: set[str] = set()
                    export.watch_tags(partial(_take_tag, gateway, unheard, spending.is_estimate))
                    end, count = await _feed(moments, loop, gateway, record.trends, unheard)
                return Ending(
                    config, gateway, export, record, spending, loop.origin, end, count, unordered_at
                ).result()

        with closing(export.moments(sort=unordered_at is not None)) as moments:
            if (first := next(moments, None)) is None:
                raise Unreadable(
                    "has no row with a time below its header; name the right column with --time-column",
                    export.layout.header_line,
                )
            loop = VirtualLoop(origin=first[0])
            return loop.run(rehearse(chain([first], moments)))


async def _feed(
    moments: Iterable[Moment], loop: VirtualLoop, gateway: Gateway, trends: Trends | None, unheard: set[str]
) -> tuple[float, int]:
    """Returns the last time and the count of samples. It enters the loop only when something is due."""
    time, origin, count = loop.origin, loop.origin, 0
    deliver: Deliver = gateway.lane.deliver
    for link in gateway.connections.links.values():
        if link.gate:
            deliver = partial(link.gate.deliver, deliver)
    for time, samples in moments:
        steady = time - origin
        if steady >= loop.idle_until:
            await loop.advance_to(steady)
        elif steady > loop.steady:
            loop.steady = steady
        if unheard:
            for sample in samples:
                if sample.tag.name in unheard and sample.quality != "bad":
                    unheard.remove(sample.tag.name)
                    sample.initial = True
        count += (together := len(samples))
        deliver([samples] if together > 1 else samples, Instant(time, steady))
        if trends:
            trends.add(samples)
    await loop.advance_to(time - origin)
    return time, count


def _end_at_unknown_answers(gateway: Gateway, config: Config, is_estimate: bool) -> None:
    for name, pipeline in gateway.live.items():
        for node in unknown_answers(config, name, is_estimate):
            step = pipeline.steps[node]
            step.routes, step.on_error = dict.fromkeys(step.routes, ()), ()


def _take_tag(gateway: Gateway, unheard: set[str], is_estimate: bool, tag_cells: TagCells) -> None:
    """`unheard` gets the tags whose first row stands for the state found on connecting."""
    if gateway.config.tags[tag_cells.tag.entry].is_found_on_connecting:
        unheard.add(tag_cells.tag.name)
    if is_estimate:
        _forgo_history(gateway, tag_cells)


def _forgo_history(gateway: Gateway, tag_cells: TagCells) -> None:
    """Only a model reads it, and at a sample a second or slower it would cost more than all the rest."""
    state = gateway.tags.state_of(tag_cells.tag, gateway.clock.now())
    if gateway.tags.max_age(state) is None:
        state.history_due = math.inf
