"""Lists the commands, in the order that a newcomer meets them, and loads each only when it is asked for."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

import typer
from typer.core import TyperGroup

_COMMANDS = {
    "demo": "demo:demo",
    "sim": "sim:sim",
    "init": "init:init",
    "browse": "browse:browse",
    "trust": "trust:trust",
    "accept": "trust:accept",
    "check": "check:check",
    "schema": "schema:schema",
    "backtest": "backtest:backtest",
    "test": "scenarios:test",
    "run": "run:run",
    "reload": "reload:reload",
    "status": "status:status",
    "tags": "status:tags",
    "history": "history:history",
    "tap": "status:tap",
    "start": "runs:start",
    "relearn": "runs:relearn",
    "report": "report:report",
    "replay": "replay:replay",
    "scenario": "replay:scenario",
    "backup": "backup:backup",
    "restore": "backup:restore",
    "runs": "runs:app",
    "approvals": "writes:approvals",
    "reviews": "writes:reviews",
    "writes": "writes:writes",
    "audit": "audit:app",
    "users": "users:app",
    "tokens": "tokens:app",
}
"""Where in this package each is: a function, or a Typer of subcommands."""


class _OnDemand(Mapping[str, Any]):
    """Imports and builds a command when it is looked up. The gateway would hold all the others for good."""

    def __getitem__(self, name: str) -> Any:
        command = resolve_name(f"gateway.cli.{_COMMANDS[name]}")
        holder = typer.Typer(rich_markup_mode=None)
        if isinstance(command, typer.Typer):
            holder.add_typer(command, name=name)
        else:
            holder.command(name)(command)
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class Commands(TyperGroup):
    """The commands of `plantgate`."""

    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _OnDemand()
        super().__init__(**settings)
