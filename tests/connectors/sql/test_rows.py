import gc
from datetime import UTC, datetime

import psutil
import pytest

from connectors.contract import LinkDown, Row, Summary
from connectors.sql import sqlite as sqlite_module
from support import databases
from support.proxy import Proxy
from support.waiting import eventually

NOON = 1_710_331_200_000_000
OWN_TABLE = (
    "CREATE TABLE samples (time timestamp, tag text, value double precision {}, text text, quality text{})"
)


def row(value, after=0, tag="oven.temp", table="samples", quality="good", **more):
    return Row(table, tag, NOON + after, value, quality, **more)


@pytest.fixture
def linked(connect):
    return lambda url, **more: databases.linked(connect(url, **more))


async def test_the_table_is_made_and_each_kind_of_value_has_its_column(database, linked):
    values = [180.1, 7, True, "Run", 2**53 + 1]
    rows = [row(value, n) for n, value in enumerate(values)] + [row(None, 5, quality="bad", replayed=True)]
    async with linked(database.url) as historian:
        assert await historian.append(rows) == []
    assert database.rows("select value, text, quality, replayed from samples") == [
        (180.1, None, "good", False),
        (7, None, "good", False),
        (1, None, "good", False),
        (None, "Run", "good", False),
        (2**53, str(2**53 + 1), "good", False),
        (None, None, "bad", True),
    ]
    [(time,)] = database.rows("select time from samples where value = 7")
    assert time in (datetime(2024, 3, 13, 12, 0, 0, 1, UTC), "2024-03-13 12:00:00.000001")


async def test_plant_text_stays_text(database, linked):
    text = "'); DROP TABLE samples; --\t\"\\N\\.\n%s :a ° \\u0000"
    async with linked(database.url) as historian:
        assert (
            await historian.append([row(f"{text}\0", tag=text, unit="\0", labels={"a": f"\0{text}"})]) == []
        )
    assert database.rows("select tag, text, unit, labels ->> 'a' from samples") == [
        (text, f"{text}␀", "␀", f"␀{text}")
    ]


async def test_summaries_have_their_figures_and_a_row_for_each_key(database, linked):
    summaries = [Summary(NOON - 60, key, count=3, mean=2.5, seconds={"on": 4.0}) for key in (None, "a")]
    rows = [row(3.0, table="line", summary=summary) for summary in summaries]
    async with linked(database.url) as historian:
        assert await historian.append([*rows, row(1.0), *rows]) == []
    found = database.rows("select key, count, mean, min, cast(seconds ->> 'on' as real) from line")
    assert found == [("", 3, 2.5, None, 4), ("a", 3, 2.5, None, 4)]


async def test_each_buffer_has_its_own_row_and_another_summary_in_its_place_is_named(database, linked):
    def summary(buffer, start=NOON - 60, mean=0.1):
        return row(3.0, summary=Summary(start, buffer=buffer, mean=mean, seconds={"on": 0.1}))

    rows = [summary("shift.s"), summary("short.s"), row(3.0)]
    clashes = [summary("shift.s", mean=0.2), summary("shift.s", start=NOON - 20)]
    async with linked(database.url) as historian:
        assert await historian.append(rows) == []
        assert [refusal.row for refusal in await historian.append(rows + clashes)] == clashes
    assert database.rows("select buffer, mean from samples") == [
        ("shift.s", 0.1),
        ("short.s", 0.1),
        ("", None),
    ]


async def test_a_resend_adds_nothing_and_another_value_at_the_same_time_is_named(database, linked):
    rows = [row(n / 10, n) for n in range(1500)]
    async with linked(database.url) as historian:
        await historian.append(rows[:1200])
    async with linked(database.url) as historian:
        [refusal] = await historian.append([*rows, clash := row(-1.0, 7)])
    assert (refusal.row, "another value" in refusal.cause) == (clash, True)
    assert database.rows("select value from samples") == [(each.value,) for each in rows]


async def test_a_commit_whose_reply_is_lost_is_not_doubled(postgres, linked, server):
    async with Proxy(server.port) as proxy:
        async with linked(
            postgres.url.replace(str(server.port), f"{proxy.port}") + "?sslmode=disable"
        ) as one:
            await one.append([row(1.0)])
            proxy.cut_after = b"COMMIT"
            with pytest.raises(LinkDown):
                await one.append([row(2.0, 1)])
        await eventually(lambda: len(postgres.rows("select * from samples")) == 2)
    async with linked(postgres.url) as historian:
        assert await historian.append([row(2.0, 1), row(3.0, 2)]) == []
    assert postgres.rows("select value from samples") == [(1,), (2,), (3,)]


async def test_rows_that_meet_a_lock_are_given_up_in_time_and_go_in_later(database, linked):
    async with linked(database.url) as historian:
        await historian.append([row(1.0)])
    with database.locked("samples"):
        async with linked(database.url, timeout="1s") as historian:
            with pytest.raises(LinkDown, match=r"did not answer|locked|timeout"):
                await historian.append([row(2.0, 1)])
    async with linked(database.url) as historian:
        assert await historian.append([row(2.0, 1)]) == []
    assert database.rows("select value from samples") == [(1,), (2,)]


