"""What InfluxDB 1.6 and VictoriaMetrics hold after rows are appended, and which rows they refuse."""

import itertools
import time
from urllib.parse import unquote

import pytest

from connectors.contract import Row, Summary
from connectors.influx.client import InfluxClient
from connectors.influx.session import RetryAfter, open_session
from connectors.influx.settings import InfluxConnection
from support.waiting import eventually

NOW = int(time.time()) * 10**6
DAY = 86_400 * 10**6
AWKWARD = ["\\", '"', ",", "=", " ", "\n", "n", "é"]
TEXTS = [
    *("".join(parts) for size in (1, 2, 3) for parts in itertools.product(AWKWARD, repeat=size)),
    "#x",
    "a\r\tb\0",
    f'x" {NOW}000\nother,tag=forged value=1',
]


def row(value, tag="t", time=NOW, quality="good", table="samples", **more):
    return Row(table, tag, time, value, quality, **more)


async def append(server, rows, **settings):
    """The refusals, as each row's place in `rows` and the cause."""
    connection = InfluxConnection(type="influx", url=server.url, **settings)
    async with open_session(connection, RetryAfter()) as session:
        await session.ping()
        places = {id(each): place for place, each in enumerate(rows)}
        return {places[id(refusal.row)]: refusal.cause for refusal in await session.append(rows)}


@pytest.fixture
def requests(monkeypatch):
    made, write = [], InfluxClient.write
    monkeypatch.setattr(
        InfluxClient, "write", lambda client, lines: made.append(lines) or write(client, lines)
    )
    return made


async def test_a_tag_may_change_its_type_and_quality_at_every_sample(influxdb, database):
    cases = [
        (row(1), {"value": 1}),
        (row(1.5), {"value": 1.5}),
        (row("1"), {"text": "1"}),
        (row(True), {"value": 1}),
        (row(-1e-7), {"value": -1e-7}),
        (row(1.7e308), {"value": 1.7e308}),
        (row(2**53 + 1), {"value": 2**53, "text": str(2**53 + 1)}),
        (row(None, quality="bad"), {"bad": 1}),
        (row(None), {"bad": 1}),
        (row(2.0, quality="uncertain"), {"value": 2, "uncertain": 1}),
        (row(2.0, replayed=True), {"value": 2, "replayed": 1}),
        (row(""), {"text": ""}),
    ]
    for number, (each, fields) in enumerate(cases):
        each.time = NOW + number
        fields |= {"time": each.time, "tag": "t"}
    assert await append(influxdb, [each for each, _ in cases], database=database) == {}
    assert influxdb.points(database) == [fields for _, fields in cases]


async def test_plant_text_stays_text_in_influxdb(influxdb, database):
    rows = [row(text, text, NOW + n, unit=text, labels={"line": text}) for n, text in enumerate(TEXTS)]
    assert await append(influxdb, rows, database=database) == {}
    stored = [
        (p["text"], *(unquote(p[key]) for key in ("tag", "unit", "line"))) for p in influxdb.points(database)
    ]
    assert stored == [(text,) * 4 for text in TEXTS]
    assert influxdb.query("show measurements", database)[0]["values"] == [["samples"]]


def awkward_summary(table):
    summary = Summary(NOW - 10**6, seconds={text: float(number) for number, text in enumerate(TEXTS)})
    return row(1.0, table=table, summary=summary)


async def test_plant_text_stays_text_in_the_names_of_fields(influxdb, database):
    assert await append(influxdb, [awkward_summary("s")], database=database) == {}
    [point] = influxdb.points(database, "s")
    assert {unquote(key[8:]): n for key, n in point.items() if "seconds_" in key} == awkward_summary(
        "s"
    ).summary.seconds


async def test_plant_text_stays_text_in_victoriametrics(victoria):
    rows = [row(text, text, table="words") for text in TEXTS]
    assert await append(victoria, [*rows, awkward_summary("states")]) == {}
    await eventually(lambda: len(victoria.series("words_text")) == len(TEXTS))
    stored = {
        (unquote(s["metric"]["tag"]), unquote(s["metric"]["text"]), *s["values"])
        for s in victoria.series("words_text")
    }
    assert stored == {(text, text, 1) for text in TEXTS}
    states = victoria.series('{__name__=~"(?s)states_seconds_.*"}')
    assert {unquote(s["metric"]["__name__"][15:]): s["values"][0] for s in states} == awkward_summary(
        "s"
    ).summary.seconds
    assert victoria.series('{tag="forged"}') == []


