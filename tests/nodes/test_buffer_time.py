"""Time in a buffer's figures: held values, the device's clock, shifts and sliding counts."""

from datetime import datetime

import pytest

from gateway.nodes.buffer.readings import MOST_FIELDS
from gateway.nodes.buffer.summary import MOST_STATES
from support.buffers import FedBuffer

SHIFTS = {"cron": "0 6,14,22 * * *", "timezone": "Europe/Berlin"}


def at(time):
    return datetime.fromisoformat(time).timestamp()


def some(summary, *keys):
    return [summary[key] for key in keys]


@pytest.mark.parametrize("before", [0, 7200])
def test_58_minutes_at_10_and_2_near_100_have_a_mean_of_13(before):
    host = FedBuffer(window="1h", align=True)
    host.feed("t", [10], every=before + 58 * 60)
    host.feed("t", [99, 101] * 6, every=10)
    summary = host.summary()
    assert some(summary, "mean", "min", "first", "covered") == [13, 10, 10, 1]
    assert summary["sampleMean"] == pytest.approx(100 if before else 1210 / 13)
    assert summary["slope"] == pytest.approx(90 / 3540, rel=0.02)


def test_a_held_value_does_not_bend_the_slope_of_a_regular_ramp():
    host = FedBuffer(window="4s", align=True)
    host.advance(0.5)
    host.feed("t", range(0, 24, 3))
    assert some(host.summary(), "slope", "min", "first") == [3, 9, 9]


def test_a_value_that_is_replaced_as_the_window_opens_has_no_part_in_it():
    host = FedBuffer(window="10s")
    host.feed("t", [500, 1], every=60)
    assert some(host.summary(), "first", "max", "mean") == [1, 1, 1]


@pytest.mark.parametrize(
    ("unit", "integral", "integral_unit"),
    [
        ("l/min", 180, "l"),
        ("m³/h", 3, "m³"),
        ("kg/s", 10_800, "kg"),
        ("kW", 3, "kW·h"),
        (None, 3, "value·h"),
        ("GPM", 180, "gal"),
        ("lpm", 180, "l"),
    ],
)
def test_the_integral_says_its_unit(unit, integral, integral_unit):
    host = FedBuffer(window="30m", units={"t": unit})
    host.feed("t", [6.0], every=1800)
    assert some(host.summary(), "integral", "integralUnit") == [integral, integral_unit]


@pytest.mark.parametrize(
    ("values", "unit", "seconds"),
    [
        ([True], None, {"true": 100, "false": 0}),
        ([3, 5, 3], None, {"3": 99, "5": 1}),
        ([3, 5, 3], "bar", None),
        (range(MOST_STATES + 1), None, None),
        (["a sentence " * 9], None, None),
    ],
)
def test_time_in_each_state_is_given_only_for_what_has_states(values, unit, seconds):
    host = FedBuffer(window="100s", units={"t": unit})
    host.feed("t", values)
    host.advance(100)
    assert host.summary().get("seconds") == seconds


def test_an_old_alarm_text_is_neither_first_nor_listed_nor_a_reason_to_send():
    host = FedBuffer(window="1h", align=True)
    host.feed("t", ["door"], every=5 * 3600 + 600)
    host.feed("t", ["jam"], every=9000)
    _, later = (result["tags"]["t"] for result in host.take())
    assert (later["first"], [each["value"] for each in later["values"]]) == ("jam", ["jam"])


def test_steady_tags_are_listed_up_to_a_limit_the_latest_heard_first():
    host = FedBuffer(window="10s", maxSteady=2)
    for number in range(5):
        host.feed(f"s{number}", [number])
    host.advance(60)
    host.feed("t", [1], every=10)
    result = host.take()[-1]
    assert (list(result["tags"]), result["steadyUnlisted"]) == (["t", "s4", "s3"], 3)
    assert result["tags"]["s4"].keys() == result["tags"]["t"].keys()
    assert some(result["tags"]["s4"], "count", "mean", "last", "sampleMean", "slope") == [0, 4, 4, None, 0]


