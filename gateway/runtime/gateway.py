"""Builds the gateway's parts, and starts, reloads and stops them in the right order."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeAlias

from gateway.agent.history_tools import HistoryTools
from gateway.agent.plant_tools import PlantTools
from gateway.agent.plant_view import PlantView
from gateway.agent.service import Agents
from gateway.config.model import Config
from gateway.config.versions import version_of
from gateway.core.calls import Caller, Function
from gateway.core.clock import Instant, SystemClock
from gateway.core.message import Message
from gateway.core.selection import Selection
from gateway.core.version import Version
from gateway.functions.build import build_functions
from gateway.functions.workflows import Workflows
from gateway.history.lookup import TagFinder
from gateway.history.service import LiveHistory
from gateway.nodes.services import Services
from gateway.notify.losses import LossReports
from gateway.notify.notifier import Notifier
from gateway.notify.reviews import Reviews
from gateway.notify.standing import StandingProblems
from gateway.runtime.announcements import Announcements
from gateway.runtime.connections import Connect, Connections, connect_for_real
from gateway.runtime.deployment_log import DeploymentLog
from gateway.runtime.downtime import Downtime
from gateway.runtime.families import Families
from gateway.runtime.fault_watch import FaultWatch
from gateway.runtime.group_commit import GroupCommit
from gateway.runtime.held_values import HeldValues
from gateway.runtime.historian_gaps import HistorianGaps
from gateway.runtime.journal_care import answer_setbacks, answer_stop_request
from gateway.runtime.lane import Lane
from gateway.runtime.lead_ups import LeadUps, hand_over_lead_ups, read_lead_ups
from gateway.runtime.learning import Learning
from gateway.runtime.live_pipelines import LivePipelines
from gateway.runtime.missing_fields import MissingFields
from gateway.runtime.outbox import BrokerOutbox
from gateway.runtime.own_writes import OwnWrites
from gateway.runtime.plant_views import view_of
from gateway.runtime.running_step import RunningStep
from gateway.runtime.runs import SHOW_WITHIN, RunEngine
from gateway.runtime.status import StatusReport
from gateway.runtime.step_state import StepState
from gateway.runtime.tasks import without_group
from gateway.runtime.timer_driver import TimerDriver
from gateway.runtime.unheard_tags import UnheardTags
from gateway.runtime.vain_comparisons import VainComparisons
from gateway.runtime.write_setup import write_setup
from gateway.store.runs import RunLog
from gateway.store.store import Store
from gateway.tags.table import TagTable
from gateway.writes.executor import Executor

MakeAgents: TypeAlias = Callable[[Store, Executor, Sequence[Function]], Agents]
_LOOK_AT_BUTTONS = 0.05
CALCULATED = "(calculated)"
"""Stands for a pipeline's name where the state of calculated tags is kept."""


