from dataclasses import dataclass

import pytest

from gateway.core.failure import Failure
from gateway.core.identity import OWNER
from gateway.functions.proposing import built_in_proposing
from gateway.functions.schemas import object_schema
from support.write_rig import rig_of, setpoint


@dataclass
class Append:
    lines: list
    line: tuple = ()
    name = endpoint = address = "append"

    async def prepare(self, arguments, caller):
        return Append(self.lines, (arguments["text"], caller.run))

    async def send(self, last_check):
        last_check()
        self.lines.append(self.line)


def appending(rig, lines):
    schema = object_schema({"text": {"type": "string"}}, "text")
    prepare = Append(lines).prepare
    return built_in_proposing(
        "append", "Add a line.", schema, prepare, rig.writes, lambda c: c.run != "forbidden"
    )


async def test_a_built_in_tool_is_approved_like_any_write_and_keeps_its_caller(tmp_path):
    lines = []
    async with rig_of(tmp_path, setpoint()) as rig:
        rig.configure(setpoint(), built_in=[appending(rig, lines)])
        for run, text in [("forbidden", "text"), ("r1", 7)]:
            with pytest.raises(Failure):
                await rig.call("append", caller=rig.caller(run=run), text=text)
        assert (await rig.call("append", "deny", text="no")).state == "refused"
        write = await rig.call("append", "approval", text="yes")
        rig.configure(setpoint(), built_in=[appending(rig, lines)])
        assert lines == []
        assert (await rig.writes.approve(write.id, OWNER)).state == "accepted"
        assert lines == [("yes", "r1")]
