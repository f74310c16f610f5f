"""An alarm with a delay comes as it would have with no outage, whatever the devices' clocks say."""

import random

import pytest

from connectors.mqtt.tag_settings import MqttTag
from support.calculating import calculating, tags
from support.virtual_gateway import FORWARD, on_virtual_time, pipeline
from support.virtual_host import VirtualHost, trigger_settings, triggered

DATED = MqttTag.model_validate({"connection": "broker", "address": "a", "valuePath": "v", "timePath": "t"})
ONE = {"tags": "a", "above": 5}
BOTH = "$tags.a.value > 5 and $tags.b.value > 5"
DOOR = {"type": "threshold", "tags": "door", "above": 5, "onDelay": "10s"}


def high(start, end):
    return lambda second: 9 if start <= second < end else 0


def states(site):
    return [result["state"] for result in site.results()]


def play(rule, signals, *, outage, only_changes, wrong_by=lambda name, second: 0, pause=0.002):
    """The states that are sent. Each signal gives a value a second, and an `outage` holds up 15 to 44."""

    def started(after=None, away=0.0):
        host = VirtualHost()
        host.declared = dict.fromkeys(signals, DATED)
        settings = trigger_settings({"type": "threshold", "onDelay": "6s", **rule})
        return host.host(settings.build(host), signals, after, away)

    host, queued, sent = started(), [], []
    for second in range(70):
        if second == 15 and outage == "link":
            host.is_link_down = True
            for name in signals:
                host.send(name, None)
        if second == 15 and outage == "restart":
            sent, host = host.take(), started(after=host)
            host.is_link_down = True
        if second == 45:
            host.is_link_down = False
            for name, value, time in queued:
                host.send(name, value, time=time, replayed=outage != "bridge")
                if pause:
                    host.advance(pause)
        for name, signal in signals.items():
            if not (only_changes and second and signal(second) == signal(second - 1)):
                time = host.now.wall - 0.01 + wrong_by(name, second)
                if outage and 15 <= second < 45:
                    queued.append((name, signal(second), time))
                else:
                    host.send(name, signal(second), time=time)
        host.advance(1)
    return [result["state"] for result in sent + host.take()]


@pytest.mark.parametrize("outage", ["link", "bridge", "restart"])
@pytest.mark.parametrize("only_changes", [False, True], ids=["each second", "on change"])
@pytest.mark.parametrize("wrong_by", [0, 180, -180])
@pytest.mark.parametrize(
    ("start", "end", "is_alarm"),
    [(11, 20, True), (22, 34, True), (22, 25, False), (30, 47, True), (42, 50, True), (43, 47, False)],
)
def test_one_tag(outage, only_changes, wrong_by, start, end, is_alarm):
    signals = {"a": high(start, end)}
    sent = play(ONE, signals, outage=outage, only_changes=only_changes, wrong_by=lambda *_: wrong_by)
    assert sent == ["raised", "cleared"] * is_alarm


@pytest.mark.parametrize("seed", range(60))
def test_two_tags_with_clocks_of_their_own(seed):
    chance = random.Random(seed)
    begins, overlap = chance.randrange(20, 28), chance.choice([2, 4, 9, 12])
    signals = {"a": high(begins - 3, begins + overlap), "b": high(begins, begins + overlap + 3)}
    clocks = {name: chance.choice([0, 0, 120, -120, 3600]) for name in signals}
    sent = play(
        {"if": BOTH},
        signals,
        outage=("link", "bridge", "restart")[seed % 3],
        only_changes=seed % 4 > 0,
        wrong_by=lambda name, second: clocks[name],
    )
    assert sent == ["raised", "cleared"] * (overlap > 6)


@pytest.mark.parametrize("outage", ["link", "bridge", "restart"])
@pytest.mark.parametrize("step", [300, -300])
@pytest.mark.parametrize(("start", "end", "is_alarm"), [(22, 26, False), (20, 33, True)])
def test_a_clock_that_is_set_in_a_backlog_takes_no_time(outage, step, start, end, is_alarm):
    signals = {"a": high(start, end)}
    sent = play(ONE, signals, outage=outage, only_changes=False, wrong_by=lambda _, s: step * (s >= 24))
    assert sent == ["raised", "cleared"] * is_alarm


