import json
import statistics
from datetime import datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.message import Message, Origin, plain
from gateway.nodes.buffer import buffering
from gateway.nodes.buffer.readings import LONGEST_VALUE, MOST_FIELDS
from gateway.nodes.buffer.settings import BufferSettings
from gateway.nodes.buffer.summary import MOST_VALUES
from support.virtual_host import MIDNIGHT, VirtualHost


def settings_of(**settings):
    return BufferSettings.model_validate({"type": "buffer", **settings})


class Buffered(VirtualHost):
    def __init__(self, after=None, away=0.0, wall=MIDNIGHT, **settings):
        super().__init__("window", wall)
        self.host(settings_of(**settings).build(self, None), after=after, away=away)

    def put(self, result, **origin):
        if output := self.step.process(Message("trigger", result, Origin(self.now, **origin)), self.now):
            self.messages.append(output)

    def sample(self, tag, value, quality=None):
        quality = quality or ("bad" if value is None else "good")
        return Sample(Tag(tag, tag, "°C"), value, quality, 0.0, self.now.wall)

    def send(self, tag, value, quality=None, **origin):
        self.put(self.sample(tag, value, quality), **origin)

    def spans(self):
        return [(r["start"][11:-1], r["end"][11:-1], r["count"], r["closedBy"]) for r in self.take()]


def test_a_window_opens_with_its_first_message_and_summarises_what_does_not_last():
    host = Buffered(window="10s")
    host.advance(5)
    for value, quality in [(50, "good"), (None, "bad"), (54, "uncertain"), (56, "good")]:
        host.feed("t", [value], quality=quality)
    assert host.explain() == "Messages held: 4. The next window closes in 6 s."
    host.advance(60)
    (message,) = host.messages
    assert message.find("trigger").result.value == 56
    assert message.origin == Origin(Instant(MIDNIGHT + 15, 1015))
    assert message.result == {
        "key": None,
        "start": "2026-01-01T00:00:05Z",
        "end": "2026-01-01T00:00:15Z",
        "closedBy": "window",
        "count": 4,
        "linkDownSeconds": 0,
        "tags": {
            "t": {"count": 3, "min": 50, "max": 56, "mean": pytest.approx(160 / 3), "slope": 2}
            | {"deviation": pytest.approx(statistics.stdev([50, 54, 56])), "first": 50, "last": 56}
            | {"sampleMean": pytest.approx(160 / 3)}
            | {"sampleDeviation": pytest.approx(statistics.stdev([50, 54, 56]))}
            | {"unit": "°C", "quality": "good", "bad": 1, "uncertain": 1}
        },
    }


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=20), st.sampled_from([0, 1e9]))
def test_statistics_are_right_across_panes_and_on_a_large_offset(numbers, offset):
    values = [number / 10 + offset for number in numbers]
    host = Buffered(window="21s", slide="3s")
    host.feed("t", values)
    host.advance(21 - len(values))
    summary = host.take()[-1]["tags"]["t"]
    slope = statistics.linear_regression(range(len(values)), values).slope
    assert [summary[key] for key in ("first", "last", "min")] == [values[0], values[-1], min(values)]
    assert summary["mean"] == pytest.approx(statistics.fmean(values), abs=1e-3)
    assert [summary["deviation"], summary["slope"]] == pytest.approx(
        [statistics.stdev(values), slope], abs=1e-4
    )


def test_text_is_listed_in_order_with_counts_and_times():
    host = Buffered(maxCount=4)
    host.feed("alarm", ["jam", "door", "jam", True])
    summary = host.take()[0]["tags"]["alarm"]
    listed = [(v["value"], v["count"], v["first"][-3:], v["last"][-3:]) for v in summary["values"]]
    assert listed == [("jam", 2, "00Z", "02Z"), ("door", 1, "01Z", "01Z"), (True, 1, "03Z", "03Z")]
    assert "mean" not in summary


def test_a_flood_neither_grows_the_summary_nor_closes_it():
    host = Buffered(window="1m", maxBytes=50_000)
    for number in range(3000):
        host.send("t", number)
        host.send("alarm", f"{number} {'x' * 2000}")
    host.advance(60)
    (result,) = host.take()
    alarm = result["tags"]["alarm"]
    assert (len(alarm["values"]), alarm["unlisted"], alarm["count"]) == (
        MOST_VALUES,
        3000 - MOST_VALUES,
        3000,
    )
    assert len(alarm["last"]) == LONGEST_VALUE + 1
    assert len(msgspec.json.encode(result)) < 50_000


