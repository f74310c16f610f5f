"""`while` and `settle`, in the real gateway on a virtual clock."""

import pytest

from connectors.contract import Sample
from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.core.message import plain
from gateway.triggers.gate import PATIENCE
from support.gateway import write_config
from support.virtual_gateway import FORWARD, PLANT, on_virtual_time, pipeline
from support.virtual_host import triggered

RUNNING = """while: '$tags["field/run"].value'"""


def low(more="", tags="plain", gate=RUNNING):
    return pipeline(f"{{type: threshold, tags: [{tags}], below: 2, {gate}, {more}}}")


def story(site):
    """The second, the state and whether it is old news, of each message."""
    return [(round(second), plain(each.result)["state"], each.origin.replayed) for second, each in site.sent]


async def deliver(site, values, shape=list):
    """One batch from the broker. `shape` may make it the fields of one payload."""
    wall = site.loop.now().wall
    samples = [Sample(site.plant.maker.named(name), value, "good", wall, wall) for name, value in values]
    site.plant.links["broker"].sink.deliver(shape(samples))
    await site.wait(0.01)


@on_virtual_time
async def test_a_steady_value_past_the_limit_raises_once_the_settling_time_is_over(site):
    await site.start(low("settle: 20s, onDelay: 5s"))
    await site.send("field/run", False)
    await site.send("plain", 0)
    await site.wait(100)
    assert site.step()["explanation"] == 'Not watching: $tags["field/run"].value is false.'
    await site.send("field/run", 1)
    await site.wait(5)
    assert site.step()["explanation"] == "Not watching: settling, for another 15 s."
    assert site.step()["watching"] is False
    await site.wait(100)
    assert story(site) == [(125, "raised", False)]


@on_virtual_time
async def test_a_stop_ends_a_standing_alarm_openly_and_the_next_start_is_a_new_incident(site):
    await site.start(low("repeat: 1m"))
    await deliver(site, [("field/run", True), ("plain", 0)])
    await site.wait(10)
    await site.send("field/run", False)
    await site.wait(300)
    await site.send("field/run", True)
    await site.wait(1)
    assert story(site) == [(0, "raised", False), (10, "cleared", False), (310, "raised", False)]
    assert [result.get("watching") for result in site.results()] == [None, False, None]


@on_virtual_time
async def test_a_stop_ends_a_running_delay(site):
    await site.start(low("onDelay: 10s"))
    await deliver(site, [("field/run", True), ("plain", 0)])
    await site.wait(9)
    await site.send("field/run", False)
    await site.wait(91)
    await site.send("field/run", True)
    await site.wait(20)
    assert story(site) == [(110, "raised", False)]


@pytest.mark.parametrize("order", [1, -1])
@on_virtual_time
async def test_a_start_or_stop_in_one_payload_raises_nothing_in_either_order(site, order):
    await site.start(low())
    for running, pressure in [(False, 0), (True, 5), (False, 0), (True, 5)]:
        await deliver(site, [("field/run", running), ("plain", pressure)][::order], lambda fields: [fields])
    assert story(site) == []
    await deliver(site, [("field/run", True), ("plain", 0)][::order], lambda fields: [fields])
    assert story(site) == [(0, "raised", False)]


@pytest.mark.parametrize("order", [1, -1])
@on_virtual_time
async def test_nor_does_one_in_a_scan_of_a_device(site, order):
    gate = """while: '$tags["word"].value > 0'"""
    await site.start(low(tags='"pl*"', gate=gate))
    for speed, pressure in [(0, 0), (50, 5), (0, 0), (50, 5), (50, 1)]:
        now, named = site.loop.now(), site.plant.maker.named
        scan = [
            Sample(named(n), v, "good", now.wall, now.wall) for n, v in (("word", speed), ("plain", pressure))
        ]
        site.gateway.lane.deliver_scanned(scan[::order], now)
        await site.wait(1)
    assert story(site) == [(4, "raised", False)]


@on_virtual_time
async def test_a_start_does_not_judge_the_stopped_value_if_a_newer_one_is_in_the_batch(site):
    await site.start(low())
    await deliver(site, [("field/run", False), ("plain", 0)])
    await deliver(site, [("field/run", True), ("plain", 5)])
    assert story(site) == []


@on_virtual_time
async def test_a_gate_tag_that_never_speaks_blinds_no_alarm_and_people_are_told(site):
    await site.start(low())
    await site.send("plain", 0)
    assert site.step()["explanation"] == "Not watching: field/run has no good value."
    await site.wait(PATIENCE + 1)
    assert story(site) == [(PATIENCE, "raised", False)]
    assert "regardless of `while`, since field/run has no good value" in str(site.problems())
    await site.send("field/run", False)
    assert story(site)[-1][1] == "cleared" and not site.problems()


