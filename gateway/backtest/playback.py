"""Feeds an export or the gateway's history to a rehearsal, and notes what comes of it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from connectors.contract import Json, Tag
from gateway.backtest.daily_rates import DailyRates
from gateway.backtest.models import EstimatedCalls, ModelCalls, RealCalls
from gateway.backtest.record import BacktestRecord, unknown_answers
from gateway.backtest.rehearsal import rehearsal
from gateway.backtest.result import Result
from gateway.backtest.shadow import in_shadow
from gateway.backtest.source import Moment, OutOfOrder, ReadProgress, ReplaySource
from gateway.backtest.stand_in_plant import StandInPlant
from gateway.backtest.summing_up import Tally
from gateway.backtest.tag_maker import TagMaker
from gateway.backtest.trends import Trends
from gateway.backtest.virtual_loop import VirtualLoop
from gateway.config.model import Config
from gateway.config.problems import Unreadable
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER
from gateway.runtime.gateway import Gateway
from gateway.runtime.liveness_gate import Deliver
from gateway.writes.record import Write

_CLOCK_LAG = 5.0
"""History goes by a device's clock that is up to this slow, so a write can show before it was sent."""


@dataclass(frozen=True)
class SpendCap:
    """The most that a backtest may spend on real model calls."""

    usd: float
    tokens: int


@dataclass(frozen=True)
class Backtest:
    """A source and the options for replaying it. A sweep runs the same one under several configs."""

    source: ReplaySource
    cap: SpendCap | None = None
    """With one, the model is really called."""
    reply_tokens: int = 500
    keeps_firings: bool = False
    keeps_trends: bool = False
    on_progress: Callable[[float], None] = lambda share: None
    results: Mapping[str, Json] = field(default_factory=dict)
    """What functions return, since none is really called."""

    def run(self, config: Config) -> Result:
        """Replay the source under a config. Raises Unreadable, and with a cap SecretUnavailable."""
        config = in_shadow(config)
        with suppress(OutOfOrder):
            return self._attempt(config)
        return self._attempt(config)

    def _attempt(self, config: Config) -> Result:
        if self.cap is None:
            return self._replay(_without_history(config), EstimatedCalls(self.reply_tokens))
        # No money is spent on a source that turns out to be unreadable, or has to be started again.
        for _ in self.source.open(TagMaker(config), ReadProgress(self.on_progress)).moments():
            pass
        with RealCalls(self.cap.usd, self.cap.tokens) as spending:
            return self._replay(config, spending)

    def _replay(self, config: Config, spending: ModelCalls) -> Result:
        maker, progress = TagMaker(config), ReadProgress(self.on_progress)
        source = self.source.open(maker, progress)

        async def rehearse(loop: VirtualLoop, moments: Iterable[Moment]) -> Result:
            trends = Trends() if self.keeps_trends else None
            record = BacktestRecord(self.keeps_firings, source.labels is not None, trends)
            plant = StandInPlant(config, maker, loop)
            plant.results |= self.results
            async with rehearsal(config, loop, plant, spending.open) as gateway:
                with ExitStack() as taps:
                    if record.wants_firings:
                        for name in config.pipelines:
                            taps.enter_context(gateway.live.tap(name, TRIGGER, partial(record.fired, name)))
                    gateway.writes.on_change.append(record.proposed)
                    _replay_writes(source.writes(), gateway, loop.origin)
                    _end_at_unknown_answers(gateway, config, spending.is_estimate, self.results)
                    rates = DailyRates(gateway, spending, loop.origin, source.marks_gaps)
                    count = await _feed(moments, progress.new_tags, loop, gateway, trends, rates)
                return Tally(
                    config,
                    gateway,
                    self.source.name,
                    source.labels,
                    source.report(),
                    record,
                    spending,
                    rates,
                    count,
                    self.results,
                ).result()

        with closing(source.moments()) as moments:
            if (first := next(moments, None)) is None:
                raise Unreadable("has no row with a time; name the right column with --time-column")
            loop = VirtualLoop(origin=first[0])
            return loop.run(rehearse(loop, chain([first], moments)))


def _without_history(config: Config) -> Config:
    """Only a model's tools would read it, and an estimate calls no model."""
    return config.model_copy(update={"history": config.history.model_copy(update={"exclude": ["*"]})})


async def _feed(
    moments: Iterable[Moment],
    new_tags: list[Tag],
    loop: VirtualLoop,
    gateway: Gateway,
    trends: Trends | None,
    rates: DailyRates,
) -> int:
    """Returns the count of samples. It enters the loop only when something is due."""
    time, origin, count = loop.origin, loop.origin, 0
    entries = gateway.config.tags
    unheard: set[str] = set()  # the tags whose first value stands for the state found on connecting
    deliver: Deliver = gateway.lane.deliver
    for link in gateway.connections.links.values():
        if link.gate:
            deliver = partial(link.gate.deliver, deliver)

    async def begin_gap(since: float) -> None:
        await loop.advance_to(since - origin)  # what the last samples cause is no part of it
        rates.begin_gap(since)

    for time, samples in moments:
        if (silent_since := rates.pass_to(time)) is not None:
            await begin_gap(silent_since)
        steady = time - origin
        if steady >= loop.idle_until:
            await loop.advance_to(steady)
        elif steady > loop.steady:
            loop.steady = steady
        if new_tags:
            unheard.update(tag.name for tag in new_tags if entries[tag.entry].is_found_on_connecting)
            new_tags.clear()
        if unheard:
            for sample in samples:
                if sample.tag.name in unheard and sample.quality != "bad":
                    unheard.remove(sample.tag.name)
                    sample.initial = True
        if rates.open_gap and any(sample.quality != "bad" and not sample.historical for sample in samples):
            rates.end_gap()
        count += (together := len(samples))
        is_alone = together == 1 and not samples[0].historical
        deliver(samples if is_alone else [samples], Instant(time, steady))
        if trends:
            trends.add(samples)
        if (not samples or samples[0].quality == "bad") and not rates.open_gap and rates.is_all_bad():
            await begin_gap(time)
    await loop.advance_to(time - origin)
    rates.end_gap()
    return count


def _replay_writes(writes: Iterable[Write], gateway: Gateway, origin: float) -> None:
    for write in writes:
        assert write.sent
        sent = write.sent.wall - origin
        gateway.timers.at(sent - _CLOCK_LAG, partial(gateway.writes.replay, write))
        gateway.timers.at(sent, partial(gateway.own_writes.replay, write))


def _end_at_unknown_answers(
    gateway: Gateway, config: Config, is_estimate: bool, canned: Collection[str]
) -> None:
    for name, pipeline in gateway.live.items():
        for node in unknown_answers(config, name, is_estimate, canned):
            step = pipeline.steps[node]
            step.routes, step.on_error = dict.fromkeys(step.routes, ()), ()