def test_extreme_values_give_strict_json():
    host = Buffered(maxCount=4)
    host.feed("t", [1e308, -1e308, 10**400, 1])
    assert json.loads(json.dumps(host.take(), allow_nan=False))[0]["tags"]["t"]["count"] == 4


def test_a_tag_that_was_only_bad_has_no_statistics():
    host = Buffered(maxCount=1)
    host.send("t", None)
    assert host.take()[0]["tags"]["t"].items() >= {"count": 0, "bad": 1, "mean": None, "last": None}.items()


def test_inputs_that_are_not_bare_samples():
    host = Buffered(maxCount=6)
    host.put(plain(host.sample("t", 1)))
    host.put({"state": "raised", **plain(host.sample("t", 3))})
    host.send("meter", {"p": {"total": 5}, "mode": "auto"})
    host.send("alarms", {"source": "Oven", "message": "Too hot"})
    host.put({"fault": "belt", "score": 0.5})
    host.put("just text")
    assert {name: summary["last"] for name, summary in host.take()[0]["tags"].items()} == {
        "t": 3,
        "t.state": "raised",
        "meter.p.total": 5,
        "meter.mode": "auto",
        "alarms": "Oven: Too hot",
        "alarms.source": "Oven",
        "alarms.message": "Too hot",
        "trigger.fault": "belt",
        "trigger.score": 0.5,
        "trigger": "just text",
    }


def test_an_object_with_too_many_fields_is_cut_and_counted():
    host = Buffered(maxCount=1)
    host.send("wide", {str(number): number for number in range(MOST_FIELDS + 5)})
    tags = host.take()[0]["tags"]
    assert len(tags) == MOST_FIELDS + 1
    assert tags["wide"]["last"] == f"(only its first {MOST_FIELDS} fields are summarised)"


def test_max_count_closes_early_and_cancels_the_window():
    host = Buffered(window="10s", maxCount=2)
    host.feed("t", [1, 2, 3])
    host.advance(60)
    assert host.spans() == [("00:00:00", "00:00:01", 2, "maxCount"), ("00:00:02", "00:00:12", 1, "window")]


def test_samples_come_whole_and_close_on_max_bytes():
    host = Buffered(maxBytes=1000, emit="samples")
    host.feed("t", range(10))
    (result,) = host.take()
    assert result["closedBy"] == "maxBytes"
    assert [sample["value"] for sample in result["samples"]] == list(range(result["count"]))
    assert 1000 <= len(msgspec.json.encode(result["samples"])) < 1200


def test_a_message_after_the_window_is_not_in_it_though_the_timer_is_late():
    host = Buffered(window="10s")
    host.send("t", 1)
    host.now = host.now.after(11)
    host.send("t", 2)
    host.advance(60)
    assert host.spans() == [("00:00:00", "00:00:10", 1, "window"), ("00:00:11", "00:00:21", 1, "window")]


def test_groups_are_apart_and_bounded():
    host = Buffered(window="10s", by="trigger.tag", maxGroups=2)
    for tag in "abca":
        host.send(tag, 1)
    host.advance(10)
    host.feed("c", [1], every=10)
    assert [(result["key"], result["count"]) for result in host.take()] == [("a", 2), ("b", 1), ("c", 1)]
    assert host.drops == {"too many groups": 1}


def test_too_much_in_all_closes_the_oldest_group(monkeypatch):
    monkeypatch.setattr(buffering, "MOST_BYTES_IN_ALL", 700)
    host = Buffered(window="10s", by="trigger.tag")
    for tag in "abc":
        host.send(tag, 1)
    assert [(result["key"], result["closedBy"]) for result in host.take()] == [("a", "maxBytes")]


@pytest.mark.parametrize("value", [5, {"line": "x" * 2000}])
def test_a_failing_by_costs_only_that_message(value):
    host = Buffered(maxCount=2, by="trigger.value.line")
    host.send("t", {"line": [1]})
    with pytest.raises(Failure):
        host.send("t", value)
    host.send("t", {"line": [1]})
    assert [(result["key"], result["count"]) for result in host.take()] == [([1], 2)]


