"""The gateway's models, budgets, memories and built-in tools, as nodes and the API see them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeAlias

from connectors.contract import Json
from gateway.agent.account import Account
from gateway.agent.budgets import DAY, HOUR, Budget, Ledger
from gateway.agent.consultation import Consultation
from gateway.agent.file_tools import file_tools
from gateway.agent.memory import Memories
from gateway.agent.model import Model, ModelFactory
from gateway.agent.plant_tools import PlantTools
from gateway.agent.prices import Tokens
from gateway.agent.question import TurnLimits
from gateway.agent.settings import AccountSettings, BudgetSettings, FilesSettings
from gateway.agent.transcript import prune_transcripts, read_stored_value, read_transcript
from gateway.core.calls import Caller, Function
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.identity import Identity
from gateway.store.store import Store
from gateway.tags.table import TagTable

if TYPE_CHECKING:
    from gateway.writes.executor import Executor

WorkflowTools: TypeAlias = Callable[[Identity], Sequence[Function]]


async def connect(name: str, account: AccountSettings) -> Model:
    """The real thing. The SDK is slow to import, so that happens on a thread."""

    def build() -> Model:
        from gateway.agent.messages_api import MessagesApi

        return MessagesApi(name, account)

    return await asyncio.to_thread(build)


class Agents:
    def __init__(
        self, store: Store, tags: TagTable, executor: "Executor", models: ModelFactory = connect
    ) -> None:
        self.on_budget_spent: list[Callable[[str], None]] = []
        """Told, in a sentence, when a budget first refuses a call in its period."""
        self._store = store
        self._executor = executor
        self._connect = models
        self._ledger = Ledger(store.state, store.clock, self._announce)
        self._memories = Memories(store.state, store.clock)
        self._plant_tools = PlantTools(tags, executor, store.clock).tools()
        self._file_tools: list[Function] = []
        self._workflows: WorkflowTools = lambda _: ()
        self._accounts: dict[str, Account] = {}
        self._open_accounts: set[Account] = set()
        self._budget = Budget("gateway", DAY)
        self._node_budgets: dict[str, Budget] = {}

    async def configure(
        self,
        accounts: Mapping[str, AccountSettings],
        budget: BudgetSettings | None,
        files: FilesSettings | None,
        workflows: WorkflowTools,
    ) -> None:
        """Raises Failure, and then changes nothing."""
        if files and self._store.state.path.resolve().is_relative_to(files.folder.resolve()):
            raise Failure("FILE_ERROR", "files.folder holds the data directory; use a folder of its own")
        await self._ledger.load()
        self._accounts = {name: await self._open(name, settings) for name, settings in accounts.items()}
        budget = budget or BudgetSettings()
        self._budget = Budget("gateway", DAY, budget.daily_tokens, budget.daily_usd)
        self._node_budgets = {}
        self._file_tools = file_tools(files.folder, self._executor) if files else []
        self._workflows = workflows
        await self._close_unused()

    async def close(self) -> None:
        while self._open_accounts:
            await self._open_accounts.pop().model.close()

    async def prune(self, now: Instant, keep: float) -> None:
        await self._memories.prune(now)
        await prune_transcripts(self._store.state)
        await self._close_unused()

    async def spend(self) -> list[dict[str, Json]]:
        """`{scope, period, tokens, usd, tokenCeiling, usdCeiling, resets}` for each budget."""
        accounts = [account.budget for account in self._accounts.values()]
        return [self._ledger.report(b) for b in (self._budget, *accounts, *self._node_budgets.values())]

    async def transcript(self, run_id: str) -> list[Json]:
        """In order. Each entry has `node`, `turn`, `time` and a `kind`, which says what else it has.

        `prompt`: account, model, system, user, tools, remembered. `notice`: text. `value`: manifest.
        `reply`: content and stopReason, or error; tokens, costUsd, isWorstCase, durationMs.
        `tool`: name, input, result, error, durationMs. `leftOut` lists fields too large to keep.
        """
        return await read_transcript(self._store.state, run_id)

    async def stored_value(self, run_id: str, value_id: str) -> Json:
        return await read_stored_value(self._store.state, run_id, value_id)

    def built_in(self, names: Iterable[str], identity: Identity) -> list[Function]:
        tools = {t.name: t for t in (*self._workflows(identity), *self._plant_tools, *self._file_tools)}
        try:
            return [tools[name] for name in names]
        except KeyError as missing:
            raise Failure("TOOL_UNAVAILABLE", f"the config no longer offers the tool {missing}") from None

    @asynccontextmanager
    async def consulting(self, limits: TurnLimits, caller: Caller) -> AsyncIterator[Consultation]:
        """One node's work in one run. A Failure leaves here with the usage and tool calls so far."""
        budgets, accounts = [self._budget], self._accounts
        if limits.budget_tokens_per_hour:
            scope = f"node {caller.pipeline}.{caller.node}"
            self._node_budgets[scope] = Budget(scope, HOUR, limits.budget_tokens_per_hour)
            budgets.append(self._node_budgets[scope])
        consultation = Consultation(
            limits, caller, accounts, budgets, self._ledger, self._memories, self._store, self._executor
        )
        for account in accounts.values():
            account.users += 1
        try:
            yield consultation
        except Failure as failure:
            raise Failure(failure.code, failure.message, consultation.transcript.metadata()) from None
        finally:
            for account in accounts.values():
                account.users -= 1

    async def _open(self, name: str, settings: AccountSettings) -> Account:
        if (present := self._accounts.get(name)) and present.settings == settings:
            return present
        prices = await asyncio.to_thread(lambda: {m.name: m.price() or _unpriced for m in settings.models})
        budget = Budget(f"account {name}", DAY, settings.token_ceiling(), settings.daily_usd)
        account = Account(settings, await self._connect(name, settings), prices, budget)
        self._open_accounts.add(account)
        return account

    async def _close_unused(self) -> None:
        for account in self._open_accounts.difference(self._accounts.values()):
            if not account.users:
                self._open_accounts.discard(account)
                await account.model.close()

    def _announce(self, sentence: str) -> None:
        for listener in self.on_budget_spent:
            listener(sentence)


def _unpriced(_: Tokens) -> float:
    return 0.0
