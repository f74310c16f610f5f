"""Functions that change something. All they can do is propose it to the executor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from connectors.contract import Json
from gateway.core.calls import Answer, Caller, Effect
from gateway.core.failure import Failure
from gateway.functions.schemas import REASON, check_arguments
from gateway.writes.operation import Operation

if TYPE_CHECKING:
    from gateway.writes.executor import Executor


def forbidden(caller: Caller, function: str) -> Failure:
    return Failure("FORBIDDEN", f"{caller.identity.name} holds no role that may execute {function}")


@dataclass(frozen=True)
class Proposer:
    """A function from the config. Its Operation checks the arguments, as it must an approver's edit."""

    name: str
    description: str
    input_schema: Mapping[str, Json]
    executor: "Executor"
    only_sets_values: bool = False
    changes_world = True

    async def call(self, arguments: Mapping[str, Json], caller: Caller) -> Answer:
        if not caller.identity.may_execute(self.name):
            raise forbidden(caller, self.name)
        answer = await _propose(self.executor, self.name, arguments, caller)
        return replace(answer, only_sets_values=self.only_sets_values)


class Proposing:
    """A built-in tool. An input called `reason` is also shown to the approver as the reason."""

    changes_world = True

    def __init__(
        self,
        effect: Effect,
        description: str,
        input_schema: Mapping[str, Json],
        executor: "Executor",
        permitted: Callable[[Caller, Mapping[str, Json]], bool],
    ) -> None:
        self.name = effect.name
        self.description = description
        self.input_schema = input_schema
        self._executor = executor
        self._permitted = permitted
        executor.register(Operation(effect.name, self._accept, prepare=effect.prepare))

    async def call(self, arguments: Mapping[str, Json], caller: Caller) -> Answer:
        check_arguments(self.input_schema, arguments)
        if not self._permitted(caller, arguments):
            raise Failure("FORBIDDEN", f"{caller.identity.name} may not call {self.name} with these inputs")
        return await _propose(self._executor, self.name, arguments, caller)

    def _accept(self, arguments: Mapping[str, Json]) -> dict[str, Json]:
        return without_reason(arguments, self.input_schema)


def takes_reason(schema: Mapping[str, Json]) -> bool:
    """Whether `reason` is only for the approver, and not an input that the config declares."""
    return bool(schema.get("properties", {}).get("reason") == REASON)


def without_reason(arguments: Mapping[str, Json], schema: Mapping[str, Json]) -> dict[str, Json]:
    """Two proposals that differ only in what they tell the approver are the same proposal."""
    return {name: value for name, value in arguments.items() if name != "reason" or not takes_reason(schema)}


async def _propose(executor: "Executor", name: str, arguments: Mapping[str, Json], caller: Caller) -> Answer:
    write = await executor.propose(name, arguments, str(arguments.get("reason") or ""), caller)
    return Answer(write.for_model(), write.id)
