"""Makes a backtest's result from the gateway's own counters."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from gateway.backtest.daily_rates import DailyRates
from gateway.backtest.models import NOT_ASKED, CallTotals, ModelCalls
from gateway.backtest.record import BacktestRecord, unknown_answers
from gateway.backtest.result import (
    Cost,
    NodeResult,
    PipelineResult,
    Proposal,
    Result,
    ScoreResult,
    Summary,
    in_zone,
)
from gateway.backtest.scoring import Labels, score
from gateway.backtest.source import SourceReport
from gateway.config.model import Config
from gateway.config.problems import counted
from gateway.core.selection import Selection
from gateway.runtime.gateway import Gateway
from gateway.runtime.pipeline import Pipeline
from gateway.tags.calculated.settings import is_calculated, sources_of
from gateway.triggers.tagged import some_of


@dataclass(frozen=True)
class Tally:
    """All that a finished replay has counted."""

    config: Config
    gateway: Gateway
    source_name: str
    labels: Labels | None
    report: SourceReport
    record: BacktestRecord
    spending: ModelCalls
    rates: DailyRates
    samples: int
    canned: Collection[str]
    """The functions that were given a result."""

    def result(self) -> Result:
        report, record = self.report, self.record
        self.gateway.lane.tally()
        summary = Summary(
            file=self.source_name,
            reading=report.reading,
            history=report.history,
            start=self._time(self.rates.start),
            end=self._time(self.rates.end),
            gap_seconds=round(self.rates.gap_seconds, 3),
            samples=self.samples,
            tags=len(report.tags),
            unused_columns=report.unused,
            bad_cells=sum(cells.count for cells in report.bad_cells),
            bad_cells_by_tag=sorted(report.bad_cells, key=lambda cells: -cells.count),
            skipped_rows=report.skipped_rows,
            sorted=report.is_sorted,
            pipelines=[self._pipeline(pipeline) for pipeline in self.gateway.live.values()],
            model=self._cost(self.spending.total, self.rates.usd()),
            writes=dict(record.write_states),
            proposals=[
                Proposal(
                    self._time(w.created.wall),
                    w.caller.pipeline,
                    w.function,
                    w.value,
                    w.state,
                    w.reason,
                    w.detail,
                )
                for w in record.proposals
            ],
            notes=[
                *report.notes,
                *self._notes_on_tags(),
                *self._notes_on_pipelines(),
                *self._notes_on_spending(),
            ],
        )
        faults = self.labels.faults if self.labels else []
        return Result(summary, record.firings, record.summaries, faults, record.trends, report.zone)

    def _time(self, wall: float) -> datetime:
        return in_zone(wall, self.report.zone)

    def _cost(self, usage: CallTotals, usd_per_day: float | None) -> Cost:
        return Cost(usage.calls, usage.tokens, usage.usd, usd_per_day, self.spending.is_estimate)

    def _pipeline(self, pipeline: Pipeline) -> PipelineResult:
        name = pipeline.name
        unknown = unknown_answers(self.config, name, self.spending.is_estimate, self.canned)
        upstream = pipeline.settings.graph().upstream
        nodes = []
        for step in pipeline:
            is_beyond = not step.received and not upstream.get(step.name, set()).isdisjoint(unknown)
            usage = self.spending.by_node.get((name, step.name))
            dropped = {why: count for why, count in step.drops.counts.items() if why != NOT_ASKED}
            nodes.append(
                NodeResult(
                    name=step.name,
                    type=step.kind,
                    received=None if is_beyond else step.received,
                    passed=None if is_beyond or step.name in unknown else step.sent,
                    dropped=dropped,
                    last_error=step.drops.last if dropped else None,
                    model=self._cost(usage, self.rates.usd_of_node(name, step.name)) if usage else None,
                )
            )
        runs = {status: count for status, count in self.gateway.runs.counts(name).items() if count}
        firings = pipeline.entrance.sent
        return PipelineResult(name, firings, self.rates.firings(name), runs, nodes, self._score(pipeline))

    def _score(self, pipeline: Pipeline) -> ScoreResult | None:
        if self.labels is None or not pipeline.settings.trigger.selectors():
            return None
        faults = self.labels.faults
        scored = score(self.record.alarms[pipeline.name], faults)
        delays = [round(delay, 3) for delay in scored.delays]
        return ScoreResult(len(faults), scored.caught, scored.missed, scored.false, delays)

    def _notes_on_tags(self) -> Iterator[str]:
        if seconds := round(self.rates.gap_seconds):
            gaps = timedelta(seconds=seconds)
            yield f"Long gaps with no data came to {gaps}. The figures a day are of the rest of the time."
        if aged := self.gateway.lane.aged:
            yield f"A tag turned bad {counted(aged, 'time')} because no sample came within its maxAge."
        for link in self.gateway.connections.links.values():
            if link.gate and link.gate.last_objection:
                yield f"Tags were bad for some or all of the time, since {link.gate.last_objection}."
        watched = [each for p in self.gateway.live.values() for each in (p.selection, Selection(p.gate_tags))]
        wanted = (s.tag.name for s in self.gateway.tags if any(s.tag in selection for selection in watched))
        if calculated := [name for name in self.report.unused if is_calculated(name, self.config.tags)]:
            yield f"Calculated afresh, whatever the data has under that name: {some_of(calculated)}."
        if missing := [name for name in sources_of(wanted, self.config.tags) if name not in self.report.tags]:
            where = "history" if self.report.history else "the file"
            yield f"Watched by a trigger, but not in {where}: {some_of(missing)}."

    def _notes_on_pipelines(self) -> Iterator[str]:
        if self.canned:
            yield f"Not called, and given the same result every time: {some_of(list(self.canned))}."
        for name, pipeline in self.gateway.live.items():
            trigger, now = pipeline.trigger, self.gateway.clock.now()
            if not pipeline.entrance.sent and (why := trigger.why_not_watching(now) or trigger.explain(now)):
                yield f"{name} never fired. At the end: {why}"
            for node in unknown_answers(self.config, name, self.spending.is_estimate, self.canned):
                if pipeline.settings.nodes[node].successors():
                    yield f"The answer of {name}.{node} is not known, so later nodes were not run or costed."

    def _notes_on_spending(self) -> Iterator[str]:
        if refused := self.spending.calls_past_cap:
            calls = counted(refused, "call")
            yield f"The cap held back {calls}, so the costs are too low; raise --max-usd or --max-tokens."
        for name in self.spending.by_account:
            ceiling = self.config.accounts[name].daily_usd
            if (self.rates.usd_of_account(name) or 0) > ceiling:
                yield f"At this rate account {name} would reach its ${ceiling:g} a day, and calls would fail."
