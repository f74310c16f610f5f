"""What a historian holds for the time in which the gateway was not running."""

import shutil
import time
from datetime import UTC, datetime

import pytest

from gateway.runtime import historian_gaps
from support.command import ForkedCommand
from support.databases import SqliteDatabase
from support.gateway import running, write_config
from support.listener import listening
from support.waiting import eventually


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr("connectors.historian_link.HistorianLink.gather_seconds", 0.01)


@pytest.fixture
def config(broker):
    return f"""
    connections:
      broker: {{type: mqtt, url: "{broker.url}"}}
      trends: {{type: sql, url: "sqlite:///trends.db"}}
    tags:
      temp: {{connection: broker, address: temp, unit: °C, labels: {{line: one}}}}
      silent: {{connection: broker, address: silent}}
    pipelines:
      log:
        trigger: {{type: onChange, tags: ["*"]}}
        nodes:
          out: {{type: forward, connection: trends, next: each}}
          each: {{type: buffer, maxCount: 1, next: summaries}}
          summaries: {{type: forward, connection: trends}}
    """


def logged(folder, columns="value, quality"):
    trends = SqliteDatabase(folder / "trends.db")
    if not (trends.file.exists() and trends.rows("select 1 from sqlite_master where name = 'samples'")):
        return []
    return trends.rows(f"select {columns} from samples order by time")


def times(folder):
    return [
        datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for (text,) in logged(folder, "time")
    ]


async def log(broker, folder, value):
    async with listening(broker.port) as plant:
        await plant.publish("temp", value)
        await eventually(lambda: (value, "good") in logged(folder))


def saved_lease(folder):
    rows = SqliteDatabase(folder / "data/state.db").rows("select until from open_series, open_series_lease")
    return rows[0][0] if rows else 0


async def test_a_stop_is_marked_at_once_and_only_once(broker, config, tmp_path):
    async with running(tmp_path, config):
        await log(broker, tmp_path, 20)
        stopping = time.time()
    assert logged(tmp_path) == [(20, "good"), (None, "bad")]
    assert stopping <= times(tmp_path)[1] <= time.time()
    assert set(logged(tmp_path, "tag, unit, labels")) == {("temp", "°C", '{"line": "one"}')}

    async with running(tmp_path, config):
        await log(broker, tmp_path, 21)
        assert logged(tmp_path) == [(20, "good"), (None, "bad"), (21, "good")]
    assert {*SqliteDatabase(tmp_path / "trends.db").rows("select quality from summaries")} == {("good",)}


async def test_a_kill_is_marked_by_the_next_start_before_its_first_value(broker, config, tmp_path):
    async with ForkedCommand(write_config(tmp_path, config)).daemon() as process:
        await log(broker, tmp_path, 20)
        await eventually(lambda: saved_lease(tmp_path))
        process.kill()
    async with running(tmp_path, config):
        await log(broker, tmp_path, 21)
        assert logged(tmp_path) == [(20, "good"), (None, "bad"), (21, "good")]


async def test_after_a_long_outage_the_mark_is_at_the_end_of_the_last_lease(
    broker, config, tmp_path, monkeypatch
):
    for name, seconds in {"RENEW_EVERY": 0.05, "SAVE_NEW_EVERY": 0.01, "LEASE": 0.06}.items():
        monkeypatch.setattr(historian_gaps, name, seconds)
    async with running(tmp_path, config):
        await log(broker, tmp_path, 20)
        first = await eventually(lambda: saved_lease(tmp_path))
        await eventually(lambda: saved_lease(tmp_path) > first)
        cut_off = tmp_path / "as a power cut would leave it"
        shutil.copytree(tmp_path, cut_off, ignore=shutil.ignore_patterns("*.sock", "*-shm"))
    await eventually(lambda: time.time() > saved_lease(cut_off))
    lease = saved_lease(cut_off)
    async with running(cut_off, config):
        await eventually(lambda: logged(cut_off) == [(20, "good"), (None, "bad")])
    assert times(cut_off)[1] == pytest.approx(lease, abs=2e-6)
