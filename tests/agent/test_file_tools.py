import asyncio
import os

import pytest
import yaml

from gateway.agent.file_tools import TOOL_NAMES
from gateway.config.load import load
from gateway.core.failure import Failure
from gateway.core.identity import OWNER
from support.model import answer, asking, call, each_turn
from support.waiting import eventually

DONE = answer(answer="done")


@pytest.fixture
def notes(tmp_path):
    folder = tmp_path / "notes"
    (folder / "manuals").mkdir(parents=True)
    (folder / "manuals" / "oven.md").write_bytes("# Oven\r\nFault E42: burner at 300 °C\r\n".encode())
    (folder / "shift.md").write_text("Belt is slow.\n")
    (tmp_path / "outside.md").write_text("private E42")
    return folder


def with_files(notes, mode="deny", role="Clerk"):
    node = {"toolNames": list(TOOL_NAMES), "writeMode": mode, "maxToolCalls": 50}
    pipeline = {"runAs": role} if role else {}
    return asking(
        notes.parent, node, DONE, files={"folder": "notes"}, roles={"Clerk": {}}, pipeline_has=pipeline
    )


async def results(bench, first, *more):
    bench.model.script = each_turn(sum(more, first), DONE)
    await bench.run()
    return bench.requests[-1].results


async def test_files_are_listed_searched_and_read(notes):
    (notes / "scan.pdf").write_bytes(b"\xff\xfe\x00")
    (notes / "long.txt").write_text("word\n" * 5000)
    async with with_files(notes) as bench:
        listed, found, text, long = await results(
            bench,
            call("glob_files", glob="**/*.md"),
            call("grep_files", pattern=r"e\d+"),
            call("read_file", path="shift.md"),
            call("read_file", path="long.txt"),
        )
    assert listed == ["manuals/oven.md", "shift.md"]
    assert found["matches"] == [{"path": "manuals/oven.md", "line": 2, "text": "Fault E42: burner at 300 °C"}]
    assert found["unreadableFiles"] == ["scan.pdf"]
    assert (text, long["type"], long["bytes"]) == ("Belt is slow.\n", "text", 25_000)
    assert not {"write_file", "edit_file"} & set(bench.requests[0].tools)


async def test_nothing_outside_the_folder_is_reached_links_included(notes):
    outside = notes.parent / "outside.md"
    (notes / "link.md").symlink_to(outside)
    (notes / "up").symlink_to(notes.parent)
    (notes / "dangling.md").symlink_to(notes.parent / "new.md")
    (notes / "loop.md").symlink_to(notes / "loop.md")
    (notes / ".hidden.md").write_text("private")
    os.mkfifo(notes / "pipe.md")
    paths = ["../outside.md", str(outside), "link.md", "up/outside.md", "dangling.md", "loop.md"]
    paths += ["loop.md/../link.md", ".hidden.md", "pipe.md", "a\0.md", "manuals", "x" * 400 + ".md"]
    async with with_files(notes, "allow") as bench:
        reads = await results(bench, *(call("read_file", path=path) for path in paths))
        writes = await results(bench, *(call("write_file", path=p, content="!", append=True) for p in paths))
        listed, found = await results(bench, call("glob_files"), call("grep_files", pattern="private"))
    assert {read["error"]["code"] for read in reads} == {"FILE_ERROR"}
    assert {write["state"] for write in writes} == {"refused"}
    assert (listed, found["total"]) == (["manuals/oven.md", "shift.md"], 0)
    assert (outside.read_text(), (notes.parent / "new.md").exists()) == ("private E42", False)


async def test_notes_are_written_and_edited_but_never_overwritten(notes):
    async with with_files(notes, "allow") as bench:
        writes = await results(
            bench,
            call("write_file", path="new/today.md", content="Hello"),
            call("write_file", path="shift.md", content="Fixed.\n", append=True),
            call("edit_file", path="manuals/oven.md", old="300", new="280"),
            call("write_file", path="shift.md", content="All gone"),
            call("edit_file", path="shift.md", old=".", new="!"),
            call("write_file", path="pipelines.yaml", content="x: 1"),
        )
    assert [write["state"] for write in writes] == ["accepted"] * 3 + ["refused"] * 3
    assert (notes / "new" / "today.md").read_text() == "Hello"
    assert (notes / "shift.md").read_text() == "Belt is slow.\nFixed.\n"
    assert (
        notes / "manuals" / "oven.md"
    ).read_bytes() == "# Oven\r\nFault E42: burner at 280 °C\r\n".encode()


async def test_a_parked_edit_is_checked_again_when_it_is_approved(notes):
    async with with_files(notes, "approval") as bench:
        good, swapped = await results(
            bench,
            call("edit_file", path="shift.md", old="slow", new="fast"),
            call("write_file", path="later.md", content="!", append=True),
        )
        assert (notes / "shift.md").read_text() == "Belt is slow.\n"
        (notes / "later.md").symlink_to(notes.parent / "outside.md")
        assert (await bench.gateway.writes.approve(good["id"], OWNER)).state == "accepted"
        assert (await bench.gateway.writes.approve(swapped["id"], OWNER)).state == "refused"
    assert (notes / "shift.md").read_text() == "Belt is fast.\n"
    assert (notes.parent / "outside.md").read_text() == "private E42"


async def test_a_parked_edit_is_void_once_a_reload_takes_its_tool_away(notes):
    async with with_files(notes, "approval") as bench:
        [parked] = await results(bench, call("write_file", path="new.md", content="!"))
        path = bench.gateway.config.path
        config = yaml.safe_load(path.read_text())
        del config["files"], config["pipelines"]["ask"]["nodes"]["ai"]["toolNames"]
        path.write_text(yaml.safe_dump(config))
        await bench.gateway.reload(load(path))
        await eventually(lambda: bench.gateway.writes.list(["void"]))
        with pytest.raises(Failure, match="It is void"):
            await bench.gateway.writes.approve(parked["id"], OWNER)
    assert not (notes / "new.md").exists()


@pytest.mark.parametrize(("mode", "role"), [("deny", "Clerk"), ("shadow", "Clerk"), ("allow", None)])
async def test_no_file_changes_without_a_role_and_a_mode_that_sends(notes, mode, role):
    async with with_files(notes, mode, role) as bench:
        await results(bench, call("write_file", path="new.md", content="!"))
    assert not (notes / "new.md").exists()


async def test_runs_that_add_to_one_note_at_once_all_get_their_line_in(notes):
    async with with_files(notes, "allow") as bench:
        bench.model.script = each_turn(call("write_file", path="shift.md", content="+", append=True), DONE)
        await asyncio.gather(*(bench.run() for _ in range(4)))
    assert (notes / "shift.md").read_text() == "Belt is slow.\n++++"
