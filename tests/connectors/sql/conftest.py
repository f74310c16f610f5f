import pytest

from connectors.sql.settings import SqlConnection
from support.databases import Postgres, SqliteDatabase


@pytest.fixture(scope="session")
def server():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="session")
def _one_database(server):
    return server.new_database()


@pytest.fixture
def postgres(_one_database):
    _one_database.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return _one_database


@pytest.fixture
def sqlite(tmp_path):
    return SqliteDatabase(tmp_path / "mes 100%.db")


@pytest.fixture(params=["postgres", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def connect(tmp_path):
    (tmp_path / "data").mkdir()
    return lambda url, **more: SqlConnection(type="sql", url=url, **more).open("mes", {}, tmp_path / "data")
