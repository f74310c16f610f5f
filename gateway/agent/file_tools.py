"""Built-in tools for one folder of manuals and shift notes. The disk is only touched on threads."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from connectors.contract import Json, LastCheck, NotSent, Request, Unsuitable
from gateway.agent.builtin import inputs, reading_tool, text_input
from gateway.agent.folder import MOST_FILE_BYTES, MOST_FILES, Folder
from gateway.agent.searching import PATTERN
from gateway.core.calls import Caller, Function
from gateway.core.failure import Failure
from gateway.core.ids import new_id
from gateway.functions.proposing import built_in_proposing
from gateway.functions.schemas import REASON

if TYPE_CHECKING:
    from gateway.writes.executor import Executor

TOOL_NAMES = ("read_file", "glob_files", "grep_files", "write_file", "edit_file")
MOST_WRITTEN_CHARACTERS = 32_000
WRITABLE_SUFFIXES = (".md", ".txt", ".log")
"""Notes, and nothing that a program would run or load as settings."""

_PATH = text_input("The file, relative to the folder.")
_GLOB = text_input("Which paths, such as manuals/*.md. A * also matches /. Without it, all.", 200)


@dataclass(frozen=True)
class _FileWrite:
    """One file's change. It is worked out again as it is made, since another may have gone first."""

    name: str
    path: Path
    work_out: Callable[[], tuple[Path, str]]

    @property
    def endpoint(self) -> str:
        return "files"

    @property
    def address(self) -> str:
        return str(self.path)

    async def send(self, last_check: LastCheck) -> Json:
        last_check()
        return {"path": self.name, "characters": await asyncio.to_thread(self._replace)}

    def _replace(self) -> int:
        draft = self.path.with_name(new_id(".draft"))
        try:
            path, text = self.work_out()
            if path != self.path:
                raise Unsuitable("it now leads to another file")
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
        except (OSError, Unsuitable) as error:
            with suppress(OSError):
                draft.unlink()
            raise NotSent(f"cannot write {self.name!r}: {getattr(error, 'strerror', error)}") from None
        return len(text)


@dataclass(frozen=True)
class _FileEditor:
    """Prepares the write of a tool that changes a note. `rewrite` makes the new text from the old."""

    folder: Folder
    rewrite: Callable[[str | None, Mapping[str, Json]], str]

    async def prepare(self, arguments: Mapping[str, Json], caller: Caller) -> Request:
        work_out = partial(self._work_out, arguments)
        path, _ = await asyncio.to_thread(work_out)
        return _FileWrite(arguments["path"], path, work_out)

    def _work_out(self, arguments: Mapping[str, Json]) -> tuple[Path, str]:
        """The file, and its new text."""
        name = arguments["path"]
        path = self.folder.locate(name)
        if path.suffix.lower() not in WRITABLE_SUFFIXES:
            raise Unsuitable(f"only {', '.join(WRITABLE_SUFFIXES)} files can be changed")
        before = self.folder.read(name) if path.exists() else None
        if before is None and len(self.folder.glob()) >= MOST_FILES // 2:
            raise Unsuitable(f"the folder already holds {MOST_FILES // 2:,} files")
        after = self.rewrite(before, arguments)
        if len(after.encode()) > MOST_FILE_BYTES:
            raise Unsuitable(f"{name!r} would be over {MOST_FILE_BYTES >> 20} MiB; start another file")
        return path, after


def _written(before: str | None, arguments: Mapping[str, Json]) -> str:
    content: str = arguments["content"]
    if before and not arguments.get("append"):
        raise Unsuitable("the file exists; set append, or use edit_file")
    return (before or "") + content


def _edited(before: str | None, arguments: Mapping[str, Json]) -> str:
    if before is None:
        raise Unsuitable("there is no such file")
    if (count := before.count(arguments["old"])) != 1:
        raise Unsuitable(f"the old text must occur once in the file, but occurs {count} times")
    return before.replace(arguments["old"], arguments["new"])


async def _on_a_thread(work: Callable[..., Json], **arguments: Json) -> Json:
    try:
        return await asyncio.to_thread(work, **arguments)
    except Unsuitable as error:
        raise Failure("FILE_ERROR", str(error)) from None


def _has_a_role(caller: Caller) -> bool:
    """A pipeline without `runAs` may only read."""
    return bool(caller.identity.roles)


def file_tools(root: Path, executor: "Executor") -> list[Function]:
    folder = Folder(root)
    read, glob, grep, write, edit = TOOL_NAMES
    passage = partial(text_input, longest=MOST_WRITTEN_CHARACTERS)
    append = {"type": "boolean", "description": "Add to the end of the file if it exists."}
    return [
        reading_tool(
            read,
            "Read a text file from the folder of manuals and shift notes.",
            inputs("path", path=_PATH),
            partial(_on_a_thread, folder.read),
        ),
        reading_tool(
            glob,
            "List the files in the folder of manuals and shift notes.",
            inputs(glob=_GLOB),
            partial(_on_a_thread, folder.glob),
        ),
        reading_tool(
            grep,
            "Find lines in the manuals and shift notes.",
            inputs("pattern", pattern=PATTERN, glob=_GLOB),
            partial(_on_a_thread, folder.grep),
        ),
        built_in_proposing(
            write,
            "Create a note in the folder, or add to one.",
            inputs("path", "content", path=_PATH, content=passage("The text."), append=append, reason=REASON),
            _FileEditor(folder, _written).prepare,
            executor,
            _has_a_role,
        ),
        built_in_proposing(
            edit,
            "Replace one passage in a note.",
            inputs(
                "path",
                "old",
                "new",
                path=_PATH,
                old=passage("The exact text."),
                new=passage("Its new text."),
                reason=REASON,
            ),
            _FileEditor(folder, _edited).prepare,
            executor,
            _has_a_role,
        ),
    ]
