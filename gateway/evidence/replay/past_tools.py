"""The live tools and functions, made to answer as of a past run's moment, or else to say that they cannot."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeAlias

from connectors.contract import Json
from gateway.agent import file_tools, history_tools
from gateway.agent.history_tools import HistoryTools
from gateway.agent.plant_tools import PlantTools
from gateway.backtest.rehearsal import goes_outside
from gateway.backtest.stand_in_plant import StandInPlant
from gateway.config.model import Config
from gateway.core.calls import Answer, Caller, Function
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.selection import Selection
from gateway.evidence.replay.comparison import OF_THE_MOMENT, Proposal, Unanswered
from gateway.evidence.replay.past_files import PastFiles
from gateway.evidence.replay.past_plant import NOT_KNOWN, PastPlant, Unanswerable
from gateway.evidence.replay.past_run import Entry, NotReplayable, PastRun, error_of, samples_in
from gateway.functions.proposing import without_reason
from gateway.functions.reading import ReadSettings
from gateway.functions.schemas import check_arguments
from gateway.history.lookup import TagFinder
from gateway.nodes.tool import ToolSettings
from gateway.runtime.gateway import Gateway
from gateway.runtime.plant_views import view_of
from gateway.tags.calculated.settings import with_inputs
from gateway.triggers.tagged import some_of
from gateway.writes.record import Write, abridged

_WHAT_IT_ASKS = ("connection", "query", "url", "method", "body", "argv", "locked")
"""The settings that decide what a look-up answers."""
_OUTSIDE_FAULTS = ("CALL_FAILED", "TIMEOUT", "FILE_ERROR", "NOT_FOUND")
_OF_THE_READINGS = ("INTERLOCK", "BAD_QUALITY", "STEP")
"""Refusals that rest on the values of tags."""
_READ_FILE, _GLOB_FILES, _GREP_FILES, _WRITE_FILE, _EDIT_FILE = file_tools.TOOL_NAMES


@dataclass(frozen=True)
class _StoppedClock:
    """A clock that stays at the run's moment."""

    instant: Instant

    def now(self) -> Instant:
        return self.instant


@dataclass(frozen=True)
class _Call:
    """One call of a tool or a function in the replay."""

    function: Function
    arguments: Mapping[str, Json]
    caller: Caller

    @property
    def node(self) -> str:
        return self.caller.node or ""

    async def make(self) -> Answer:
        return await self.function.call(self.arguments, self.caller)

    def is_same_as(self, name: str, arguments: Json) -> bool:
        meant = partial(without_reason, schema=self.function.input_schema)
        is_call = name == self.function.name and isinstance(arguments, Mapping)
        return is_call and meant(arguments) == meant(self.arguments)


_Answering: TypeAlias = Callable[[_Call], Awaitable[Answer]]


