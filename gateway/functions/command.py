"""The `command` function, which runs one fixed program. Inputs reach it only as JSON on standard input."""

import asyncio
import os
import shlex
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import Field

from connectors.contract import Json, LastCheck, NoReply, NotSent, Request
from connectors.settings import ConfigPath, Period, Secret
from connectors.values import without_secrets
from gateway.functions.base import Wiring
from gateway.functions.requests import RequestSettings
from gateway.writes.operation import RejectedWith

_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}


class CommandSettings(RequestSettings):
    """Runs a program, with no shell. The result is `{stdout, exitCode}`.

    If it prints JSON, a tool node can `pick` from that, as in `stdout.total`.
    """

    type: Literal["command"]
    argv: list[str] = Field(min_length=1)
    """The program and its arguments, exactly as given. Inputs arrive as JSON on standard input."""
    folder: ConfigPath = Field(default=Path(), validate_default=True)
    """Where it runs. The default is the folder of the config file."""
    env: dict[str, str | Secret] = Field(default_factory=dict)
    """Its environment, beside PATH and LANG. Nothing of the gateway's own is passed on."""
    read_only: bool = False
    """State that it changes nothing, so that it is no write."""
    timeout: Period = Field(default=10.0, le=300)
    """How long it may run before it is killed."""
    max_output_bytes: int = Field(default=1_048_576, gt=0)
    """It is killed if it prints more than this."""

    @property
    def changes_world(self) -> bool:
        return not self.read_only

    @property
    def output_keys(self) -> Sequence[str] | None:
        return None if self.changes_world else ("stdout", "exitCode")

    def judged(self, result: dict[str, Json]) -> Json:
        """The result, unless its exit code says that a write has failed. Raises NoReply or RejectedWith."""
        if (code := result["exitCode"]) and self.changes_world:
            if code < 0:
                raise NoReply(f"{self.argv[0]} was ended by signal {-code}")
            raise RejectedWith(f"{self.argv[0]} exited with {code}", result)
        return result

    def canned_result(self, given: Json) -> Json:
        has_code = isinstance(given, dict) and isinstance(given.get("exitCode"), int)
        return self.judged(given) if has_code else given

    async def request(self, inputs: Mapping[str, Json], wiring: Wiring) -> Request:
        plain = {name: value for name, value in self.env.items() if isinstance(value, str)}
        secrets = {name: value.reveal() for name, value in self.env.items() if isinstance(value, Secret)}
        return _Invocation(self, msgspec.json.encode(inputs), _ENVIRONMENT | plain, secrets)


class _Output(asyncio.SubprocessProtocol):
    """Collects what a running program prints, up to a limit."""

    def __init__(self, limit: int) -> None:
        self.stdout = bytearray()
        self.limit = limit
        self.ended = asyncio.Event()
        """It has exited and closed its output, or has printed too much."""
        self.exited = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.ended.is_set():
            self.stdout += data
        if len(self.stdout) > self.limit:
            self.ended.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


@dataclass(frozen=True)
class _Invocation:
    """One run of the program, ready to be started by `send`."""

    settings: CommandSettings
    stdin: bytes
    environment: Mapping[str, str]
    secrets: Mapping[str, str] = field(repr=False)
    endpoint = "command"

    @property
    def address(self) -> str:
        return shlex.join(self.settings.argv)

    async def send(self, last_check: LastCheck) -> Json:
        settings, program = self.settings, self.settings.argv[0]
        try:
            # A file, since a pipe breaks under a program that exits without reading it.
            with tempfile.TemporaryFile() as stdin:
                stdin.write(self.stdin)
                stdin.seek(0)
                last_check()
                process, output = await asyncio.get_running_loop().subprocess_exec(
                    lambda: _Output(settings.max_output_bytes),
                    *settings.argv,
                    stdin=stdin,
                    stderr=asyncio.subprocess.DEVNULL,
                    cwd=settings.folder,
                    env={**self.environment, **self.secrets},
                    start_new_session=True,
                )
        except OSError as error:
            raise NotSent(f"cannot start {program}: {error.strerror}") from None
        try:
            async with asyncio.timeout(settings.timeout):
                await output.ended.wait()
        except TimeoutError:
            raise NoReply(f"{program} was killed after {settings.timeout:g} s") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)  # with anything that it started
            await output.exited.wait()
            process.close()
        if len(output.stdout) > settings.max_output_bytes:
            raise NoReply(f"{program} was killed for printing over {settings.max_output_bytes:,} bytes")
        stdout = without_secrets(output.stdout.decode(errors="replace"), self.secrets.values())
        return settings.judged({"stdout": stdout, "exitCode": process.get_returncode()})