@pytest.mark.parametrize("outage", ["link", "bridge", "restart"])
@pytest.mark.parametrize(
    ("before", "after", "end", "is_alarm"),
    [(-200, 0, 33, True), (-200, 0, 25, False), (200, 0, 25, False), (0, 300, 33, True), (0, -300, 33, True)],
)
def test_a_clock_that_is_set_between_two_changes_loses_no_alarm(outage, before, after, end, is_alarm):
    def wrong_by(name, second):
        return before if second < 24 else after

    sent = play(ONE, {"a": high(20, end)}, outage=outage, only_changes=True, wrong_by=wrong_by)
    assert sent == ["raised", "cleared"] * is_alarm


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize(("slow", "seconds", "is_alarm"), [(200, 30, False), (-200, 90, True)])
@calculating
async def test_clocks_are_known_after_a_restart(site, crash, slow, seconds, is_alarm):
    rule = "{type: threshold, if: $tags.dated.value > 5 and $tags.other.value > 5, onDelay: 1m}"
    other = "  other: {connection: broker, address: other, valuePath: v, timePath: t}\n"
    await site.start(config := other + tags(c="@a") + pipeline(rule))
    await site.send("dated", 0, age=0.01 + slow)
    await site.send("other", 0, age=0.01)
    await site.wait(2)
    await site.restart(config, after=1000, crash=crash)
    await site.send("other", 9, age=900, replayed=True)
    await site.send("dated", 9, age=600 + slow, replayed=True)
    await site.send("other", 0, age=600 - seconds, replayed=True)
    assert states(site) == ["raised", "cleared"] * is_alarm


@pytest.mark.parametrize("outage", ["link", "bridge", "restart"])
@pytest.mark.parametrize("wrong_by", [0, 180, -180])
@pytest.mark.parametrize(("end", "is_alarm"), [(25, False), (39, True)])
def test_a_machine_that_started_in_a_backlog_settles_first(outage, wrong_by, end, is_alarm):
    rule = ONE | {"onDelay": "3s", "while": "$tags.b.value > 5", "settle": "8s"}
    signals = {"b": high(20, 42), "a": high(0, end)}
    sent = play(rule, signals, outage=outage, only_changes=False, wrong_by=lambda *_: wrong_by)
    assert sent == ["raised", "cleared"] * is_alarm


@pytest.mark.parametrize("limit", [ONE, {"if": "$tags.a.value > 5"}], ids=["limit", "if"])
@pytest.mark.parametrize("settle", [0, 4])
@pytest.mark.parametrize("first", ["a", "b"], ids=["it falls", "the machine stops"])
@pytest.mark.parametrize(("lasts", "is_alarm"), [(4, False), (9, True)])
@pytest.mark.parametrize("outage", ["link", "bridge"])
@pytest.mark.parametrize("pause", [0, 0.002], ids=["in one read", "one by one"])
def test_a_steady_value_is_judged_from_a_start_in_a_backlog(
    limit, settle, first, lasts, is_alarm, outage, pause
):
    ends = dict.fromkeys("ab", 40) | {first: 20 + settle + lasts}
    signals = {"a": high(17, ends["a"]), "b": high(20, ends["b"])}
    rule = limit | {"while": "$tags.b.value > 5", "settle": f"{settle}s"}
    sent = play(
        rule,
        signals,
        outage=outage,
        only_changes=True,
        wrong_by=lambda name, _: 90 * (name == "a"),
        pause=pause,
    )
    assert sent == ["raised", "cleared"] * is_alarm


def test_putting_a_slow_clock_right_ends_no_delay():
    signals = {"a": high(52, 56)}
    sent = play(ONE, signals, outage=None, only_changes=False, wrong_by=lambda _, s: -200 * (s < 54))
    assert not sent


def test_a_short_excursion_before_an_outage_is_no_alarm():
    sent = play(ONE, {"a": high(13, 16)}, outage="link", only_changes=True)
    assert not sent


