"""One event, one decision: no gap may become an event in a calculated tag."""

import pytest

from support.calculating import calculating, tags
from support.virtual_gateway import pipeline

ON_CHANGE = pipeline("{type: onChange, tags: c}")
STEADY = ("@a", "heldFor: 5m")
RAISED = pipeline("{type: threshold, tags: c, above: 0}")


async def upset(site, config, how):
    if how == "reconnect":
        await site.blip("plc")
    elif how == "reload":
        await site.reload(config.replace("expr: '", "expr: ' "))
    else:
        await site.restart(config, crash=how == "crash")


UPSETS = pytest.mark.parametrize("how", ["reconnect", "reload", "restart", "crash"])


@UPSETS
@calculating
async def test_a_gap_is_no_event_in_a_chain(site, how):
    await site.start(config := tags(c="@c1 + @b", c1="@a * 2") + ON_CHANGE)
    await site.set(a=1, b=1)
    await site.set(a=2)
    await site.wait(2)
    await upset(site, config, how)
    assert (site.tag().value, site.events()) == (5, [(0, 5, "live")])


@UPSETS
@pytest.mark.parametrize(
    ("trigger", "once"), [(ON_CHANGE, True), (RAISED, "raised")], ids=["change", "limit"]
)
@calculating
async def test_held_for_starts_again_after_a_gap_and_does_not_fire_twice(site, how, trigger, once):
    await site.start(config := tags(c=STEADY) + trigger)
    await site.set(a=False)
    await site.set(a=True)
    await site.wait(302)
    await upset(site, config, how)
    await site.wait(290)
    assert site.tag().value is False
    await site.wait(20)
    assert (site.tag().value, site.events()) == (True, [(300, once, "live")])
    await site.set(a=False)
    await site.set(a=True)
    await site.wait(300)
    assert [(bool(value in (True, "raised")), age) for _, value, age in site.events()[1:]] == [
        (False, "live"),
        (True, "live"),
    ]


@calculating
async def test_held_for_remembers_that_it_was_true_where_no_server_says_what_it_found(site):
    await site.start(config := tags(c=("@m", "heldFor: 5m")) + RAISED)
    await site.send("m", True)
    await site.wait(302)
    await site.restart(config, crash=True)
    await site.send("m", False, replayed=True, retained=True)  # it may be older than the true
    await site.send("m", True)
    await site.wait(400)
    assert (site.tag().value, site.events()) == (True, [(300, "raised", "live")])


@calculating
async def test_a_pump_that_started_unseen_is_old_news_when_it_has_held(site):
    await site.start(config := tags(c=STEADY) + ON_CHANGE)
    await site.set(a=False)
    await site.restart(config, meanwhile={"a": True})
    await site.wait(400)
    assert site.events() == [(305, True, "old")]


@calculating
async def test_the_first_value_of_one_input_among_several_is_no_event(site):
    await site.start(tags(c="@a + @m") + ON_CHANGE)
    await site.set(a=1)
    await site.send("m", 1)
    await site.send("m", 2)
    assert site.events() == [(0, 3, "live")]


@calculating
async def test_an_error_in_its_very_first_value_reaches_a_trigger_once(site):
    await site.start(tags(c="1 / @m") + pipeline("""{type: threshold, if: '$tags.c.quality == "bad"'}"""))
    await site.send("m", 0, replayed=True, retained=True)
    assert (site.events(), site.values()) == ([], [None])
    await site.send("m", "off")
    await site.send("m", "off")
    assert (site.events(), site.values()) == ([(0, "raised", "live")], [None, None])


@calculating
async def test_recovering_from_an_error_is_an_event(site):
    await site.start(tags(c="@a / @b") + RAISED)
    await site.set(a=1, b=0)
    await site.set(b=1)
    assert site.events() == [(0, "raised", "live")]


@pytest.mark.parametrize("more", [(), ("mean: 1m",), ("integral: 1s",), ("heldFor: 10s",)])
@calculating
async def test_a_retained_message_starts_no_run_however_long_it_stands(site, more):
    await site.start(tags(c=("@m", *more)) + ON_CHANGE)
    await site.send("m", 1, replayed=True, retained=True)
    await site.wait(100)
    assert (site.tag().value >= 1, site.tag().replayed, site.events()) == (True, True, [])


@calculating
async def test_an_input_that_is_older_than_the_pipeline_allows_is_old_news(site):
    await site.start(tags(c="@c1", c1="@dated") + pipeline("{type: onChange, tags: c}", "maxAge: 1m"))
    await site.send("dated", 1)
    await site.send("dated", 2, age=600)
    assert site.events() == [(0, 1, "live"), (0, 2, "old")]


@calculating
async def test_a_total_cannot_fall_back_in_a_crash_and_pass_its_limit_again(site):
    config = tags(c=("@a", "integral: 1s")) + pipeline("{type: threshold, tags: c, above: 100}")
    await site.start(config)
    await site.set(a=1)
    await site.wait(105)
    await site.restart(config, crash=True)
    await site.wait(100)
    assert site.events() == [(101, "raised", "live")]


@calculating
async def test_a_mean_that_a_crash_has_emptied_gives_no_live_alarm_on_a_blip(site):
    config = tags(c=("@a", "mean: 10m")) + pipeline("{type: threshold, tags: c, above: 50, send: raised}")
    await site.start(config)
    await site.set(a=10)
    await site.wait(1000)
    await site.restart(config, crash=True)
    await site.wait(5)
    await site.set(a=200)
    await site.wait(10)
    assert [age for _, _, age in site.events()] == ["old"]


@calculating
async def test_a_threshold_may_watch_the_time_alone(site):
    await site.start(
        tags(c="@a") + pipeline("""{type: threshold, if: '($now | local("UTC")).minute == 1'}""")
    )
    await site.wait(130)
    assert site.events() == [(60, "raised", "live"), (120, "cleared", "live")]


@calculating
async def test_a_threshold_on_an_age_fires_in_silence_and_once_across_a_restart(site):
    await site.start(config := tags(c="@a") + pipeline("{type: threshold, if: '$tags.m.age > 60'}"))
    await site.send("m", 1)
    await site.wait(100)
    await site.restart(config)
    await site.wait(100)
    await site.send("m", 1)
    assert site.events() == [(61, "raised", "live"), (205, "cleared", "live")]