def test_a_count_window_lists_only_the_tags_that_spoke():
    host = FedBuffer(maxCount=1)
    host.feed("s", [1])
    host.feed("t", [2])
    assert [list(result["tags"]) for result in host.take()] == [["s"], ["t"]]


def test_a_retained_value_counts_only_in_the_window_that_it_came_in():
    host = FedBuffer(window="10s")
    host.send("s", 1, retained=True)
    host.feed("t", [1, 2], every=20)
    host.feed("t", [3], every=5)
    host.feed("s", [7], every=20)
    assert [message.origin.replayed for message in host.messages] == [True, False, False]
    first, second, third = (result["tags"] for result in host.take())
    assert (first["s"]["mean"], list(second), some(third["s"], "mean", "covered")) == (1, ["t"], [7, 0.5])


@pytest.mark.parametrize("settings", [{"cron": "* * * * *"}, {"window": "1m", "maxSteady": 5}])
def test_a_summary_that_lists_a_retained_value_is_old_news_and_marks_the_tag(settings):
    host = FedBuffer(**settings)
    host.send("s", 1, retained=True)
    host.feed("t", [1, 2], every=60)
    host.feed("s", [1], every=60)
    assert [message.origin.replayed for message in host.messages] == [True, True, False]
    assert [result["tags"]["s"].get("retained") for result in host.take()[1:]] == [True, None]


@pytest.mark.parametrize("more", [{}, {"slideCount": 1}, {"window": "1h"}])
def test_the_sample_that_fills_a_count_window_counts_like_the_others(more):
    host = FedBuffer(maxCount=3, units={"t": "l/s"}, **more)
    host.feed("t", [10.0, 10.0, 100.0])
    figures = some(host.summary(), "mean", "deviation", "integral", "covered")
    assert figures == [40, pytest.approx(1800**0.5), 20, 1]


def test_a_count_window_is_still_weighted_by_time():
    host = FedBuffer(maxCount=121)
    host.feed("t", [10.0], every=58 * 60)
    host.feed("t", [100.0] * 120)
    assert host.summary()["mean"] == pytest.approx(13.7, abs=0.1)


@pytest.mark.parametrize("crash", [False, True])
def test_a_backlog_from_the_shift_before_is_in_none_of_this_shifts_figures(crash):
    host = FedBuffer(cron="* * * * *")
    host.feed("t", [10.0] * 4, every=10, age=0.5)
    host.restart(30)
    host.advance(0)
    for age, value in [(25, 99.0), (20, 99.0), (15, 20.0), (4, 10.0)]:
        host.send("t", value, age=age + 0.5, replayed=True)
    if crash:
        host.restart(0, crash=True)
    host.feed("t", [10.0] * 5, every=10, age=0.5)
    summary = host.summary()
    assert some(summary, "max", "first", "mean", "sampleMean", "count", "covered") == [20, 20, 11, 10, 6, 1]
    assert some(summary["earlier"], "count", "min", "max") == [3, 20, 99]


def test_a_burst_is_not_weighted_by_the_networks_jitter():
    host = FedBuffer(maxCount=3)
    host.feed("t", [1, 2, 6], every=0.002)
    assert host.summary()["mean"] == 3


def test_an_array_is_summarised_element_by_element_up_to_a_limit():
    host = FedBuffer(window="4s")
    host.feed("t", [[1.0, 10.0], [5.0, 20.0], None, [3.0] * 500])
    tags = host.take()[0]["tags"]
    assert [some(tags[name], "mean", "covered") for name in ("t[0]", "t[1]", "t[2]")] == [
        [3, 0.75],
        [11, 0.75],
        [3, 0.25],
    ]
    assert len(tags) == MOST_FIELDS + 1
    assert "first 100 elements" in tags["t"]["last"]