@on_virtual_time
async def test_a_gate_tag_that_goes_stale_when_false_does_so_too(site):
    await site.start(low(gate="""while: '$tags["brief"].value'"""))
    await deliver(site, [("brief", False), ("plain", 0)])
    await site.wait(100)
    assert story(site) == [(30 + PATIENCE, "raised", False)]
    assert site.problems()


@pytest.mark.parametrize("value", ["RUN", 7])
@on_virtual_time
async def test_an_answer_that_is_neither_true_nor_false_opens_the_gate_at_once(site, value):
    await site.start(low())
    await deliver(site, [("field/run", False), ("plain", 0)])
    await deliver(site, [("field/run", value)])
    assert [state for _, state, _ in story(site)] == ["raised"]
    assert "not true or false" in str(site.problems())


@on_virtual_time
async def test_a_moment_of_bad_data_restarts_neither_the_settling_time_nor_a_delay(site):
    await site.start(low("settle: 20s, onDelay: 20s"))
    await deliver(site, [("field/run", True), ("plain", 0)])
    for _ in range(10):
        await site.send("field/run", None)
        await site.wait(3)
        await site.send("field/run", True)
        await site.wait(3)
    assert story(site) == [(40, "raised", False)] and not site.problems()


@pytest.mark.parametrize("away", [5, 600])
@on_virtual_time
async def test_a_pump_that_stopped_during_an_outage_raises_nothing_if_its_pressure_comes_first(site, away):
    await site.start(low())
    await deliver(site, [("field/run", True), ("plain", 5)])
    site.plant.links["broker"].cut()
    await site.wait(away)
    assert "p.trigger" not in site.problems()
    site.plant.links["broker"].mend()
    await site.wait(70)
    await site.send("plain", 0)
    await site.wait(2)
    await site.send("field/run", False)
    await site.wait(100)
    assert story(site) == []


@on_virtual_time
async def test_each_member_of_a_family_is_judged_when_the_gate_opens(site):
    await site.start(low(tags='"field/p*"'))
    await deliver(site, [("field/run", False), ("field/p1", 0), ("field/p2", 5), ("field/p3", 1)])
    await deliver(site, [("field/run", True)])
    assert [result["tag"] for result in site.results()] == ["field/p1", "field/p3"]


@on_virtual_time
async def test_an_edit_neither_fires_again_nor_settles_again(site):
    await site.start(low("settle: 1m"))
    await deliver(site, [("field/run", True), ("plain", 0)])
    await site.wait(61)
    await site.reload(low("settle: 1m, hysteresis: 1"))
    await site.wait(1)
    assert site.step()["watching"] and site.runs() == 1
    await site.send("plain", 5)
    assert [state for _, state, _ in story(site)] == ["raised", "cleared"]


@pytest.mark.parametrize(("running", "states"), [(True, []), (False, ["cleared"])])
def test_after_a_restart_an_alarm_stands_without_a_message_unless_the_machine_has_stopped(running, states):
    config = {"type": "threshold", "tags": ["p"], "below": 2, "while": '$tags["run"].value', "settle": "5s"}
    before = triggered(config, ["p", "run"])
    before.send("run", True)
    before.feed("p", [0] * 10)
    assert len(before.take()) == 1
    after = triggered(config, ["p", "run"], after=before, away=60)
    after.send("p", 0, initial=True)
    after.send("run", running, initial=True)
    after.feed("p", [0] * 100)
    assert all(message.origin.replayed for message in after.messages)
    assert [result["state"] for result in after.take()] == states


@pytest.mark.parametrize("kind", [{"type": "threshold", "below": 2}, {"type": "silence", "for": "5s"}])
def test_a_stop_clears_the_alarm_of_a_member_that_has_not_spoken_since_a_restart(kind):
    config = kind | {"tags": ["p*"], "while": '$tags["run"].value'}
    before = triggered(config, ["run"])
    before.send("run", True)
    before.feed("p1", [0], every=10)
    after = triggered(config, ["run"], after=before)
    after.feed("run", [False], every=100)
    assert [(each["state"], each["tag"], each["watching"]) for each in after.take()] == [
        ("cleared", "p1", False)
    ]
    after.commit()
    assert "p1" not in after.disk


