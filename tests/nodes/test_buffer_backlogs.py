"""A buffer whose samples fall silent, come too late for their window, or come from a clock that is set."""

import pytest

from support.buffers import FedBuffer

SHIFT = {"cron": "* * * * *"}
BATCH = {"batch": '$tags["batch"].value'}
ON_THE_WAY = 0.01


def some(summary, *keys):
    return [summary.get(key) for key in keys]


def play(host, plant, seconds, outage=range(0), skew=lambda second: 0.0, repeated=0, **flags):
    """Send what `plant` gives for each second. That of the `outage` comes at its end, after some repeats."""
    began, sent, queued = host.now.wall, [], []
    for second in range(seconds):
        for tag, value in plant(second).items():
            queued.append((tag, value, began + second + skew(second) - ON_THE_WAY))
        if second not in outage:
            is_backlog = second - 1 in outage
            for tag, value, time in (sent[len(sent) - repeated :] if is_backlog else []) + queued:
                host.send(tag, value, age=host.now.wall - time, **(flags if is_backlog else {}))
                host.advance(1e-5 if is_backlog else 0)
            sent, queued = sent + queued, []
        host.advance(began + second + 1 - host.now.wall)


def peak(second):
    return {"t": 100 if 40 <= second < 55 else 10}


def test_an_aligned_window_keeps_a_late_peak_in_its_max():
    host = FedBuffer(window="1m", align=True)
    host.advance(0.5)
    play(host, peak, 181, range(35, 70), replayed=True)
    assert [result["tags"]["t"]["max"] for result in host.take()] == [10, 100, 10]


@pytest.mark.parametrize("more", [{}, {"by": "trigger.tag"}])
@pytest.mark.parametrize("flags", [{}, {"replayed": True}])
@pytest.mark.parametrize("skew", [0, 180, -180])
def test_a_backlog_across_a_shifts_end_is_told_of_and_is_in_no_figure(more, flags, skew):
    host = FedBuffer(**SHIFT, **more)
    host.advance(0.5)
    play(host, peak, 181, range(35, 70), lambda second: skew, **flags)
    first, second, third = (result["tags"]["t"] for result in host.take())
    assert some(first, "mean", "covered") == [10, pytest.approx(35 / 60, abs=1e-4)]
    assert some(second, "mean", "max", "sampleMean", "count", "covered") == [10, 10, 10, 60, 1]
    assert second["earlier"] == {
        "count": 25,
        "start": "2026-01-01T00:00:35.500000Z",
        "end": "2026-01-01T00:00:59.500000Z",
        "min": 10,
        "max": 100,
    }
    assert "earlier" not in third


@pytest.mark.parametrize("repeated", [1, 2, 20])
def test_a_backlog_that_begins_with_repeats_still_counts_by_its_own_times(repeated):
    host = FedBuffer(**SHIFT)
    play(host, peak, 61, range(35, 58), repeated=repeated)
    assert some(host.summary(), "mean", "covered") == [pytest.approx(32.5, abs=0.01), 1]


@pytest.mark.parametrize("crash", [False, True])
def test_texts_that_come_too_late_are_listed_apart_and_survive_a_restart(crash):
    host = FedBuffer(**SHIFT)
    texts = {0: "ok", 45: "jam", 50: "ok"}
    play(host, lambda second: {"t": texts[second]} if second in texts else {}, 80, range(35, 70))
    host.restart(10, crash=crash, power_cut=True)
    host.advance(30)
    summary = host.summary()
    assert some(summary, "count", "first", "values") == [0, "ok", []]
    assert summary["earlier"] == {
        "count": 2,
        "start": "2026-01-01T00:00:45Z",
        "end": "2026-01-01T00:00:50Z",
        "values": ["jam", "ok"],
    }


def test_a_sample_that_is_only_on_its_way_as_a_shift_ends_is_in_the_next():
    host = FedBuffer(**SHIFT)
    host.feed("t", [10], every=60.2, age=ON_THE_WAY)
    host.feed("t", [100], every=60, age=0.7)
    assert some(host.summary(), "count", "max", "earlier") == [1, 100, None]


@pytest.mark.parametrize("arrives", [25, 35], ids=["between batches", "in the next"])
def test_samples_that_come_too_late_for_a_batch_are_told_of_with_the_next(arrives):
    host = FedBuffer(**BATCH)
    for second in range(41):
        if second % 10 == 0:
            host.send("batch", {0: 1, 10: 1, 30: 2}.get(second, 0), age=ON_THE_WAY)
        if second in (0, arrives):
            for taken, value in [(12, 100), (15, 10)] if second else [(0, 10)]:
                host.send("t", value, age=second - taken + ON_THE_WAY)
        host.advance(1)
    summary = host.summary()
    assert some(summary, "max", "covered") + some(summary["earlier"], "count", "max") == [10, 1, 2, 100]


