"""An alarm behind a `while` comes as it would have with no outage, or people are told that it could not."""

import pytest
from msgspec.structs import replace

from connectors.mqtt.tag_settings import MqttTag
from connectors.opcua.settings import OpcUaTag
from gateway.tags.table import NOT_HEARD_AGAIN
from support.virtual_host import VirtualHost, trigger_settings

DATED = MqttTag.model_validate({"connection": "broker", "address": "a", "valuePath": "v", "timePath": "t"})
FLAG = OpcUaTag.model_validate({"connection": "plc", "address": "ns=2;s=Run"})
RULES = pytest.mark.parametrize("rule", [{"tags": "a", "above": 5}, {"if": "$tags.a.value > 5"}], ids=min)
INCIDENT = ["raised", "cleared"]


def started(rule, run=DATED, after=None, is_reload=False):
    host = VirtualHost()
    host.declared = {"a": DATED, "run": run} | ({"auto": DATED} if "while" in rule else {})
    trigger = trigger_settings({"type": "threshold", "while": "$tags.run.value", **rule}).build(host)
    if is_reload:
        trigger.take_over(after.step)
        host.clock_of = after.clock_of
    host.host(trigger, host.declared, after)
    for name, sample in after.tags.items() if is_reload else ():
        host.send(name, sample.value, initial=True)
    return host


def reconnect(host):
    """The link counts as up once it has subscribed, which a broker's backlog does not wait for."""
    for name, sample in host.tags.items():
        if sample.value is None:
            host.tags[name] = replace(sample, cause=NOT_HEARD_AGAIN)


def retain(host, **values):
    for name, value in values.items():
        host.feed(name, [value], retained=True)


def story(host):
    return [(message.result["state"], message.origin.replayed) for message in host.messages]


@RULES
@pytest.mark.parametrize("away", [1, 20, 100, "restart"])
def test_retained_values_raise_an_alarm_that_was_waiting_to_settle(rule, away):
    host = started(rule := rule | {"settle": "20s"})
    host.feed("a", [9])
    host.feed("run", [False, True], every=8)
    if away == "restart":
        host = started(rule, after=host)
    else:
        host.send("a", None)
        host.feed("run", [None], every=away)
    retain(host, a=9, run=True)
    host.advance(60)
    assert story(host) == [("raised", True)]


@RULES
def test_a_start_judges_a_retained_value(rule):
    host = started(rule)
    retain(host, a=9, run=False)
    host.feed("run", [True])
    assert story(host) == [("raised", True)]


@RULES
@pytest.mark.parametrize("has_run", [False, True])
def test_retained_values_raise_nothing_where_no_start_is_left_to_judge(rule, has_run):
    host = started(rule)
    if has_run:
        host.feed("run", [False, True])
        host.feed("a", [0])
        host = started(rule, after=host)
    retain(host, run=True, a=9)
    host.advance(60)
    assert not story(host)


def during(*spans):
    return lambda second: any(start <= second < end for start, end in spans)


def play(rule, is_high, is_running, outage, only_changes=False, edit=None):
    """The states sent and the losses told. `run` is a PLC's, and an `outage` holds up `a` from 15 to 59.

    A pulled cable is noticed at 25. A reload makes the `edit` at 50.
    """
    host, queued, sent = started(rule, FLAG), [], []
    for second in range(90):
        is_out = bool(outage) and 15 <= second < 60
        if second == 15 and outage == "restart":
            sent, host = host.take(), started(rule, FLAG, after=host)
        if second == 15 and outage in ("link", "both"):
            for name in ("a", "run")[: 1 + (outage == "both")]:
                host.send(name, None)
        if second == 25 and outage == "cable":
            host.send("a", None)
        if second == 50 and edit:
            sent, host = host.take(), started(rule | edit, FLAG, after=host, is_reload=True)
        if not (is_out and outage in ("both", "restart")):
            host.send("run", is_running(second))
        for value, time in queued if second == 60 else ():
            host.send("a", value, time=time, replayed=outage != "bridge")
            host.advance(0.002)
        if not (only_changes and second and is_high(second) == is_high(second - 1)):
            value, time = 9 * is_high(second), host.now.wall - 0.01
            queued.append((value, time)) if is_out else host.send("a", value, time=time)
        host.advance(1)
    return [result["state"] for result in sent + host.take()], host.told