async def test_a_label_cannot_take_the_place_of_the_gateways_own_names(influxdb, database):
    labels = {"tag": "a", "time": "b", "value": "c", "_field": "d", "empty": "", "line": "e"}
    assert await append(influxdb, [row(1.0, labels=labels)], database=database) == {}
    own = {"time": NOW, "tag": "t", "value": 1, "line": "e"}
    assert influxdb.points(database) == [
        own | {"label_tag": "a", "label_time": "b", "label_value": "c", "label__field": "d"}
    ]


async def test_a_summary_has_a_field_for_each_figure_that_is_known(influxdb, database):
    summary = Summary(NOW - 60 * 10**6, "one", "B7", count=3, mean=2.5, integral=1.0, integral_unit="l")
    assert await append(influxdb, [row(4, unit="l/min", summary=summary)], database=database) == {}
    names = {"tag": "t", "unit": "l/min", "key": "one", "batch": "B7", "integralUnit": "l"}
    figures = {"value": 4, "count": 3, "bad": 0, "uncertain": 0, "mean": 2.5, "integral": 1}
    assert influxdb.points(database) == [{"time": NOW, "start": NOW / 10**6 - 60, **names, **figures}]


async def test_each_buffer_has_its_own_series(influxdb, database, victoria):
    means = {"shift.s": 1.0, "short.s": 2.0}
    rows = [row(4, table="both", summary=Summary(NOW - 1, buffer=b, mean=mean)) for b, mean in means.items()]
    assert await append(influxdb, rows * 2, database=database) == await append(victoria, rows) == {}
    assert sorted((p["buffer"], p["mean"]) for p in influxdb.points(database, "both")) == [*means.items()]
    await eventually(lambda: len(victoria.series("both_mean")) == 2)
    assert {s["metric"]["buffer"]: s["values"][0] for s in victoria.series("both_mean")} == means


async def test_a_summary_leaves_less_room_for_labels_in_victoriametrics(victoria):
    summary = Summary(NOW - 1, "key", "batch", "p.b", mean=1.0, integral_unit="l")
    labels = [{f"l{n}": "x" for n in range(count)} for count in (21, 22)]
    rows = [row("text", table="crowded", unit="l/h", labels=each, summary=summary) for each in labels]
    assert [*await append(victoria, rows, database="plant")] == [1]
    [series] = await eventually(lambda: victoria.series("crowded_mean"))
    assert len(series["metric"]) == 30


async def test_rows_that_clash_with_another_writers_field_are_named_in_few_requests(
    influxdb, database, requests
):
    influxdb.ask("/write", f"theirs value=1i {NOW}000", db=database)
    rows = [row(1.5, time=NOW + n, table="samples" if n % 10 else "theirs") for n in range(2000)]
    refused = await append(influxdb, rows, database=database)
    assert sorted(refused) == list(range(0, 2000, 10))
    assert "field type conflict" in refused[0]
    assert len(influxdb.points(database)) == 1800
    assert len(requests) < 30


async def test_rows_outside_the_retention_are_named_in_few_requests(influxdb, database, requests):
    rows = [row(1.0, f"t{n % 500}", NOW + n - (0 if n % 3 else 30 * DAY)) for n in range(1500)]
    refused = await append(influxdb, [*rows, row(1.0, time=2**62)], database=database)
    assert sorted(refused) == list(range(0, 1501, 3))
    assert "retention" in refused[0] and "future" in refused[1500]
    assert len(influxdb.points(database)) == 1000
    assert len(requests) < 30


async def test_a_batch_that_is_too_large_is_split(influxdb, database):
    noise = [str(hash((n, 1))) * 3 for n in range(20_000)]
    rows = [row("".join(noise[n : n + 100]), time=NOW + n) for n in range(0, 20_000, 100)]
    rows.insert(50, row("".join(noise) * 2, "huge"))
    refused = await append(influxdb, rows, database=database)
    assert list(refused) == [50] and refused[50].startswith("413")
    assert len(influxdb.points(database)) == 200


async def test_what_victoriametrics_would_drop_without_a_word_is_named(victoria):
    times = {"old": NOW - 3 * DAY, "kept": NOW - DAY, "soon": NOW + DAY, "late": NOW + 3 * DAY, "epoch": 0}
    rows = [row(1.0, name, at, table="limits") for name, at in times.items()]
    refused = await append(victoria, [*rows, row("x" * 5000, table="limits")])
    assert sorted(refused) == [0, 3, 4, 5]
    assert "older than the server keeps" in refused[0]
    # The server really does take these with a 204, and keeps none.
    victoria.ask(
        "/write", "".join(f"limits,tag={name} value=1 {times[name]}000\n" for name in ("old", "late"))
    )
    await eventually(lambda: len(victoria.series("limits_value")) >= 2)
    stored = {s["metric"]["tag"]: s["timestamps"] for s in victoria.series("limits_value")}
    assert stored == {name: [times[name] // 1000] for name in ("kept", "soon")}