async def test_a_call_that_outlasts_its_session_closes_its_connection(sqlite, linked, request):
    async with linked(sqlite.url) as historian:
        await historian.append([row(1.0)])
    gc.disable()
    request.addfinalizer(gc.enable)
    with sqlite.locked("samples"):
        async with linked(sqlite.url, timeout="1s") as historian:
            with pytest.raises(LinkDown):
                await historian.append([row(2.0, 1)])
    await eventually(lambda: str(sqlite.file) not in [each.path for each in psutil.Process().open_files()])


async def test_a_refused_row_is_named_and_the_rest_go_in_order(database, linked):
    database.run(OWN_TABLE.format("CONSTRAINT sane CHECK (value < 100)", ", note text, UNIQUE (tag, time)"))
    rows = [row(500.0 if n in (3, 17) else n, n) for n in range(20)]
    async with linked(database.url) as historian:
        for _ in range(2):
            refusals = await historian.append(rows)
            assert [(each.row, "sane" in each.cause) for each in refusals] == [
                (rows[3], True),
                (rows[17], True),
            ]
    assert database.rows("select value from samples") == [(n,) for n in range(20) if n not in (3, 17)]


async def test_a_table_that_is_for_something_else_gets_no_row(database, linked):
    database.run("CREATE TABLE orders (tag text, value real, time timestamp)")
    rows = [row(1.0, table="orders"), row(2.0)]
    async with linked(database.url) as historian:
        [refusal] = await historian.append(rows)
        assert "orders has no column text" in refusal.cause
        [refusal] = await historian.append([row(3.0, 1, summary=Summary(NOON))])
        assert "give the summaries a table of their own" in refusal.cause
    assert (database.rows("select * from orders"), database.rows("select value from samples")) == ([], [(2,)])


async def test_a_missing_right_is_no_rows_fault(postgres, linked, connect):
    postgres.run(OWN_TABLE.format("", "") + "; REVOKE INSERT ON samples FROM gateway")
    async with linked(postgres.url) as historian:
        with pytest.raises(LinkDown, match="permission denied"):
            await historian.append([row(1.0)])
    findings = await connect(postgres.url).inspector.probe(["samples", "absent.samples"])
    assert [(finding.ok, finding.text.split(": ")[-1]) for finding in findings[1:]] == [
        (False, "permission denied for table samples"),
        (False, 'schema "absent" does not exist'),
    ]


async def test_trying_a_connection_stores_nothing(database, connect):
    database.run(OWN_TABLE.format("", "") + "; CREATE TABLE orders (id integer)")
    findings = await connect(database.url).inspector.probe(["samples", "new", "orders"])
    assert [finding.ok for finding in findings] == [True, True, True, False]
    with pytest.raises(Exception, match="new"):
        database.rows("select * from new")


async def test_a_missing_file_is_a_fault_unless_a_forward_will_make_it(sqlite, connect):
    inspector = connect(sqlite.url).inspector
    assert [finding.ok for finding in await inspector.probe([])] == [False]
    assert [finding.ok for finding in await inspector.probe(["samples"])] == [True, True]
    assert not sqlite.file.exists()


@pytest.mark.parametrize("fate", ["moved", "deleted", "replaced"])
async def test_no_row_goes_to_a_file_that_has_been_taken_away(sqlite, linked, tmp_path, fate):
    archive = databases.SqliteDatabase(tmp_path / "archive.db")
    async with linked(sqlite.url) as historian:
        await historian.append([row(1.0)])
        if fate == "moved":
            sqlite.file.rename(archive.file)
        elif fate == "deleted":
            sqlite.file.unlink()
        else:
            archive.run("CREATE TABLE notes (text)")
            archive.file.replace(sqlite.file)
        with pytest.raises(LinkDown, match="moved, replaced or deleted"):
            await historian.append([row(2.0, 1)])
    async with linked(sqlite.url) as historian:
        assert await historian.append([row(2.0, 1)]) == []
    assert sqlite.rows("select value from samples") == [(2,)]
    if fate == "moved":
        assert archive.rows("select value from samples") == [(1,)]


async def test_a_missing_folder_is_named(connect, tmp_path):
    with pytest.raises(LinkDown, match=r"there is no folder .*absent$"):
        await connect(f"sqlite:///{tmp_path}/absent/log.db").inspector.probe(["samples"])


async def test_a_file_does_not_fill_the_journals_disk(sqlite, linked, monkeypatch):
    usage = sqlite_module.shutil.disk_usage(sqlite.file.parent)
    monkeypatch.setattr(sqlite_module.shutil, "disk_usage", lambda _: usage._replace(free=1_000_000))
    async with linked(sqlite.url) as historian:
        with pytest.raises(LinkDown, match="nearly full"):
            await historian.append([row(1.0)])


@pytest.mark.parametrize(("scheme", "cause"), [("oracle", "needs a driver.*oracledb"), ("nosql", "nosql")])
async def test_a_missing_driver_is_named(connect, scheme, cause):
    with pytest.raises(LinkDown, match=cause):
        await connect(f"{scheme}://user@127.0.0.1:1/mes").inspector.probe([])