def test_a_count_window_slides():
    host = FedBuffer(maxCount=4, slideCount=2)
    host.feed("t", [90, 80, 3, 4, 5, 6, 7, 8, 9])
    figures = [some(result["tags"]["t"], "count", "first", "max", "last") for result in host.take()]
    assert figures == [[4, 90, 90, 4], [4, 3, 6, 6], [4, 5, 8, 8]]


@pytest.mark.parametrize("skew", [0.01, 3600, -3600])
@pytest.mark.parametrize("outage", ["link", "bridge", "restart"])
def test_a_backlog_counts_by_the_devices_times_however_wrong_its_clock(skew, outage):
    host = FedBuffer(window="100s")
    host.feed("t", [10.0] * 10, age=skew)
    if outage == "link":
        host.send("t", None)
    host.restart(60) if outage == "restart" else host.advance(60)
    for age in range(60, 0, -10):
        host.send("t", 40.0 if age > 30 else 20.0, age=age + skew, replayed=True)
    host.feed("t", [10.0] * 30, age=skew)
    assert some(host.summary(), "mean", "covered") == [22, 1]


@pytest.mark.parametrize(("replayed", "pause"), [(True, 0.03), (False, 0.03), (True, 3)])
@pytest.mark.parametrize("burst", [0.02, 0.0])
def test_a_backlog_that_falters_as_it_drains_is_still_a_backlog(replayed, pause, burst):
    host = FedBuffer(window="100s")
    host.feed("t", [0.0], every=60, age=0.5)
    began = host.now.wall - 60.5
    for second, value in (10, 100.0), (20, 0.0):
        for n in range(3):
            host.send("t", value, age=host.now.wall - (began + second + n * burst), replayed=replayed)
            host.advance(pause)
    host.advance(40)
    assert some(host.summary(), "mean", "covered") == [pytest.approx(10), 1]


@pytest.mark.parametrize("crash", [False, True])
def test_batches_end_and_begin_in_a_backlog_by_its_own_times(crash):
    host = FedBuffer(batch="$tags.t.value", units={"t": "l/s"})
    host.feed("t", [1.0] * 2, every=10, age=0.5)
    host.restart(80)
    for age, value in [(80, 1.0), (70, 2.0), (50, 0.0), (20, 3.0), (10, 3.0)]:
        host.send("t", value, age=age + 0.5, replayed=True)
        if crash and not value:
            host.restart(0, crash=True)
    host.feed("t", [3.0, 0.0], every=10, age=0.5)
    assert [
        (r["start"][14:19], r["end"][14:19], *some(r["tags"]["t"], "integral", "covered"))
        for r in host.take()
    ] == [("00:00", "00:30", 30, 1), ("00:30", "00:50", 40, 1), ("01:20", "01:50", 90, 1)]


OUTAGES = {
    "restart": lambda host: host.restart(60),
    "crash": lambda host: host.restart(60, crash=True),
    "power cut": lambda host: host.restart(60, power_cut=True),
    "restart of a family": lambda host: (host.tags.pop("t"), host.restart(60)),
    "link": lambda host: host.feed("t", [None], every=60),
    "link, then restart": lambda host: (host.feed("t", [None], every=20), host.restart(40)),
}


def through_an_outage(host, outage, value, ages, **flags):
    """A value every 10 s for 100 s. The outage begins 3 s after the third, and its backlog has these ages."""
    host.send("batch", 1)
    host.feed("t", [value(6.0)] * 2, every=10, age=0.5)
    host.feed("t", [value(12.0)], every=3, age=0.5)
    OUTAGES[outage](host)
    for age in ages:
        host.send("t", value(6.0), age=age + 0.5, **flags)
    host.advance(7)
    host.feed("t", [value(6.0)], every=10, age=0.5)
    host.send("batch", 0)
    tags = {name: figures for result in host.take() for name, figures in result["tags"].items()}
    return some(tags.get("t.flow") or tags["t"], "integral", "covered")


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize("value", [float, lambda flow: {"flow": flow}], ids=["number", "object"])
@pytest.mark.parametrize(
    "shape", [{"batch": '$tags["batch"].value'}, {"window": "100s"}, {"window": "100s", "by": "trigger.tag"}]
)
def test_the_value_before_an_outage_holds_until_the_first_of_its_backlog(shape, value, outage):
    host = FedBuffer(units={"t": "l/s"}, **shape)
    assert through_an_outage(host, outage, value, range(53, 0, -10), replayed=True) == [660, 1]