@pytest.mark.parametrize("flags", [{}, {"replayed": True}])
def test_a_batch_whose_start_has_no_time_has_the_backlog_that_follows_it(flags):
    host = FedBuffer(**BATCH)
    host.send("batch", 0)
    host.feed("t", [10], every=30, age=ON_THE_WAY)
    host.send("batch", 1, **flags)
    host.feed("t", [100], age=20, **flags)
    host.send("batch", 0)
    assert some(host.summary(), "count", "earlier") == [1, None]


@pytest.mark.parametrize("more", [{}, {"by": "trigger.tag"}])
@pytest.mark.parametrize("pace", [0.25, 1, 10])
@pytest.mark.parametrize("age", [0, ON_THE_WAY], ids=["undated", "dated"])
def test_a_tag_that_repeats_itself_at_a_pace_is_not_known_while_it_is_silent(pace, age, more):
    host = FedBuffer(window="1000s", **more)
    host.feed("t", [10.0] * int(200 / pace), every=pace, age=age)
    host.advance(600)
    host.feed("t", [30.0] * int(200 / pace), every=pace, age=age)
    assert some(host.summary(), "mean", "covered") == pytest.approx([20, 0.4], rel=0.003)


def test_it_is_bad_in_the_shifts_for_which_it_stays_silent():
    host = FedBuffer(**SHIFT)
    host.feed("t", [10.0] * 30)
    host.advance(90)
    assert some(host.summary(), "mean", "covered", "quality") == [None, 0, "bad"]


def test_a_few_missed_beats_are_covered():
    host = FedBuffer(**SHIFT)
    for _ in range(2):
        host.feed("t", [10.0] * 27)
        host.advance(3)
    assert some(host.summary(), "covered", "silentSeconds") == [1, None]


@pytest.mark.parametrize(
    "value", [float, lambda flow: {"flow": flow, "mode": 1}], ids=["number", "object with a steady field"]
)
def test_a_tag_that_sends_only_changes_holds_its_value_and_a_sudden_silence_is_told(value):
    host = FedBuffer(**SHIFT)
    host.feed("t", [value(flow) for flow in [99, 101] * 10 + [10]], age=ON_THE_WAY)
    host.advance(39)
    tags = host.take()[0]["tags"].values()
    assert {(figures["covered"], figures["silentSeconds"]) for figures in tags} == {(1, 40)}


@pytest.mark.parametrize("more", [{}, {"by": "trigger.tag"}])
def test_a_tag_that_comes_through_no_broker_holds_its_value_while_its_link_is_up(more):
    host = FedBuffer(**SHIFT, **more)
    host.is_relayed = False
    host.feed("t", [10.0] * 20)
    host.advance(40)
    assert some(host.summary(), "covered", "silentSeconds") == [1, None]


@pytest.mark.parametrize("replayed", [False, True])
def test_a_heartbeat_that_repeats_an_old_sample_is_neither_late_nor_a_silence(replayed):
    host = FedBuffer(cron="*/5 * * * *")
    for value, age in (10, ON_THE_WAY), (20, 3):
        host.send("t", value, age=age, replayed=replayed and value == 20)
        for _ in range(90):
            host.advance(5)
            host.pass_on(host.tags["t"])
    figures = [some(result["tags"]["t"], "covered", "earlier") for result in host.take()]
    assert figures == [[1, None]] * 3


def test_a_change_that_is_sent_twice_shows_no_pace():
    host = FedBuffer(window="1h")
    for value in range(30):
        host.feed("t", [value, value], every=0.01)
        host.advance(120)
    assert host.summary()["covered"] == 1


def batches(second):
    """10 kW, but 100 from second 22 to 34. The batch's number is sent only when it changes."""
    batch = {0: 0, 5: 1, 20: 0, 25: 2, 35: 0, 40: 3, 66: 0}
    return ({"batch": batch[second]} if second in batch else {}) | {"t": 100 if 22 <= second < 34 else 10}


@pytest.mark.parametrize("flags", [{}, {"replayed": True}])
@pytest.mark.parametrize("error", [-200, 200, -86_400 * 365])
@pytest.mark.parametrize("corrected", [17, 28])
def test_a_clock_that_is_corrected_in_a_backlog_changes_no_batch(corrected, error, flags):
    host = FedBuffer(units={"t": "l/s"}, **BATCH)
    play(host, batches, 70, range(16, 53), lambda second: error * (second < corrected), **flags)
    figures = [some(result["tags"]["t"], "integral", "covered", "count") for result in host.take()]
    assert figures == [pytest.approx(row, rel=0.002) for row in ([150, 1, 15], [910, 1, 10], [260, 1, 26])]


