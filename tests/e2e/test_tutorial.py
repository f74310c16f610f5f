"""Follows docs/first-pipeline.md from an empty folder, with only its ports and waiting times changed."""

import asyncio
import re
import shlex
from asyncio.subprocess import PIPE, STDOUT
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from asyncua import Client

from gateway.cli.client import DaemonClient
from support.command import PLANTGATE
from support.programs import free_port
from support.waiting import eventually

PAGE = (Path(__file__).parents[2] / "docs/first-pipeline.md").read_text(encoding="utf-8")
STEPS = PAGE.partition("\n## Use a real model")[0]


async def start(folder, arguments):
    return await asyncio.create_subprocess_exec(
        PLANTGATE, *arguments, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=STDOUT
    )


async def output_of(folder, arguments):
    process = await start(folder, arguments)
    output = (await process.communicate(b"a long password\n"))[0].decode()
    assert process.returncode == 0, (arguments, output)
    return output


@asynccontextmanager
async def terminal(folder, arguments, is_up):
    """Leaves a command running, once it has printed `is_up`."""
    process = await start(folder, arguments)
    try:
        await process.stdout.readuntil(is_up)
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def test_it_reaches_an_approved_write_with_no_key(tmp_path, monkeypatch):
    monkeypatch.delenv("PLANTGATE_CONFIG", raising=False)
    ports = {port: str(free_port()) for port in ("4840", "1883", "8080", "8090")}
    config, printed = tmp_path / "plantgate.yaml", {}

    def adapted(text):
        text = re.sub("|".join(ports), lambda port: ports[port[0]], text)
        return text.replace("--speed 5", "--speed 200").replace("onDelay: 5s", "onDelay: 100ms")

    def pending_writes():
        return asyncio.to_thread(DaemonClient(config).get, "/api/approvals")

    async def setpoint():
        async with Client(f"opc.tcp://127.0.0.1:{ports['4840']}", timeout=30) as plc:
            return await plc.get_node("ns=2;s=Setpoint").read_value()

    async with AsyncExitStack() as terminals:
        for language, block in re.findall(r"```(sh|yaml)\n(.*?)```", adapted(STEPS), re.DOTALL):
            if language == "yaml":
                config.write_text(block, encoding="utf-8")
                continue
            for line in block.splitlines():
                match shlex.split(line, comments=True)[1:]:
                    case ["sim", *_] as command:
                        command += ["--opcua-port", ports["4840"], "--mqtt-port", ports["1883"]]
                        sim = await terminals.enter_async_context(terminal(tmp_path, command, b"Ctrl+C"))
                    case ["init"] as command:
                        await output_of(tmp_path, command)
                        config.write_text(adapted(config.read_text(encoding="utf-8")), encoding="utf-8")
                    case ["run"] as command:
                        await terminals.enter_async_context(terminal(tmp_path, command, b"started"))
                    case ["approvals", "list"] as command:
                        sim.stdin.write(b"wet-dough\n")
                        await eventually(pending_writes)
                        write = re.search(r"\bw-\w+", await output_of(tmp_path, command))[0]
                        assert await setpoint() == 180
                    case command:
                        arguments = [write if word == "ID" else word for word in command]
                        printed[" ".join(command[:2])] = await output_of(tmp_path, arguments)
        assert 185 <= await setpoint() <= 190
    assert "confirmed" in printed["approvals approve"]
    assert write in printed["writes list"]
