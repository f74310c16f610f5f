"""What a CPU that is not yet set up for PUT/GET makes the gateway say."""

import asyncio

import pytest

from connectors.contract import LinkDown, Rejected
from support.command import Command
from support.gateway import write_config
from support.programs import free_port
from support.sink import RecordingSink

TAGS = {"force": {"address": "DB1.DBD4", "encoding": "float32"}, "step": "DB2.DBB0"}
TICK = 'tick "Permit access with PUT/GET communication from remote partner"'
UNTICK = 'untick "Optimized block access"'


async def test_put_get_off_names_the_box(cpu, connector_for):
    cpu.permits_put_get, sink = False, RecordingSink()
    with pytest.raises(LinkDown, match=TICK):
        await connector_for(cpu.url, TAGS).source.run(sink)
    assert sink.subscriptions == 0


async def test_an_optimised_block_names_the_box_and_costs_only_its_own_tags(cpu, connected):
    cpu.optimised.add("DB1")
    async with connected(cpu.url, TAGS) as link:
        assert UNTICK in link.sink.problems["force"]
        assert (link.sink.values("force"), link.sink.values("step")) == ([None], [0])


async def test_a_protected_block_refuses_a_write(cpu, connected):
    cpu.write_protected.add("DB1")
    async with connected(cpu.url, TAGS) as link:
        with pytest.raises(Rejected, match="denies access to DB1"):
            await link.write("force", 1)
    assert len(cpu.writes) == 1


async def test_no_mode_is_a_warning_but_a_mode_that_goes_missing_is_not_live(cpu, connected):
    cpu.mode = None
    async with connected(cpu.url, TAGS) as link:
        await link.latest("force", 0)
        await link.until(lambda: "a STOP would go unnoticed" in link.sink.problems.get("operating mode", ""))
        cpu.mode = 0x49  # RUN-Redundant, after STOP
        await link.until(lambda: not link.sink.problems)
        cpu.mode = None
        assert "no longer says" in (await link.latest("force", None)).cause


async def test_each_failure_to_connect_says_what_to_check(cpu, connector_for):
    async def failure(url, **settings):
        with pytest.raises(LinkDown) as caught:
            await connector_for(url, TAGS, **settings).inspector.probe([])
        return str(caught.value)

    assert "no CPU accepts a connection at rack 0, slot 2" in await failure(cpu.url, slot=2)
    assert "connection refused" in await failure(f"s7://127.0.0.1:{free_port()}")
    writers = []
    async with await asyncio.start_server(lambda _, writer: writers.append(writer), "127.0.0.1") as mute:
        url = f"s7://127.0.0.1:{mute.sockets[0].getsockname()[1]}"
        assert "no answer in time" in await failure(url, timeout="50ms")
        for writer in writers:
            writer.close()


async def test_a_cpu_in_stop_fails_the_check(cpu, connector_for):
    cpu.mode = 4
    findings = await connector_for(cpu.url, TAGS).inspector.probe([])
    assert "the CPU is in STOP" in findings[0].text
    assert not any(finding.ok for finding in findings[1:])


async def test_check_connect(tmp_path, cpu):
    cpu.memory["DB1"][4:8] = bytes.fromhex("42f6e979")
    cpu.optimised.add("DB2")
    config = f"""
        connections:
          press: {{type: s7, url: "{cpu.url}"}}
        tags:
          force: {{connection: press, address: "%DB1.DBD4", encoding: float32, unit: kN}}
          step: {{connection: press, address: DB2.DBB0}}
        """
    checked = await Command(write_config(tmp_path, config))("check", "--connect")
    said = " ".join((checked.out + checked.err).split())
    assert checked.status == 1
    assert "DB1.DBD4 is 123.456 kN" in said and UNTICK in said
    assert cpu.writes == []
