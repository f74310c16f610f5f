import itertools

import pytest

from support.historians import InfluxDB, VictoriaMetrics

_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def influxdb(tmp_path_factory):
    with InfluxDB(tmp_path_factory.mktemp("influxdb"), http="max-body-size = 200000") as server:
        yield server


@pytest.fixture(scope="module")
def victoria(tmp_path_factory):
    with VictoriaMetrics(tmp_path_factory.mktemp("victoria"), "-retentionPeriod=2d") as server:
        yield server


@pytest.fixture
def database(influxdb):
    """A new one, which keeps two days."""
    name = f"plant{next(_NUMBERS)}"
    influxdb.query(f"create database {name} with duration 2d")
    return name