class Gateway:
    """The running whole. Hand on the part that is needed, not the gateway.

    A reload replaces `config` and `functions`. Every other part lasts as long as the gateway does.
    """

    def __init__(
        self,
        store: Store,
        config: Config,
        connect: Connect = connect_for_real,
        make_agents: MakeAgents = Agents,
        tags: TagTable | None = None,
    ) -> None:
        """A rehearsal gives stand-ins for the plant and the models, and an empty table for its plant."""
        self.store = store
        self.clock = store.clock
        self.config = config
        self.functions: dict[str, Function] = {}
        self.tags = TagTable() if tags is None else tags
        self.reloading = asyncio.Lock()
        self._tasks = asyncio.TaskGroup()
        self._timer_driver = TimerDriver(self.clock)
        self.timers = self._timer_driver.timers

        self.notifier = Notifier(store)
        self.problems = StandingProblems(self.notifier)
        report = self.problems.report
        self._commits = GroupCommit(store.state, self.notifier.transaction)
        self._losses = LossReports(
            self.notifier, self.timers, self.clock, partial(self._commits.changed, SHOW_WITHIN)
        )
        announce, downtime = Announcements(self.notifier, self._losses), Downtime()
        self.live = LivePipelines(self.tags, downtime, self.timers, self._commits, report)
        self.writes = Executor(store, self.tags, report, self.live.is_outdated)

        is_live = isinstance(self.clock, SystemClock)
        self.history = LiveHistory(store.state.path.parent, self.clock, self.tags, report, durable=is_live)
        self.tag_lookup = TagFinder(self.history, self.tags.get)
        self.own_writes = OwnWrites(self.writes, self.tags, self.current_config)
        self.learning = Learning(self.live, self.history, self.own_writes, self.clock)

        self.plant_tools = [
            *PlantTools(self.tags, self.writes, self.clock, self._view_of).tools(),
            *HistoryTools(self.tag_lookup, self.writes, self.clock, self._view_of).tools(),
        ]
        self.agents = make_agents(store, self.writes, self.plant_tools)
        self.reviews = Reviews(store, self.notifier, self.writes.audit.record)
        self.run_log = RunLog(store.state)
        self._held_values = HeldValues(self.tags, downtime, self.clock)
        self.runs = RunEngine(
            store,
            self.live,
            self._commits,
            self.timers,
            self._held_values,
            self.writes.proposed_by,
            self.agents.is_available,
        )
        self.workflows = Workflows(self.writes, self.run_log, self.reviews, self.runs)

        self._families = Families(self.tags, self._losses)
        self.lane = Lane(
            self.tags,
            self._families,
            self.live.wiring(CALCULATED, {}),
            downtime,
            self.history.recorder,
            self.timers,
            self.writes.observe,
            report,
        )
        self.connections = Connections(
            store, self.tags, self.lane, self.timers, self._commits, connect, announce.link_changed, report
        )
        self._gaps = HistorianGaps(store, self.connections, self._commits)
        self.runs.on_admitted.append(self._save_totals)
        self._step_state = StepState(self._steps)
        self._deployments = DeploymentLog()

        self.faults = FaultWatch(
            self.problems,
            self._losses,
            self.notifier,
            self.agents,
            self.connections,
            self._commits,
            self._steps,
            [
                UnheardTags(self.tags, self.live, self.problems, self._losses).look,
                MissingFields(self.tags, self._losses).look,
                VainComparisons(self.tags, self.current_config, self.problems).look,
            ],
        )
        self.status_report = StatusReport(
            self.current_config,
            self.clock.now(),
            store,
            self._commits,
            self.connections,
            self.tags,
            self.lane,
            self.live,
            self.runs,
            self.writes,
            self.notifier,
            self.problems,
        )
        self.status, self.pipelines = self.status_report.of_gateway, self.status_report.of_pipelines
        self._subscribe(announce)

    def current_config(self) -> Config:
        """For a part that must follow reloads."""
        return self.config

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run while the block lasts. Leaving it finishes the writes in flight and saves every buffer."""
        with without_group():
            async with self._tasks:
                # Losses come after runs, which report what they have shed as they are staged.
                kept = self._step_state, self.runs, self._losses, self._deployments
                services = [self._tasks.create_task(self._commits.run(kept))]
                try:
                    await self._step_state.load(self.store.state)
                    await self.runs.load()
                    await self._configure(self.config)
                    await self.notifier.recover()
                    await self._losses.load(self.store.state)
                    await self.writes.recover()
                    await answer_stop_request(self.store.journal.path.parent, self.writes)
                    await answer_setbacks(self.store.journal, self.writes, self.notifier)
                    services += [
                        self._tasks.create_task(s.run()) for s in (self.writes, self.notifier, self.reviews)
                    ]
                    services.append(self._tasks.create_task(self.history.run(self.timers)))
                    await self.runs.recover()
                    await self._gaps.mark_crash()
                    services.append(self._tasks.create_task(self._gaps.run()))
                    self.connections.open(self._tasks)
                    yield
                finally:
                    try:
                        await self._stop()
                    finally:
                        await self.history.close()
                    for task in services:
                        task.cancel()

    async def reload(self, config: Config) -> None:
        """Take up another config. Connections and pipelines that it has not changed carry on."""
        self.faults.look()
        await self._configure(config)
        self.connections.open(self._tasks)
        self.faults.look()

    def _subscribe(self, announce: Announcements) -> None:
        self.writes.on_change += [announce.write_changed, lambda write: self.runs.wake(write.id)]
        self.writes.on_alert.append(announce.write_alert)
        self.reviews.on_decided.append(self.runs.wake)
        self.runs.on_ending.append(announce.run_ended)
        self.runs.on_shed.append(announce.run_shed)
        self.agents.on_budget_spent += [announce.budget_spent, lambda _: self.faults.look()]
        self.agents.on_outage_changed.append(self.faults.look)

    def _view_of(self, caller: Caller) -> PlantView:
        return view_of(caller, self.config, self.tags)

    def _steps(self) -> Iterator[RunningStep]:
        yield from self.live.steps()
        yield self.lane.calculating
        yield self.lane.clock_saving

    def _start_run(self, step: RunningStep, message: Message, now: Instant) -> None:
        self.runs.enqueue(step, message, now)

    def _save_totals(self) -> None:
        """They go to disk with each run, so that none can fall back in a crash and pass a limit twice."""
        self.lane.calculating.runs_started += 1

    async def _configure(self, config: Config) -> None:
        plan = await self.connections.plan(config)
        await self.agents.configure(config.accounts, config.budget, config.files)
        lead_ups = await read_lead_ups(config, self.live, self.history, self.clock.now())
        while any(self._loses_address(tag, config) for tag in self.writes.pressed_tags()):
            await asyncio.sleep(_LOOK_AT_BUTTONS)  # or it could never be released
        await self.connections.close(keeping=plan)

        # No await from here on, so that no sample or run sees half of each config.
        now = self.clock.now()
        self.config = config
        for connection in self.connections.adopt(plan):
            self.lane.link_down(connection, "a reload has changed it", now)
        self.connections.tell_needs(config)
        self.tags.configure(config.tags, now)
        self.lane.calculator.configure(now)
        self.history.configure(config.history)
        self.tag_lookup.excluded = Selection(config.history.exclude)
        databases = {name: each for name, link in plan.links.items() if (each := link.connector.queries)}
        self.functions = build_functions(config.functions, self.tags, self.writes, databases)
        self.workflows.configure(config.pipelines)
        setup = write_setup(
            config, self.functions.values(), self.agents.file_tools, self.workflows.starts.values()
        )
        connectors = {name: link.connector for name, link in plan.links.items()}
        self.writes.configure(setup, connectors)
        self._held_values.round_trips = {name: c.round_trip for name, c in connectors.items() if c.round_trip}
        outboxes = {name: outbox.store for name, outbox in self.connections.outboxes_of(BrokerOutbox).items()}
        self.notifier.configure(config.notifications, outboxes, config.http.console_url)
        versions = {name: version_of(config, name) for name in config.pipelines}
        self._deployments.note(config, setup, versions, now)
        self._commits.changed(SHOW_WITHIN)
        self._replace_pipelines(config, versions, lead_ups, now)

    def _loses_address(self, tag: str, config: Config) -> bool:
        """Whether a tag may lead elsewhere, or nowhere, under another config."""
        sample, old = self.tags.get(tag), self.tags.settings_of(tag)
        if sample is None or old is None or config.tags.get(sample.tag.entry) != old:
            return True
        return config.connections[old.connection].endpoint != self.config.connections[old.connection].endpoint

    def _replace_pipelines(
        self, config: Config, versions: Mapping[str, Version], lead_ups: LeadUps, now: Instant
    ) -> None:
        services = Services(
            self.clock,
            self.connections.outboxes_of(BrokerOutbox),
            self._gaps.outlets(),
            self.functions,
            self.workflows,
            self.agents,
            self.writes,
            self.reviews,
            self.notifier,
        )
        self.lane.tally()
        old_steps = set(self._steps())
        edited = self.live.replace(config.pipelines, services, self._start_run)
        hand_over_lead_ups(lead_ups, self.live, now)
        new = [step for step in self._steps() if step not in old_steps]
        retired = old_steps.difference(self._steps())
        for step in retired:
            self._step_state.retire(step)
        self.timers.cancel_those_of(retired)
        self.own_writes.configure(self.live.values())
        self.runs.configure(config.roles, versions)
        self._step_state.hand_over([self.lane.clock_saving, *new, self.lane.calculating], now)
        limits = config.family_limits(self.tags.families)
        self.lane.configure(list(self.live.values()), self.writes.watched_tags(), limits, now)
        for step in new:
            step.behaviour.start(now)
        self.learning.begin([each for each in edited if each.entrance not in old_steps], self._tasks)
        self.lane.catch_up(edited, now)
        self.lane.calculator.start(now)
        self.lane.clock_saving.behaviour.start(now)
        for link in self.connections.links.values():
            link.offer_alarms()
        self._families.forget_excess_state(now)

    async def _stop(self) -> None:
        self._timer_driver.stop()
        self.learning.stop()
        await self.runs.close()
        await self.writes.drain()
        self.faults.look()
        self._losses.tell_all()
        await self.notifier.keep_over_stop()
        for link in self.connections.links.values():
            link.close()
        await self._gaps.mark_stop()
        await self.connections.close()
        self.lane.calculator.stop(self.clock.now())
        for step in self._steps():
            step.change_all()
        await self._commits.flush()
        await self.agents.close()