@pytest.mark.parametrize(
    ("origins", "expected"),
    [
        ([{}, {"replayed": True}, {}], {"replayed": True}),
        ([{"replayed": True, "retained": True}, {}], {"replayed": True}),
        ([{"replayed": True, "retained": True}] * 2, {"replayed": True, "retained": True}),
        ([{"ceiling": "shadow"}, {"ceiling": "approval", "depth": 2}, {}], {"ceiling": "shadow", "depth": 2}),
    ],
)
def test_the_origin_is_the_most_cautious(origins, expected):
    host = Buffered(maxCount=len(origins))
    for origin in origins:
        host.send("t", 1, **origin)
    assert host.messages[0].origin == Origin(host.now, **expected)


def test_a_sliding_window_overlaps_then_stops():
    host = Buffered(window="30s", slide="10s")
    host.feed("t", ["a"], every=10, replayed=True)
    host.feed("t", ["a", "b"], every=10)
    host.advance(600)
    assert [message.origin.replayed for message in host.messages] == [True, True, True, False, False]
    listed = [{v["value"]: v["count"] for v in r["tags"]["t"]["values"]} for r in host.take()]
    assert listed == [{"a": 1}, {"a": 2}, {"a": 2, "b": 1}, {"a": 1, "b": 1}, {"b": 1}]
    assert host.explain() == "Empty, and waiting for a message."


def test_an_aligned_window_knows_the_downtime_before_its_first_message():
    host = Buffered(window="1m", align=True, wall=MIDNIGHT + 20)
    host.is_link_down = True
    host.advance(70)
    host.is_link_down = False
    host.feed("t", [1], every=200)
    assert host.messages[0].result["linkDownSeconds"] == 30
    assert host.spans() == [("00:01:00", "00:02:00", 1, "window")]


def test_an_aligned_window_goes_on_after_closing_early():
    host = Buffered(window="1m", align=True, maxCount=2)
    host.feed("t", [1, 2, 3], every=10)
    host.advance(60)
    assert host.spans() == [("00:00:00", "00:00:10", 2, "maxCount"), ("00:00:10", "00:01:00", 1, "window")]


@pytest.mark.parametrize(
    ("start", "window", "ends"),
    [
        ("2026-03-28T12:00Z", "1d", ["03-28T23", "03-29T22", "03-30T22"]),
        ("2026-10-24T12:00Z", "1d", ["10-24T22", "10-25T23", "10-26T23"]),
        ("2026-10-24T23:30Z", "1h", ["10-25T00", "10-25T01", "10-25T02"]),
        ("2026-03-28T22:30Z", "2h", ["03-28T23", "03-29T01", "03-29T02"]),
    ],
)
def test_aligned_windows_follow_daylight_saving(start, window, ends):
    wall = datetime.fromisoformat(start).timestamp()
    host = Buffered(window=window, align=True, emitEmpty=True, timezone="Europe/Berlin", wall=wall)
    host.advance(3 * 86_400)
    assert [result["end"][5:13] for result in host.take()[:3]] == ends


@pytest.mark.parametrize(("step", "end"), [(-0.01, "00:03:00"), (0.01, "00:03:00"), (-1830, "23:32:00")])
def test_aligned_windows_find_the_clock_again(step, end):
    host = Buffered(window="1m", align=True, emitEmpty=True)
    host.set_clock(step)
    host.advance(181)
    assert [span[1] for span in host.spans()][2:] == [end]


def test_empty_windows_say_that_the_link_was_down():
    host = Buffered(window="10s", emitEmpty=True)
    host.advance(14)
    host.is_link_down = True
    host.advance(16)
    assert not any(message.origin.retained for message in host.messages)
    assert [(r["tags"], r["linkDownSeconds"]) for r in host.take()] == [({}, 0), ({}, 6), ({}, 10)]


def test_a_group_that_goes_quiet_sends_one_empty_window():
    host = Buffered(window="10s", emitEmpty=True, by="trigger.tag")
    host.feed("a", [1], every=100)
    assert [(result["key"], result["count"]) for result in host.take()] == [("a", 1), ("a", 0)]