@pytest.mark.parametrize("outage", ["restart", "link"])
@pytest.mark.parametrize(
    ("ages", "flags", "figures"),
    [(range(43, 0, -10), {"replayed": True}, [516, 0.83]), ([53], {"retained": True}, [258, 0.4])],
    ids=["one is missing", "retained"],
)
def test_it_ends_with_the_link_if_the_backlog_may_not_have_all_that_followed(ages, flags, figures, outage):
    host = FedBuffer(units={"t": "l/s"}, window="100s")
    assert through_an_outage(host, outage, float, ages, **flags) == figures


def test_a_backlog_does_not_revive_a_value_whose_successor_was_held_back():
    host = FedBuffer(window="100s")
    host.feed("t", [1.0], every=10, age=0.5)
    host.feed("t", [1.0], every=2, age=0.5)
    host.send("t", 9.0, age=0.5, withheld=True)
    host.restart(60)
    host.feed("t", [1.0], every=28, age=52.5, replayed=True)
    assert host.summary()["covered"] == 0.92


@pytest.mark.parametrize("more", [{}, {"slideCount": 1}])
def test_a_count_window_ends_in_a_backlog_by_its_own_times(more):
    host = FedBuffer(maxCount=3, units={"t": "l/s"}, **more)
    host.feed("t", [10.0], every=600, age=0.5)
    for number, value in enumerate([10.0, 100.0, 1.0, 1.0, 4.0], start=1):
        host.send("t", value, age=600.5 - 10 * number, replayed=True)
    first, *_, last = host.take()
    assert [first["end"][14:19], *some(first["tags"]["t"], "mean", "integral")] == ["00:20", 40, 200]
    assert [last["start"][14:19], *some(last["tags"]["t"], "mean", "covered")] == ["00:30", 2, 1]


def test_a_backlog_with_no_times_leaves_the_outage_uncovered():
    host = FedBuffer(window="100s")
    host.feed("t", [10.0, None], every=40)
    host.feed("t", [99.0, 99.0, 40.0], every=0, replayed=True)
    host.advance(20)
    assert some(host.summary(), "mean", "covered", "max") == [20, 0.6, 99]


def test_the_samples_of_one_message_count_each_from_its_own_time():
    host = FedBuffer(window="10s")
    for _ in range(2):
        for age, value in [(50.5, 100.0), (40.5, 10.0), (0.5, 40.0)]:
            host.send("t", value, age=age)
        host.advance(120)
    results = host.take()
    assert [(r["start"][11:], r["end"][11:]) for r in results] == [
        ("23:59:10Z", "00:00:10Z"),
        ("00:01:10Z", "00:02:10Z"),
    ]
    assert [some(r["tags"]["t"], "mean", "covered") for r in results] == [[30, 1], [30, 1]]
    assert results[0]["tags"]["t"]["slope"] < 0


@pytest.mark.parametrize("flags", [{}, {"historical": True}])
def test_a_sample_that_was_overtaken_is_counted_and_does_not_hold(flags):
    host = FedBuffer(window="60s")
    host.feed("t", [10.0], every=30, age=0.5)
    host.feed("t", [50.0], age=0.5)
    host.feed("t", [99.0], every=29, age=20, **flags)
    assert some(host.summary(), "mean", "max", "count") == [30, 99, 3]


