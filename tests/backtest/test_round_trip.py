"""A backtest of `plantgate history --csv` gives what a backtest of that history gives."""

import asyncio
import csv
import io
import json
import random
import time

import pytest

from gateway.api.history_report import HistoryReport
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export_source import ExportSource
from gateway.backtest.history_source import HistorySource
from gateway.backtest.source import ReadProgress
from gateway.backtest.tag_maker import TagMaker
from gateway.config.load import load
from gateway.core.spans import Span
from gateway.history.lookup import TagFinder
from gateway.history.queries import open_history
from support import history_rig
from support.gateway import write_config
from support.history_rig import HistoryRig

CONFIG = """
dataDir: .
connections:
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
  plc: {type: modbus, url: "tcp://127.0.0.1:1"}
  server: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
accounts:
  ai: {baseUrl: "http://127.0.0.1:1", models: [{name: m, prices: {input: 3, output: 15}}]}
tags:
  any: {connection: broker, address: any, unit: bar}
  aged: {connection: broker, address: aged, maxAge: 20s}
  doors: {connection: broker, address: "door/+"}
  events: {connection: server, address: i=2253, events: true}
  level: {connection: plc, address: "holding:9", scale: 0.1}
  lot: {connection: plc, address: "holding:0", encoding: text, length: 8}
pipelines:
  changes:
    trigger: {type: onChange, tags: [any, aged, doors, level, lot]}
    nodes: {tell: {type: notify, text: Changed}}
  batches:
    trigger: {type: onChange, tags: [lot]}
    nodes:
      batch: {type: buffer, batch: '$tags["lot"].value', next: ask}
      ask: {type: ai.agent, model: ai/m, userMessage: Judge it}
  often:
    trigger: {type: schedule, every: 10s}
    nodes: {tell: {type: notify, text: Tick}}
"""
TAGS = ["any", "aged", "door/east (old)", "events", "level", "lot"]
VALUES = [
    *(0, 1, -7, 1001, 2**53 + 1, 10**30, 1.0, -0.25, 1.234, 1e-7, 1e22, 1.7e308, True, False),
    *("", "1001", "0042", "IPA7", "1,5", "1.234,5", "true", "NULL", "Bad", "N/A", "-", "{}", "level"),
    *("2024-03-13 14:05:06", "a\n2024-03-13;1\n2024-03-14;2\n", "\0", "°C\u2028"),
    *([], [1, "a;=b"], {"a": {"b": None}}),
]
NEWS = [{}] * 6 + [
    {"initial": True},
    {"replayed": True},
    {"replayed": True, "retained": True},
    {"replayed": True, "historical": True, "age": 2.5},
]
WEEK = 7 * 86_400


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(history_rig, "START", start := time.time() // 3600 * 3600 - 86_400)
    return start


async def record(folder, chance, count):
    rig = HistoryRig(folder)
    for number in range(count):
        text = "".join(chance.choices("'\" =-;,\t\r\na", k=chance.randrange(6)))
        value = chance.choice([*VALUES, *[text] * 15, chance.uniform(-1e4, 1e4)])
        quality = chance.choice(["good"] * 6 + ["uncertain", "bad"])
        rig.send(chance.choice(TAGS), None if quality == "bad" else value, quality, **chance.choice(NEWS))
        await rig.wait(chance.choice([0, 0.001, 1, 9]))
        if number == count // 2:
            await rig.stop()
            rig.clock.advance(40)
            rig.start()
    rig.send("any", "long " * 40_000)
    await rig.wait(30)
    await rig.stop()


async def exported(folder, span):
    with open_history(folder) as history:
        report = await HistoryReport.prepare(TagFinder(history, lambda _: None), ["*"], span, None, None)
        return "".join([piece async for piece in report.as_csv()])


def export(folder, span):
    (path := folder / "export.csv").write_bytes(asyncio.run(exported(folder, span)).encode())
    return path


def replayed(source, folder):
    """The first and last time, and every sample. Those of one moment arrive together, in no set order."""
    maker = TagMaker(load(write_config(folder, CONFIG)))
    moments = [(round(at, 3), samples) for at, samples in source.open(maker, ReadProgress()).moments()]
    samples = [
        (at, s.tag.name, repr(s.value), s.quality, s.initial, s.replayed, s.retained, s.historical)
        for at, samples in moments
        for s in samples
    ]
    return moments[0][0], moments[-1][0], sorted(samples, key=lambda sample: sample[:2])


@pytest.mark.parametrize("seed", range(2))
def test_every_kind_of_value_quality_and_news_comes_back(tmp_path, start, seed):
    asyncio.run(record(tmp_path, random.Random(seed), 500))
    for span in Span(start - WEEK, start + WEEK), Span(start + 200, start + 900.5):
        expected = replayed(HistorySource(tmp_path, span, rescales=False), tmp_path)
        assert len(expected[2]) > 200
        assert replayed(ExportSource(export(tmp_path, span), ReadingOptions()), tmp_path) == expected


def test_the_firings_and_the_cost_a_day_are_the_same(plantgate, tmp_path, start):
    asyncio.run(record(tmp_path, random.Random(0), 100))
    export(tmp_path, Span(time.time() - WEEK, time.time()))
    of_history, of_export = (
        json.loads(plantgate(CONFIG, "backtest", *source, "--json").stdout)
        for source in (["--since", "7d", "--values", "scaled"], ["export.csv"])
    )
    assert of_history["model"]["calls"] > 3
    assert of_export["model"] == pytest.approx(of_history["model"])
    for key in "start", "end", "samples", "firings":
        assert of_export[key] == of_history[key]
    assert not [note for note in of_export["notes"] if "back in time" in note]


def test_it_may_be_saved_again_with_decimal_commas_and_a_column_of_labels(tmp_path, start):
    async def record_a_few():
        rig = HistoryRig(tmp_path)
        for tag, value in ("any", 1.234), ("lot", "2.5"), ("any", 0.5), ("any", True):
            rig.send(tag, value)
            await rig.wait(1)
        await rig.stop()

    asyncio.run(record_a_few())
    path = export(tmp_path, span := Span(start - WEEK, start + WEEK))
    saved = io.StringIO()
    for row in csv.reader(path.read_text().splitlines()):
        row[2] = {"1.234": "1,234", "0.5": "0,5", "true": "WAHR"}.get(row[2], row[2])
        cells = [*map(str.title, row), "Fault"] if row[0] == "time" else [*row, ""]
        csv.writer(saved, delimiter=";").writerow(cells)
    path.write_text(saved.getvalue())
    found = replayed(ExportSource(path, ReadingOptions(label="Fault")), tmp_path)
    assert found == replayed(HistorySource(tmp_path, span, rescales=False), tmp_path)