@RULES
@pytest.mark.parametrize("outage", [None, "link", "cable", "bridge"])
@pytest.mark.parametrize("only_changes", [False, True], ids=["each second", "on change"])
@pytest.mark.parametrize(
    ("high", "running", "states"),
    [
        pytest.param([(20, 30)], [(0, 40)], INCIDENT, id="has since stopped"),
        pytest.param([(20, 99)], [(0, 40)], INCIDENT, id="high until the stop"),
        pytest.param([(38, 99)], [(0, 40)], [], id="rose as it stopped"),
        pytest.param([(5, 99)], [(0, 40)], INCIDENT, id="raised before"),
        pytest.param([(22, 40)], [(0, 20), (45, 99)], [], id="has since started"),
        pytest.param([(22, 47)], [(0, 20), (45, 99)], [], id="fell as it started"),
        pytest.param([(22, 55)], [(0, 20), (45, 99)], INCIDENT, id="high at the start"),
        pytest.param([(22, 99)], [(0, 20), (45, 99)], ["raised"], id="still high"),
        pytest.param([(18, 99)], [(22, 32), (40, 50)], 2 * INCIDENT, id="ran twice"),
        pytest.param([(16, 21)], [(0, 23)], INCIDENT, id="stopped early in the outage"),
        pytest.param([(16, 22)], [(23, 99)], [], id="started early in the outage"),
        pytest.param([(5, 55)], [(17, 23)], INCIDENT, id="steady through an early run"),
    ],
)
def test_a_backlog_is_judged_by_what_another_connection_said_then(
    rule, outage, only_changes, high, running, states
):
    played = play(rule | {"onDelay": "4s"}, during(*high), during(*running), outage, only_changes)
    assert played == (states, [])


@RULES
@pytest.mark.parametrize("outage", ["link", "cable"])
@pytest.mark.parametrize("only_changes", [False, True], ids=["each second", "on change"])
@pytest.mark.parametrize(
    ("high", "running", "states"),
    [
        pytest.param([(5, 55)], [(22, 99)], INCIDENT, id="steady through a start"),
        pytest.param([(5, 55)], [(22, 40)], INCIDENT, id="steady through a run"),
        pytest.param([(10, 30)], [(0, 20)], INCIDENT, id="delay from before the outage"),
        pytest.param([(10, 30)], [(0, 17)], [], id="delay that the stop cut short"),
        pytest.param([(30, 99)], [(0, 64)], INCIDENT, id="stop soon after the backlog"),
        pytest.param([(5, 55)], [(25, 40)], INCIDENT, id="start as the cable is noticed"),
        pytest.param([(55, 67)], [(46, 58), (64, 99)], [], id="start soon after the backlog"),
    ],
)
def test_a_backlog_joins_up_with_what_is_seen_before_and_after_it(
    rule, outage, only_changes, high, running, states
):
    played = play(rule | {"onDelay": "8s"}, during(*high), during(*running), outage, only_changes)
    assert played == (states, [])


@pytest.mark.parametrize("rule", [{"tags": "a"}, {"value": "$tags.a.value"}], ids=min)
@pytest.mark.parametrize("only_changes", [False, True], ids=["each second", "on change"])
@pytest.mark.parametrize(
    ("high", "running", "limit", "states"),
    [
        pytest.param((20, 30), (0, 40), 6, INCIDENT, id="has since stopped"),
        pytest.param((5, 55), (22, 40), 6, INCIDENT, id="steady through a run"),
        pytest.param((10, 21), (0, 40), 6, INCIDENT, id="delay from before the outage"),
        pytest.param((10, 21), (0, 99), 6, INCIDENT, id="delay from before, and no stop"),
        pytest.param((10, 21), (0, 40), 10, [], id="within the new limit"),
        pytest.param((10, 21), (0, 99), 10, [], id="within the new limit, and no stop"),
    ],
)
def test_a_backlog_is_judged_by_a_limit_that_was_edited_in_the_outage(
    rule, only_changes, high, running, limit, states
):
    rule = rule | {"above": 5, "onDelay": "8s"}
    assert play(rule, during(high), during(running), "link", only_changes, {"above": limit}) == (states, [])


def test_people_are_told_of_an_interrupted_delay_whose_expression_is_edited():
    rule, edit = {"if": "$tags.a.value > 5", "onDelay": "8s"}, {"if": "$tags.a.value > 6"}
    states, told = play(rule, during((10, 21)), during((0, 99)), "link", True, edit)
    assert (states, len(told)) == ([], 1)


@RULES
def test_a_value_that_its_device_had_withdrawn_does_not_hold_through_an_outage(rule):
    host = started(rule, FLAG)
    host.send("run", False)
    for value in 9, None:
        host.send("a", value, time=host.now.wall - 0.01)
        host.advance(1)
    host.send("a", None)
    host.feed("run", [True, False], every=10)
    host.send("a", 0, time=host.now.wall - 5, replayed=True)
    assert (story(host), host.told) == ([], [])