@pytest.mark.parametrize("clock", ["device", "gateway"])
@pytest.mark.parametrize("step", [-3600, -5, 3600])
def test_a_clock_that_is_set_costs_one_sample_at_most(clock, step):
    host = FedBuffer(window="1000s")
    host.feed("t", [0.0] * 10, every=10, age=0.5)
    host.set_clock(step if clock == "gateway" else 0)
    host.feed("t", [100.0, 0.0] * 45, every=10, age=0.5 + (step if clock == "gateway" else -step))
    assert some(host.summary(), "mean", "covered") == [pytest.approx(45, abs=1), 1]


@pytest.mark.parametrize(("day", "hours"), [("2026-03-28", 7), ("2026-06-01", 8), ("2026-10-24", 9)])
def test_a_night_shift_has_the_hours_that_the_clocks_give_it(day, hours):
    host = FedBuffer(wall=at(f"{day}T15:00Z"), units={"t": "kW"}, **SHIFTS)
    host.feed("t", [1.0], every=24 * 3600)
    late, night, early = host.take()
    assert [result["tags"]["t"]["integral"] for result in (night, early)] == [hours, 8]
    assert (late["end"], night["end"], night["closedBy"]) == (night["start"], early["start"], "cron")
    assert (at(night["end"]) - at(night["start"]), night["count"]) == (hours * 3600, 0)


def test_a_steady_tag_stays_in_its_groups_report_shift_after_shift():
    host = FedBuffer(by="trigger.tag", **SHIFTS)
    host.feed("t", [True], every=3 * 86_400)
    assert host.summary()["seconds"] == {"true": 8 * 3600, "false": 0}
    host.step.forget(["t"], host.now)
    host.advance(3 * 86_400)
    assert len(host.take()) == 1


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_shift_that_ends_while_the_gateway_is_stopped_is_reported_as_far_as_known(power_cut):
    host = FedBuffer(wall=at("2026-06-01T04:00Z"), **SHIFTS)
    host.feed("t", [10.0], every=6 * 3600)
    host.restart(4 * 3600, power_cut=power_cut)
    host.feed("t", [30.0], every=6 * 3600)
    assert host.messages[0].origin.replayed
    assert [
        (r["start"][11:], r["end"][11:], r["linkDownSeconds"], *some(r["tags"]["t"], "mean", "covered"))
        for r in host.take()
    ] == [("04:00:00Z", "12:00:00Z", 7200, 10, 0.75), ("12:00:00Z", "20:00:00Z", 7200, 30, 0.75)]


def test_a_crash_in_a_quiet_shift_loses_minutes_and_the_tag_is_then_bad():
    host = FedBuffer(wall=at("2026-06-01T04:00Z"), **SHIFTS)
    host.feed("t", [10.0], every=4 * 3600 + 200)
    host.restart(10, crash=True)
    host.advance(12 * 3600)
    figures = [some(result["tags"]["t"], "mean", "covered", "quality") for result in host.take()]
    assert figures == [[10, 0.5, "good"], [None, 0, "bad"]]


@pytest.mark.parametrize("step", [-600, 600])
def test_a_shift_ends_by_the_clock_after_that_is_set(step):
    host = FedBuffer(wall=at("2026-06-01T04:00Z"), **SHIFTS)
    host.advance(3600)
    host.set_clock(step)
    host.advance(7 * 3600 - step - 1)
    assert not host.messages
    host.advance(3600)
    assert [result["end"] for result in host.take()] == ["2026-06-01T12:00:00Z"]


@pytest.mark.parametrize("found", ["initial", "retained"])
@pytest.mark.parametrize("crash", [False, True])
def test_a_state_found_on_connecting_does_not_cover_the_outage(found, crash):
    host = FedBuffer(window="100s")
    host.feed("t", [10.0], every=20, age=0.5)
    host.commit()
    host.feed("t", [None], every=60)
    host.send("t", 30.0, age=50, **{found: True})
    if crash:
        host.restart(0, crash=True)
        host.send("t", 30.0)
    host.advance(20)
    assert some(host.summary(), "mean", "covered") == [20, 0.4]