class PastTools:
    """Takes over a rehearsed gateway's tools, and notes what the replayed run does with them."""

    def __init__(
        self,
        gateway: Gateway,
        plant: StandInPlant,
        past: PastRun,
        history: PastPlant,
        files: PastFiles | None,
        config: Config,
        live: Config,
    ) -> None:
        self.proposals: list[Proposal] = []
        self.unanswered: list[Unanswered] = []
        self._gateway, self._plant, self._past, self._history = gateway, plant, past, history
        self._files, self._config, self._live = files, config, live
        self.has_gaps = False
        """Whether the run had to go on without something that it would have had live."""
        self.made: dict[str, Write] = {}
        """By id, the write behind each of `proposals`."""
        self._used: list[Entry] = []
        view, log = partial(view_of, config=config, tags=gateway.tags), gateway.agents.write_log
        lookup = TagFinder(history, gateway.tags.get)
        lookup.excluded = Selection(live.history.exclude)
        # The rehearsal's own clock moves on while it waits, and history must not follow it.
        readers = HistoryTools(lookup, log, _StoppedClock(gateway.clock.now()), view).tools()
        self._readers = {
            tool.name: tool
            for tool in (*PlantTools(gateway.tags, log, gateway.clock, view).tools(), *readers)
        }
        gateway.writes.on_change.append(self._note_write)
        gateway.agents.adapt_tool = self._built_in_as_of
        gateway.functions.update({name: self._function_as_of(f) for name, f in gateway.functions.items()})

    def _function_as_of(self, function: Function) -> Function:
        """One of the config's."""
        settings = self._config.functions[function.name]
        if function.changes_world:
            return self._answered_by(self._propose, function)
        if isinstance(settings, ReadSettings):
            return self._answered_by(self._read_tags, function)
        return self._answered_by(self._look_up, function) if goes_outside(settings) else function

    def _built_in_as_of(self, tool: Function) -> Function:
        ways: dict[str, _Answering] = {
            **dict.fromkeys(history_tools.TOOL_NAMES, self._read_history),
            **dict.fromkeys((_GLOB_FILES, _GREP_FILES), self._search_files),
            **dict.fromkeys((_READ_FILE, _WRITE_FILE, _EDIT_FILE), self._use_file),
            "current_values": self._read_tags,
            **dict.fromkeys(("recent_writes", "list_pipelines"), _Call.make),
        }
        way = ways.get(tool.name, self._propose if tool.changes_world else self._ask_record)
        return self._answered_by(way, self._readers.get(tool.name, tool))

    def _answered_by(self, way: _Answering, function: Function) -> Function:
        async def answer(arguments: Mapping[str, Json], caller: Caller) -> Answer:
            call = _Call(function, arguments, caller)
            try:
                return await way(call)
            except Unanswerable as failure:
                self._note(call, failure.why)
                raise

        return replace(function, call=answer)

    async def _read_tags(self, call: _Call) -> Answer:
        """The new config says which tags. Their samples are those of the same call then, if there was one."""
        result = (await call.make()).result
        entry = self._recorded(call)
        is_current = entry and len(self._past.sent_before(entry)) == self._count_sent()
        then = {sample["tag"]: sample for sample in samples_in(entry.result)} if entry and is_current else {}
        samples = [then.get(sample["tag"], sample) for sample in samples_in(result)]
        if unknown := [sample["tag"] for sample in samples if sample.get("cause") == NOT_KNOWN]:
            self._note(call, f"no value is known of {some_of(unknown)}")
        return Answer(samples if isinstance(result, list) else {each["tag"]: each for each in samples})

    async def _read_history(self, call: _Call) -> Answer:
        if self._history.has_history:
            return await call.make()
        check_arguments(call.function.input_schema, call.arguments)
        return self._from_record(call, "history does not reach to that moment")

    async def _look_up(self, call: _Call) -> Answer:
        """The stand-in checks the caller's right and the inputs, and then fails for want of a result."""
        try:
            return await call.make()
        except Failure as failure:
            if failure.code != "CALL_FAILED":
                raise
        name = call.function.name
        if name in self._live.functions and _asks(self._live, name) != _asks(self._config, name):
            raise Unanswerable(f"{name} has been changed, so what it would have answered is not known")
        return self._from_record(call, "what lies outside the gateway cannot be asked about the past")

    async def _ask_record(self, call: _Call) -> Answer:
        """For `run_status`, and for any tool that has no better way."""
        check_arguments(call.function.input_schema, call.arguments)
        return self._from_record(call, "its answer at that moment cannot be worked out")

    async def _use_file(self, call: _Call) -> Answer:
        check_arguments(call.function.input_schema, call.arguments)
        assert self._files
        if self._files.fetch(call.arguments["path"]) or call.function.name == _WRITE_FILE:
            return await (self._propose(call) if call.function.changes_world else call.make())
        why = "the file, or the folder that it would be in, has changed since"
        if call.function.changes_world:
            raise Unanswerable(why)
        return self._from_record(call, why)

    async def _search_files(self, call: _Call) -> Answer:
        check_arguments(call.function.input_schema, call.arguments)
        assert self._files
        if self._files.fetch_matching(call.arguments.get("glob", "*")):
            return await call.make()
        with suppress(Unanswerable):
            return self._from_record(call, "")
        self._note(call, why := "files that have been changed or deleted since are left out")
        return Answer({"found": (await call.make()).result, "note": Unanswerable(why).message})

    async def _propose(self, call: _Call) -> Answer:
        """The real guard checks it. What the guard then knew and cannot know now comes from the record."""
        name, settings = call.function.name, self._config.functions.get(call.function.name)
        entry = self._recorded(call)
        same = self._same_write(call, entry)
        then = Answer(entry.result, same.id) if same and entry and "state" in entry.result else None
        if same and then and then.result.get("code") in OF_THE_MOMENT:
            self._note_write(same)
            return then
        self._plant.give_result(name, same and same.result)
        unsure = self._unsure_of(settings.guard_tags if settings else (), same)
        answer = await call.make()
        refusal_then = same.code if same and same.state == "refused" else None
        code = answer.result.get("code") or refusal_then
        if code == "STEP":
            stepped = {change.tag for change in self.made[answer.result["id"]].changes}
            unsure = [tag for tag in unsure if tag in stepped]
        if not (unsure and code in _OF_THE_READINGS) or answer.result.get("code") == refusal_then:
            return answer
        why = f"it cannot be checked, since what the guard would have read of {some_of(unsure)} is not known"
        proposal = self.proposals[-1]
        proposal.state, proposal.code, proposal.detail = "unchecked", None, why
        if same and refusal_then in _OF_THE_READINGS:
            proposal.state, proposal.code, proposal.detail = same.state, same.code, same.detail
        if then is None:
            raise Unanswerable(why)
        self._note(call, f"{why}. The model was told what it was told then")
        return then

    def _same_write(self, call: _Call, entry: Entry | None) -> Write | None:
        """What the same call came to then. A person may have edited it since."""
        for node, write in self._past.writes:
            is_named = entry is not None and entry.write == write.id
            if node == call.node and (is_named or call.is_same_as(write.function, write.arguments)):
                return write
        return None

    def _unsure_of(self, guard_tags: Sequence[str], same: Write | None) -> list[str]:
        """The tags that are not known, or that had moved on by the time that the run made this proposal."""
        then = self._past.readings_for(same) if same else {}

        def is_sure(tag: str) -> bool:
            sample = self._gateway.tags.get(tag)
            return then[tag] == (sample and sample.value) if tag in then else tag in self._history.known

        return [tag for tag in with_inputs(guard_tags, self._gateway.config.tags) if not is_sure(tag)]

    def _from_record(self, call: _Call, why_not: str) -> Answer:
        if (entry := self._recorded(call)) is None:
            raise Unanswerable(f"the run's record has no such call, and {why_not}")
        if entry.error:
            raise Failure(**entry.result["error"])
        return Answer(entry.result)

    def _recorded(self, call: _Call) -> Entry | None:
        """The same call in the record, unless it came after a write that the replay has not proposed."""

        def is_usable(entry: Entry) -> bool:
            error = error_of(entry.result)
            if entry.left_out or (entry.error and error and error["code"] not in _OUTSIDE_FAULTS):
                return False
            sent = (Proposal.of(call.node, write) for write in self._past.sent_before(entry))
            return all(any(new.is_for(old.function, old.value) for new in self.proposals) for old in sent)

        calls = [*self._past.calls(call.node), *self._calls_of_tool_node(call.node)]
        fitting = [entry for entry in calls if call.is_same_as(entry.name, entry.input) and is_usable(entry)]
        self._used += [entry for entry in fitting if entry not in self._used][:1]
        return next((entry for entry in reversed(self._used) if entry in fitting), None)

    def _calls_of_tool_node(self, node: str) -> list[Entry]:
        """The record has only a look-up's result, so its inputs are worked out from what it was given."""
        past, gateway = self._past, self._gateway
        pipeline, output = self._config.pipelines[past.run.pipeline], past.run.nodes.get(node)
        settings = pipeline.nodes[node]
        if not (output and isinstance(settings, ToolSettings)):
            return []
        function, now = gateway.functions[settings.function], gateway.clock.now()
        if function.changes_world or output["_metadata"].get("function") != function.name:
            return []
        try:
            inputs = settings.arguments(
                function, past.message_for(node, pipeline, now), gateway.tags.get, now
            )
        except (Failure, NotReplayable):
            return []
        names = list(past.run.nodes)
        sent = [w.sent.wall for by, w in past.writes if w.sent and by in names[: names.index(node)]]
        time = datetime.fromtimestamp(max([past.moment, *sent]) + 0.001, UTC)
        result, error = output["result"], error_of(output["result"])
        return [
            Entry(
                kind="tool",
                node=node,
                time=time,
                name=function.name,
                input=inputs,
                result=result,
                error=error,
            )
        ]

    def _count_sent(self) -> int:
        return sum(write.sent is not None for write in self.made.values())

    def _note_write(self, write: Write) -> None:
        if write.id not in self.made:
            proposal = Proposal.of(write.caller.node or "", write)
            proposal.state = "wouldBeSent" if write.state == "sending" else write.state
            self.proposals.append(proposal)
        self.made[write.id] = write

    def _note(self, call: _Call, why: str) -> None:
        self.has_gaps |= not call.function.changes_world  # a proposal counts as made all the same
        self.unanswered.append(
            Unanswered(
                call.node,
                call.function.name,
                abridged(without_reason(call.arguments, call.function.input_schema), 1000),
                why,
            )
        )


def _asks(config: Config, function: str) -> Json:
    return config.functions[function].model_dump(mode="json", include=set(_WHAT_IT_ASKS))
