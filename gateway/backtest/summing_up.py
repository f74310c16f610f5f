"""From the gateway's own counters at the end of a backtest to its result."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from gateway.agent.budgets import DAY
from gateway.backtest.export.reader import Export
from gateway.backtest.models import NOT_ASKED, CallTotals, Spending
from gateway.backtest.record import Record, unknown_answers
from gateway.backtest.result import (
    BadCells,
    Cost,
    NodeResult,
    PipelineResult,
    Proposal,
    Result,
    ScoreResult,
    Summary,
)
from gateway.backtest.scoring import score
from gateway.config.graph import Graph
from gateway.config.model import Config
from gateway.config.problems import counted
from gateway.runtime.gateway import Gateway
from gateway.runtime.pipeline import Pipeline
from gateway.tags.calculated.settings import is_calculated, sources_of
from gateway.triggers.tagged import some_of


@dataclass(frozen=True)
class Ending:
    config: Config
    gateway: Gateway
    export: Export
    record: Record
    spending: Spending
    start: float
    end: float
    samples: int
    unordered_at: int | None
    """The first line that was out of order."""

    def result(self) -> Result:
        export, record = self.export, self.record
        all_cells = list(export.every_tag())
        bad = [BadCells(c.tag.name, c.bad_cells, *c.first_bad) for c in all_cells if c.first_bad]
        aged = self.gateway.lane.tally() - self.samples
        summary = Summary(
            file=str(export.path),
            start=self._time(self.start),
            end=self._time(self.end),
            samples=self.samples,
            tags=len({tag_cells.tag for tag_cells in all_cells}),
            unused_columns=export.unused,
            bad_cells=sum(cells.count for cells in bad),
            bad_cells_by_tag=sorted(bad, key=lambda cells: -cells.count),
            skipped_rows=export.skipped_rows,
            sorted=self.unordered_at is not None,
            pipelines=[self._pipeline(pipeline) for pipeline in self.gateway.live.values()],
            model=self._cost(self.spending.total),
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
            notes=[*self._notes_on_file(aged), *self._notes_on_pipelines(), *self._notes_on_spending()],
        )
        faults = export.labels.faults if export.labels else []
        return Result(summary, record.firings, faults, record.trends, export.options.timezone)

    def _time(self, wall: float) -> datetime:
        return datetime.fromtimestamp(wall, self.export.options.timezone)

    def _per_day(self, amount: float | None) -> float | None:
        return None if amount is None or self.end == self.start else amount * DAY / (self.end - self.start)

    def _cost(self, usage: CallTotals) -> Cost:
        return Cost(usage.calls, usage.tokens, usage.usd, self._per_day(usage.usd), self.spending.is_estimate)

    def _pipeline(self, pipeline: Pipeline) -> PipelineResult:
        name = pipeline.name
        unknown = unknown_answers(self.config, name, self.spending.is_estimate)
        upstream = Graph({key: node.successors() for key, node in pipeline.settings.nodes.items()}).upstream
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
                    model=self._cost(usage) if usage else None,
                )
            )
        runs = {status: count for status, count in self.gateway.runs.counts(name).items() if count}
        firings = pipeline.entrance.sent
        return PipelineResult(name, firings, self._per_day(firings), runs, nodes, self._score(pipeline))

    def _score(self, pipeline: Pipeline) -> ScoreResult | None:
        if self.export.labels is None or not pipeline.settings.trigger.selectors():
            return None
        faults = self.export.labels.faults
        scored = score(self.record.alarms[pipeline.name], faults)
        delays = [round(delay, 3) for delay in scored.delays]
        return ScoreResult(len(faults), scored.caught, scored.missed, scored.false, delays)

    def _notes_on_file(self, aged: int) -> Iterator[str]:
        export, all_cells = self.export, list(self.export.every_tag())
        if export.skipped_rows:
            rows = counted(export.skipped_rows, "row")
            yield f"Skipped {rows} without a time, first at line {export.first_skipped}."
        if self.unordered_at:
            hint = (
                " If the clocks went back there, give --timezone." if export.options.timezone is UTC else ""
            )
            yield f"Line {self.unordered_at} goes back in time, so the rows were sorted.{hint}"
        if aged:
            yield f"A tag turned bad {counted(aged, 'time')} because no row came within its maxAge."
        for link in self.gateway.connections.links.values():
            if link.gate and link.gate.last_objection:
                yield f"Tags were bad for some or all of the time, since {link.gate.last_objection}."
        if texts := [tag_cells.tag.name for tag_cells in all_cells if tag_cells.has_text]:
            yield f"Read as text: {some_of(texts)}."
        scaled = [tag_cells.tag.name for tag_cells in all_cells if tag_cells.settings.scale]
        if scaled and export.options.values is None:
            yield f"Taken as already scaled: {some_of(scaled)}. If they are raw, give --values raw."
        present = {tag_cells.tag.name for tag_cells in all_cells}
        watched = [pipeline.selection for pipeline in self.gateway.live.values()]
        wanted = (s.tag.name for s in self.gateway.tags if any(s.tag in selection for selection in watched))
        if calculated := [name for name in export.unused if is_calculated(name, self.config.tags)]:
            yield f"Calculated afresh, whatever the data has under that name: {some_of(calculated)}."
        if missing := [name for name in sources_of(wanted, self.config.tags) if name not in present]:
            yield f"Watched by a trigger, but not in the file: {some_of(missing)}."

    def _notes_on_pipelines(self) -> Iterator[str]:
        for name, pipeline in self.gateway.live.items():
            if not pipeline.entrance.sent and (why := pipeline.trigger.explain(self.gateway.clock.now())):
                yield f"{name} never fired. At the end: {why}"
            for node in unknown_answers(self.config, name, self.spending.is_estimate):
                if pipeline.settings.nodes[node].successors():
                    yield f"The answer of {name}.{node} is not known, so later nodes were not run or costed."

    def _notes_on_spending(self) -> Iterator[str]:
        if refused := self.spending.calls_past_cap:
            calls = counted(refused, "call")
            yield f"The cap held back {calls}, so the costs are too low; raise --max-usd or --max-tokens."
        for name, usage in self.spending.by_account.items():
            ceiling = self.config.accounts[name].daily_usd
            if (self._per_day(usage.usd) or 0) > ceiling:
                yield f"At this rate account {name} would reach its ${ceiling:g} a day, and calls would fail."