@pytest.mark.parametrize("error", [-200, 200])
def test_a_clock_that_is_set_wrong_in_a_backlog_takes_no_time_and_its_batches_are_not_whole(error):
    shift, batch = FedBuffer(**SHIFT), FedBuffer(units={"t": "l/s"}, **BATCH)
    for host in shift, batch:
        play(host, batches, 70, range(16, 53), lambda second: error * (second >= 28))
    assert some(shift.summary(), "mean", "covered") == pytest.approx([28, 1], abs=0.01)
    results = batch.take()
    assert [result["whole"] for result in results] == [True, False, False]
    assert results[1]["tags"]["t"]["integral"] <= 910


OUTAGES = {
    "restart": lambda host: host.restart(60),
    "crash": lambda host: host.restart(60, crash=True),
    "restart of a family": lambda host: (host.tags.clear(), host.restart(60)),
    "link": lambda host: (host.send("batch", None), host.feed("t", [None], every=60)),
}


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize(("ends", "figures"), [(30, [180, 1]), (50, [138, 0.46])], ids=["in time", "overdue"])
def test_a_value_holds_to_the_end_of_a_batch_that_a_backlogs_first_message_ends(outage, ends, figures):
    host = FedBuffer(units={"t": "l/s"}, **BATCH)
    host.send("batch", 1, age=ON_THE_WAY)
    host.feed("t", [6.0] * 2, every=10, age=ON_THE_WAY)
    host.feed("t", [6.0], every=3, age=ON_THE_WAY)
    host.send("batch", 1, age=ON_THE_WAY)
    OUTAGES[outage](host)
    host.send("batch", 0, age=83 - ends + ON_THE_WAY, replayed=True)
    assert some(host.summary(), "integral", "covered") == pytest.approx(figures)


@pytest.mark.parametrize("more", [{}, {"by": "trigger.tag"}, {"align": True}, {"slide": "5s"}], ids=str)
@pytest.mark.parametrize("replayed", [True, False], ids=["link", "maxAge behind a bridge"])
@pytest.mark.parametrize("noticed", [0, 10])
def test_a_backlog_counts_from_the_last_sample_heard_however_late_the_loss_was_noticed(
    noticed, replayed, more
):
    host = FedBuffer(window="40s", units={"t": "kW"}, **more)
    host.feed("t", [100.0] * 6, age=ON_THE_WAY)
    host.advance(noticed)
    host.feed("t", [None], every=25 - noticed)
    for second in range(25):
        host.send("t", 500.0 if 1 <= second < 9 else 100.0, age=25 - second + ON_THE_WAY, replayed=replayed)
    host.feed("t", [100.0] * 9, age=ON_THE_WAY)
    assert some(host.summary(), "mean", "deviation", "integral", "covered") == pytest.approx([180, 160, 2, 1])


@pytest.mark.parametrize(("values", "covered"), [([5.0] * 20, 20), (range(20), 30)], ids=["pace", "changes"])
def test_with_no_backlog_a_value_counts_until_the_loss_is_noticed_unless_it_has_missed_its_beats(
    values, covered
):
    host = FedBuffer(window="100s")
    host.feed("t", values, age=ON_THE_WAY)
    host.advance(10)
    host.feed("t", [None], every=70)
    assert host.summary()["covered"] == covered / 100


@pytest.mark.parametrize("withheld", [False, True], ids=["loss is passed on", "loss is held back too"])
def test_a_backlogs_sample_that_is_held_back_ends_the_value_before_the_loss_was_noticed(withheld):
    host = FedBuffer(window="100s")
    host.feed("t", [5.0] * 2, every=10, age=ON_THE_WAY)
    host.advance(10)
    host.feed("t", [None], every=20, withheld=withheld)
    host.send("t", 9.0, age=30 + ON_THE_WAY, replayed=True, withheld=True)
    host.advance(50)
    assert host.summary()["covered"] == 0.2


def test_so_does_one_that_goes_to_another_group():
    host = FedBuffer(window="100s", by="trigger.value")
    host.feed("t", [5] * 2, every=10, age=ON_THE_WAY)
    host.advance(10)
    host.feed("t", [None], every=20)
    host.send("t", 9, age=30 + ON_THE_WAY, replayed=True)
    host.advance(50)
    assert host.summary()["seconds"] == {"5": 20}