def test_a_value_from_before_the_gate_opened_waits_out_the_whole_delay():
    signals = {"a": high(5, 52), "b": high(50, 99)}
    sent = play(ONE | {"while": "$tags.b.value > 5"}, signals, outage=None, only_changes=True)
    assert not sent


@pytest.mark.parametrize("limit", ["tags: plain, above: 5", "if: $tags.plain.value > 5"])
@pytest.mark.parametrize(("retained", "is_alarm"), [(None, True), (9, True), (0, False)])
@on_virtual_time
async def test_a_door_left_open_through_a_short_outage_is_raised_as_old_news(site, limit, retained, is_alarm):
    await site.start(pipeline(f"{{type: threshold, {limit}, onDelay: 10s}}", out=FORWARD))
    await site.send("plain", 9)
    await site.wait(3)
    await site.blip("broker")
    if retained is not None:
        await site.send("plain", retained, retained=True, replayed=True)
    await site.wait(60)
    assert states(site) == ["raised"] * is_alarm
    assert all(10 <= second <= 20 and message.origin.replayed for second, message in site.sent)
    assert all(result["value"] in (9, True) for result in site.results())


@on_virtual_time
async def test_nothing_is_raised_while_the_link_is_down_or_for_a_value_that_ages(site):
    await site.start(pipeline("{type: threshold, tags: [plain, brief], above: 5, onDelay: 1m}", out=FORWARD))
    await site.send("plain", 9)
    await site.send("brief", 9)
    site.plant.links["broker"].cut()
    await site.wait(300)
    assert not site.results()
    site.plant.links["broker"].mend()
    await site.wait(300)
    assert [result["tag"] for result in site.results()] == ["plain"]


@pytest.mark.parametrize(("edit", "is_alarm"), [({}, True), ({"above": 50}, False), ({"tags": "x"}, False)])
def test_a_delay_outlasts_a_restart_unless_the_rule_has_changed(edit, is_alarm):
    before = triggered(DOOR)
    before.feed("door", [9], every=3)
    after = triggered(DOOR | edit, after=before, away=2)
    after.advance(60)
    assert [(each["state"], each["value"]) for each in after.take()] == [("raised", 9)] * is_alarm


def test_an_expression_that_needs_no_lost_tag_raises_once():
    rule = {"type": "threshold", "if": '$tags.a.quality == "bad" or $tags.a.value > 5', "onDelay": "10s"}
    host = triggered(rule, ["a"])
    host.feed("a", [9, None], every=3)
    host.advance(60)
    assert [each["state"] for each in host.take()] == ["raised"]


def test_a_delay_that_has_ended_leaves_nothing_on_the_disk():
    host = triggered(DOOR)
    host.send("door", 9)
    host.commit()
    host.send("door", 0)
    host.commit()
    assert not host.disk


def test_a_second_start_in_one_read_of_a_backlog_settles_again():
    host = VirtualHost()
    host.declared = dict.fromkeys("ab", DATED)
    rule = {"type": "threshold", **ONE, "while": "$tags.b.value > 5", "settle": "10s", "onDelay": "2s"}
    host.host(trigger_settings(rule).build(host), "ab")
    began = host.now.wall - 26
    for second in range(25):
        host.send("b", 9 - high(6, 13)(second), time=began + second, replayed=True)
        host.send("a", high(7, 17)(second), time=began + second, replayed=True)
    host.advance(30)
    assert not host.take()


@pytest.mark.parametrize("limit", [{"tags": "a", "above": 5}, {"if": "$tags.a.value > 5"}])
@pytest.mark.parametrize(("retained", "reminders"), [(9, 2), (0, 0)])
def test_reminders_go_on_once_a_retained_value_agrees_with_the_alarm(limit, retained, reminders):
    host = triggered({"type": "threshold", "repeat": "10s", **limit}, ["a"])
    host.feed("a", [9, None])
    host.feed("a", [retained], every=20, retained=True)
    assert [message.origin.replayed for message in host.messages] == [False] + [True] * reminders