@on_virtual_time
async def test_what_is_found_on_connecting_is_old_news_and_a_start_is_not(site):
    await site.start(low(tags="word"))
    await site.send("word", 0, initial=True)
    await deliver(site, [("field/run", True)])
    await deliver(site, [("field/run", False)])
    await deliver(site, [("field/run", True)])
    assert story(site) == [(0, "raised", True), (0, "cleared", False), (0, "raised", False)]


@on_virtual_time
async def test_an_expression_alarm_follows_a_gate_on_the_time(site):
    gate = """while: '$tags["field/run"].age < 10'"""
    await site.start(pipeline(f"""{{type: threshold, if: '$tags["plain"].value < 2', {gate}}}"""))
    await deliver(site, [("field/run", True), ("plain", 0)])
    await site.wait(60)
    assert [(second, state) for second, state, _ in story(site)] == [(0, "raised"), (10, "cleared")]
    assert site.results()[1]["tags"] == {"plain": 0}


@on_virtual_time
async def test_silence_counts_only_from_when_the_gate_opens(site):
    await site.start(pipeline(f"{{type: silence, tags: [plain], for: 10s, settle: 5s, {RUNNING}}}"))
    await deliver(site, [("field/run", False), ("plain", 1)])
    for running in (True, False, True):
        await site.wait(100)
        await site.send("field/run", running)
    await site.wait(100)
    assert story(site) == [(115, "raised", False), (200, "cleared", False), (315, "raised", False)]


@on_virtual_time
async def test_on_change_sends_no_heartbeat_while_shut_and_no_run_for_an_unchanged_value(site):
    await site.start(pipeline(f"{{type: onChange, tags: [plain], heartbeat: 1m, {RUNNING}}}"))
    await deliver(site, [("field/run", True), ("plain", 1)])
    await deliver(site, [("field/run", False), ("plain", 2), ("plain", 1)])
    await site.wait(600)
    await deliver(site, [("field/run", True)])
    assert site.runs() == 1
    await deliver(site, [("field/run", False), ("plain", 3), ("field/run", True)])
    assert site.runs() == 2 and site.results()[-1]["value"] == 3


@on_virtual_time
async def test_a_buffer_does_not_hold_a_value_through_the_time_that_was_not_watched(site):
    nodes = {"sum": "{type: buffer, window: 100s, next: out}", "out": FORWARD}
    await site.start(pipeline(f"{{type: sample, tags: [plain], {RUNNING}}}", **nodes))
    summaries = []
    site.gateway.live["p"].steps["sum"].taps.append(lambda message: summaries.append(plain(message.result)))
    await deliver(site, [("field/run", True), ("plain", 10)])
    await site.wait(10)
    await deliver(site, [("field/run", False), ("plain", 0)])
    await site.wait(80)
    await deliver(site, [("field/run", True), ("plain", 20)])
    await site.wait(20)
    assert summaries[0]["tags"]["plain"]["mean"] == pytest.approx(15, abs=0.1)


@on_virtual_time
async def test_a_plc_alarm_that_still_stands_is_passed_when_the_gate_opens(site):
    await site.start(pipeline(f"{{type: event, tags: [alarms], active: true, {RUNNING}}}"))
    await site.send("field/run", False)
    for condition, active in [("dry", True), ("hot", True), ("dry", False)]:
        await site.send("alarms", {"condition": condition, "active": active})
    assert site.results() == []
    await site.send("field/run", True)
    assert [result["value"]["condition"] for result in site.results()] == ["hot"]


@on_virtual_time
async def test_a_held_plc_alarm_is_passed_after_its_trigger_is_edited(site):
    await site.start(pipeline(f"{{type: event, tags: [alarms], {RUNNING}}}"))
    await site.send("field/run", False)
    await site.send("alarms", {"condition": "hot", "active": True})
    await site.reload(pipeline(f"{{type: event, tags: [alarms], active: true, {RUNNING}}}"))
    await site.send("field/run", True)
    assert [result["value"]["condition"] for result in site.results()] == ["hot"]


@pytest.mark.parametrize(
    ("gate", "complaint"),
    [
        ("""while: '$tags["plian"].value'""", "plian"),
        ("settle: 5s", "`settle` goes with `while`"),
        ("""while: '$tags["plain"]'""", r'write \$tags\["plain"\].value'),
        ("while: '$tags.plain | int'", "whole sample"),
        ("while: ", "has no value"),
        ("while: 'false'", "must name each tag"),
        ("""while: '$tags["pl" ~ "ain"].value'""", "must name each tag"),
    ],
)
def test_check_refuses_a_gate_that_cannot_work(tmp_path, gate, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(write_config(tmp_path, PLANT + low(gate=gate)))