@RULES
def test_people_are_told_of_the_rest_of_a_backlog_that_broke_off(rule):
    host = started(rule, FLAG)
    host.send("run", True)
    host.send("a", 0, time=(lost := host.now.wall) - 0.01)
    host.feed("a", [None], every=20)
    host.feed("run", [False], every=20)
    host.send("a", 0, time=lost + 1, replayed=True)
    host.feed("a", [None], every=20)
    host.send("a", 9, time=lost + 2, replayed=True)
    assert (story(host), len(host.told)) == ([], 1)


@RULES
def test_a_value_that_is_retained_unchanged_held_through_a_run_in_the_outage(rule):
    host = started(rule, FLAG)
    host.feed("run", [False])
    host.feed("a", [9, None])
    host.feed("run", [True, False], every=10)
    retain(host, a=9)
    assert story(host) == [("raised", True), ("cleared", True)]


@RULES
@pytest.mark.parametrize("outage", ["both", "restart"])
@pytest.mark.parametrize("high", [[], [(20, 30)]])
def test_people_are_told_once_of_an_excursion_for_which_nothing_says_whether_it_ran(rule, outage, high):
    states, told = play(rule, during(*high), during((0, 40)), outage)
    assert (states, len(told)) == ([], len(high))


def test_a_short_restart_of_a_stopped_machine_tells_nobody():
    host = started(rule := {"tags": "a", "above": 5}, FLAG)
    host.feed("run", [False])
    host = started(rule, FLAG, after=host)
    host.send("a", 9, time=host.now.wall - 10, replayed=True)
    assert not host.told


def play_on_one_broker(rule, is_high, is_running, outage, only_changes):
    """`run` is retained, and sent when it changes. Its retained value follows the backlog of 15 to 59."""
    host, queued, last, sent = started(rule), [], {}, []
    for second in range(120):
        if second == 15 and outage == "restart":
            sent, host = host.take(), started(rule, after=host)
        elif second == {"link": 15, "cable": 25}.get(outage):
            host.send("a", None)
            host.send("run", None)
        host.is_link_down = bool(outage) and 15 <= second < 60
        if second == 60 and outage:
            for name, value, time in queued:
                host.send(name, value, time=time, replayed=True)
                host.advance(0.002)
            reconnect(host)
            host.send("run", last["run"][0], time=last["run"][1], retained=True)
        for name, value in ("run", is_running(second)), ("a", 9 * is_high(second)):
            if value != last.get(name, [None])[0] or (name == "a" and not only_changes):
                last[name] = value, (time := host.now.wall - 0.01)
                queued.append((name, value, time)) if outage and 15 <= second < 60 else host.send(
                    name, value, time=time
                )
        host.advance(1)
    return [result["state"] for result in sent + host.take()], host.told


@RULES
@pytest.mark.parametrize("outage", [None, "link", "cable", "restart"])
@pytest.mark.parametrize("only_changes", [False, True], ids=["each second", "on change"])
@pytest.mark.parametrize(
    ("high", "running", "states"),
    [
        pytest.param([(20, 35)], [(0, 999)], INCIDENT, id="ran throughout"),
        pytest.param([(10, 21)], [(0, 999)], INCIDENT, id="delay from before the outage"),
        pytest.param([(20, 35)], [(0, 40)], INCIDENT, id="has since stopped"),
        pytest.param([(10, 999)], [(0, 40)], INCIDENT, id="delay from before, high until the stop"),
        pytest.param([(10, 45)], [(0, 40)], INCIDENT, id="delay from before, fell after the stop"),
        pytest.param([(20, 35)], [(0, 12)], [], id="stood throughout"),
        pytest.param([(20, 35)], [(0, 12), (40, 999)], [], id="has since started"),
    ],
)
def test_a_backlog_is_judged_by_a_steady_while_on_the_same_broker(
    rule, outage, only_changes, high, running, states
):
    played = play_on_one_broker(
        rule | {"onDelay": "8s"}, during(*high), during(*running), outage, only_changes
    )
    assert played == (states, [])


@pytest.mark.parametrize("outage", [None, "link", "restart"])
@pytest.mark.parametrize(
    ("start", "high", "states"), [(10, (16, 28), []), (10, (40, 50), INCIDENT), (0, (20, 25), [])]
)
def test_settling_that_an_outage_interrupts_goes_on_in_the_backlog(outage, start, high, states):
    rule = {"tags": "a", "above": 5, "settle": "20s" if start else "30s"}
    assert play_on_one_broker(rule, during(high), during((start, 999)), outage, False) == (states, [])


