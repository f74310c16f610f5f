"""A Siemens CPU in STOP serves its last values as good, and accepts writes."""

import pytest

from connectors.contract import LinkDown, NotSent, unchecked
from connectors.cpu_mode import standstill
from connectors.opcua.operating_mode import OPERATING_MODE, SIEMENS_NAMESPACE

BOTH_MODES = pytest.mark.parametrize("mode", [{}, {"polling": "20ms"}], ids=["subscribed", "polled"])
MODE = f"nsu={SIEMENS_NAMESPACE};s={OPERATING_MODE}"
IN_STOP = "the CPU is in STOP"


@BOTH_MODES
@pytest.mark.usefixtures("hurried")
async def test_tags_are_bad_in_stop_and_start_afresh_in_run(gateway, plc, mode):
    tags = {"Temp": {}, "mode": {"address": MODE}, "alarms": {"address": "nsu=urn:oven;i=1", "events": True}}
    async with gateway.connected(plc.url, tags, **mode) as link:
        await link.latest("Temp", 180)
        await plc.stop_cpu()
        assert (await link.latest("Temp", None)).cause == IN_STOP
        await link.until(lambda: link.sink.problems.get("operating mode") == IN_STOP)
        await plc.set("Temp", 0.0)
        await plc.alarm("Module", "A module has failed")
        await link.until(lambda: link.sink.values("alarms"))
        await link.latest("mode", 4)
        await plc.set("Temp", 170.0)
        assert link.sink.values("Temp")[-1] is None
        await plc.run_cpu()
        await link.latest("Temp", 170)
        await link.until(lambda: "operating mode" not in link.sink.problems)
    samples = [each for each in link.sink.samples if each.tag.name == "Temp"]
    assert [each.value for each in samples if each.initial] == [180, 170]
    assert 0 not in link.sink.values("Temp")


async def test_a_cpu_found_in_stop_gives_no_good_value(gateway, plc):
    await plc.stop_cpu()
    async with gateway.connected(plc.url, {"Temp": {}, "mode": {"address": MODE}}) as link:
        await link.latest("mode", 4)
        [finding, *_] = await link.inspector.probe([])
    assert link.sink.values("Temp") == [None]
    assert (finding.ok, finding.text.endswith(IN_STOP)) == (False, True)


async def test_a_read_asks_the_mode_afresh_and_nothing_is_sent(gateway, plc):
    method = await plc.add_method("Purge", lambda: None)
    async with gateway.connected(plc.url, polling="1h") as link:
        target, request = await link.commands.target("Setpoint"), await link.commands.request(method, [])
        await plc.stop_cpu()
        assert [(each.value, each.cause) for each in await link.reader.read(["Temp"])] == [(None, IN_STOP)]
        for sending in (target.write(185, unchecked), request.send(unchecked)):
            with pytest.raises(NotSent, match=IN_STOP):
                await sending
        await plc.run_cpu()
        assert (await link.reader.read(["Temp"]))[0].value == 180
    assert plc.writes == []


async def test_resolving_a_command_asks_the_mode_afresh(gateway, plc):
    method = await plc.add_method("Purge", lambda: None)
    async with gateway.connected(plc.url) as link:
        await plc.stop_cpu()
        for resolving in (link.commands.target("Setpoint"), link.commands.request(method, [])):
            with pytest.raises(LinkDown, match=IN_STOP):
                await resolving
        await plc.run_cpu()
        await link.write("Setpoint", 185)
    assert plc.written("Setpoint") == [185]


async def test_the_watch_can_be_turned_off(gateway, plc):
    await plc.stop_cpu()
    async with gateway.connected(plc.url, requireRun=False) as link:
        await link.latest("Temp", 180)
        await link.write("Setpoint", 185)
        assert link.sink.problems == {}


async def test_a_mode_that_goes_is_no_run_and_one_never_shown_is_a_warning(gateway, plc):
    async with gateway.connected(plc.url) as link:
        await plc.server.get_node(plc.node(OPERATING_MODE, SIEMENS_NAMESPACE)).delete()
        assert "no longer says" in (await link.reader.read(["Temp"]))[0].cause
    async with gateway.connected(plc.url) as link:
        await link.latest("Temp", 180)
        await link.until(lambda: "a STOP would go unnoticed" in link.sink.problems.get("operating mode", ""))


def test_only_run_is_running():
    assert [mode for mode in range(64) if standstill(mode) is None] == [8, 9]