@pytest.mark.parametrize("emit", ["summary", "samples"])
def test_an_open_buffer_survives_a_restart_as_old_news(emit):
    before = Buffered(window="60s", emit=emit)
    before.feed("t", [1, 2], every=5, ceiling="shadow")
    host = Buffered(before, away=20, window="60s", emit=emit)
    host.feed("t", [3], every=100)
    (message,) = host.messages
    result = message.result
    assert (message.origin.replayed, message.origin.ceiling) == (True, "shadow")
    assert (result["end"], result["linkDownSeconds"]) == ("2026-01-01T00:01:00Z", 25)
    if emit == "summary":
        assert result["tags"]["t"].items() >= {"first": 1, "mean": 2, "max": 3}.items()
    else:
        assert [sample["value"] for sample in result["samples"]] == [1, 2, 3]
    host.commit()
    assert not host.log


def test_a_window_that_ended_during_a_power_cut_closes_at_once():
    before = Buffered(window="60s")
    before.send("t", 1)
    before.now = Instant(MIDNIGHT + 3600, before.now.steady + 1, boot=1)
    host = Buffered(before, window="60s")
    host.advance(0)
    assert host.messages[0].find("trigger").result["value"] == 1
    assert host.spans() == [("00:00:00", "00:01:00", 1, "window")]


def test_a_sliding_window_counts_a_restart_as_downtime():
    before = Buffered(window="60s", slide="10s")
    before.send("t", 1)
    host = Buffered(before, away=25, window="60s", slide="10s")
    host.advance(10)
    assert [result["linkDownSeconds"] for result in host.take()] == [10, 25]


@pytest.mark.parametrize("edit", [{"emit": "samples"}, {"by": "trigger.tag"}])
def test_an_edit_that_changes_the_layout_sends_what_was_held(edit):
    before = Buffered(maxCount=5)
    before.send("t", 1)
    host = Buffered(before, maxCount=5, **edit)
    host.send("t", 2)
    host.advance(0)
    assert [(result["closedBy"], result["tags"]["t"]["last"]) for result in host.take()] == [("reload", 1)]


def test_a_commit_holds_only_what_came():
    host = Buffered(window="1m", by="trigger.tag")
    for number in range(100):
        host.send(f"t{number}", 1)
    host.commit()
    host.send("t7", 2)
    host.commit()
    snapshot, news = host.log
    assert len(news) < 200 < len(snapshot) / 100


@pytest.mark.parametrize(
    ("settings", "incoming", "most"),
    [
        ({"window": "1m"}, None, 60),
        ({"window": "1m"}, 4, 4),
        ({"window": "1m", "emitEmpty": True}, 4, 60),
        ({"window": "1m", "slide": "10s"}, 4, 24),
        ({"window": "1m", "maxCount": 10}, None, None),
        ({"window": "1m", "maxCount": 10}, 1000, 160),
        ({"window": "1m", "emit": "samples"}, None, None),
        ({"window": "1m", "by": "trigger.tag"}, None, None),
        ({"maxCount": 10}, 1000, 100),
        ({"maxCount": 10, "slideCount": 2}, 1000, 500),
        ({"cron": "0,30 6,14,22 * * *"}, None, 2),
        ({"batch": "trigger.value"}, None, None),
    ],
)
def test_most_per_hour(settings, incoming, most):
    assert settings_of(**settings).most_per_hour(incoming) == most


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({}, "say when"),
        ({"maxCount": 5, "align": True}, "need a `window`"),
        ({"window": "1m", "slide": "7s"}, "whole number"),
        ({"window": "1h", "slide": "1s"}, "120 at most"),
        ({"window": "7m", "align": True}, "divide a day"),
        ({"window": "1h", "cron": "0 6 * * *"}, "only one of `window` and `cron`"),
        ({"cron": "0 25 * * *"}, "cannot read"),
        ({"batch": "trigger.value", "emitEmpty": True}, "needs a `window` or a `cron`"),
        ({"batch": "trigger.age < 5"}, "calculated tag"),
        ({"window": "1m", "maxCount": 4, "slideCount": 2}, "needs `maxCount`, and no"),
        ({"maxCount": 10, "slideCount": 3}, "whole number"),
    ],
)
def test_bad_settings(settings, text):
    with pytest.raises(ValidationError, match=text):
        settings_of(**settings)