@pytest.mark.parametrize("outage", ["link", "restart"])
def test_a_machine_that_had_settled_need_not_again_in_a_backlog(outage):
    rule = {"tags": "a", "above": 5, "settle": "10s"}
    assert play_on_one_broker(rule, during((16, 20)), during((0, 999)), outage, False) == (INCIDENT, [])


@pytest.mark.parametrize("outage", ["link", "restart"])
def test_a_backlog_that_begins_with_the_flag_does_not_settle_again(outage):
    host = started(rule := {"tags": "a", "above": 5, "settle": "10s"})
    host.send("a", 0, time=host.now.wall - 0.01)
    host.feed("run", [True], every=20)
    lost = host.now.wall
    if outage == "restart":
        host = started(rule, after=host)
    else:
        host.send("a", None)
        host.send("run", None)
    host.advance(60)
    for second, (name, value) in enumerate([("run", True), ("a", 9), ("a", 0)], start=1):
        host.send(name, value, time=lost + second, replayed=True)
    assert story(host) == [("raised", True), ("cleared", True)]


@RULES
@pytest.mark.parametrize("outage", [None, "link", "cable"])
@pytest.mark.parametrize("settle", ["0s", "3s"])
@pytest.mark.parametrize(
    ("high", "running", "states"),
    [
        pytest.param((5, 999), (20, 40), INCIDENT, id="through a run"),
        pytest.param((5, 999), (20, 26), [], id="through a short run"),
        pytest.param((5, 40), (20, 999), INCIDENT, id="through a start"),
        pytest.param((5, 24), (20, 999), [], id="fell as it started"),
    ],
)
def test_a_start_in_the_backlog_judges_the_value_from_before_it(rule, outage, settle, high, running, states):
    rule = rule | {"onDelay": "8s", "settle": settle}
    assert play_on_one_broker(rule, during(high), during(running), outage, True) == (states, [])


@RULES
def test_a_retained_start_does_not_judge_the_value_from_before_the_outage(rule):
    host = started(rule)
    host.send("run", False)
    host.send("a", 9, time=host.now.wall - 0.01)
    host.send("a", None)
    host.feed("run", [None], every=10)
    reconnect(host)
    retain(host, run=True, a=0)
    assert not story(host)


@RULES
@pytest.mark.parametrize("outage", [None, "link", "restart"])
def test_a_stop_in_the_backlog_cuts_short_a_delay_from_before_it(rule, outage):
    played = play_on_one_broker(rule | {"onDelay": "8s"}, during((10, 999)), during((0, 17)), outage, True)
    assert played == ([], [])


@RULES
@pytest.mark.parametrize("only_changes", [False, True], ids=["each second", "on change"])
@pytest.mark.parametrize(
    ("high", "running", "auto", "states", "told"),
    [
        pytest.param((20, 30), (0, 40), (0, 99), [], True, id="has since stopped"),
        pytest.param((20, 30), (0, 40), (17, 99), [], True, id="went to auto, and has since stopped"),
        pytest.param((13, 99), (0, 40), (0, 99), [], True, id="delay from before the outage"),
        pytest.param((42, 99), (0, 40), (0, 99), [], False, id="rose after the stop"),
        pytest.param((20, 30), (0, 99), (0, 18), [], False, id="rose out of auto"),
        pytest.param((20, 30), (0, 99), (0, 40), INCIDENT, False, id="ran throughout"),
    ],
)
def test_people_are_told_of_an_excursion_behind_a_while_on_two_connections(
    rule, only_changes, high, running, auto, states, told
):
    host = started(rule | {"while": "$tags.run.value and $tags.auto.value", "onDelay": "4s"}, FLAG)
    queued, is_high = [], during(high)
    for second in range(60):
        host.send("run", during(running)(second))
        for name, value in ("auto", during(auto)(second)), ("a", 9 * is_high(second)):
            if second == 15:
                host.send(name, None)
            if not (name == "a" and only_changes and second and is_high(second) == is_high(second - 1)):
                time = host.now.wall - 0.01
                queued.append((name, value, time)) if second >= 15 else host.send(name, value, time=time)
        host.advance(1)
    for name, value, time in queued:
        host.send(name, value, time=time, replayed=True)
        host.advance(0.002)
    assert ([result["state"] for result in host.take()], bool(host.told)) == (states, told)
