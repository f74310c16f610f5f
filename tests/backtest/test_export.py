import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export.reader import Export
from gateway.backtest.source import OutOfOrder, ReadProgress
from gateway.backtest.tag_maker import TagMaker
from gateway.config.load import load
from gateway.config.problems import Unreadable
from gateway.core.clock import iso
from support.gateway import write_config

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
  drive: {type: modbus, url: "tcp://127.0.0.1:1"}
  cpu: {type: s7, url: "s7://127.0.0.1:1"}
tags:
  lot: {connection: drive, address: "holding:0", encoding: text, length: 8}
  recipe: {connection: cpu, address: "P#DB1.DBX4.0", encoding: text, length: 8}
  a: {connection: plc, address: "ns=2;s=A"}
  b: {connection: plc, address: "ns=2;s=B"}
  temp: {connection: plc, address: "ns=2;s=T", unit: °C, scale: 0.1}
  code: {connection: plc, address: "ns=2;s=Code", dataType: text}
  running: {connection: plc, address: "ns=2;s=Word", bit: 0}
  jammed: {connection: plc, address: "ns=2;s=Word", bit: 1}
  flow: {connection: broker, address: flow/raw, scale: 2}
  meter: {connection: broker, address: "power/{line}", fields: {kw: {path: p, unit: kW}}}
"""
BERLIN = ZoneInfo("Europe/Berlin")
T0, T1 = "2024-03-13 14:05:06", "2024-03-13 14:05:07"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return load(write_config(tmp_path_factory.mktemp("export"), CONFIG))


@pytest.fixture
def read(config, tmp_path):
    def read(text, sort=False, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        export = Export(path, TagMaker(config), ReadingOptions(**options), ReadProgress())
        moments = list(export.moments(sort))
        export.samples = [sample for _, samples in moments for sample in samples]
        export.times = [iso(time) for time, _ in moments]
        export.rows = [{sample.tag.name: sample.value for sample in samples} for _, samples in moments]
        return export

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"time,a,b\n{T0},1.5,2\n{T1},-3,1234.5\n",
        f"\ufeffZeit;a;b\r\n{T0};1,5;2\r{T1};-3;1.234,5",
        f"Timestamp (UTC)\tA\tB\n{T0}\t 1.5 \t+2\n\n{T1}\t(3)\t1 234.5\n",
        f"sep=|\nPlant report\nDate|today\n\ntime|a [bar]|b\n|bar|-\n"
        f'{T0}|1.5|2\n{T1}|3-|"1,234.5"\nTotal|1|2\n',
        f',ns=2;s=A,"ns=2;s=B",\n{T0},15e-1,2,\n,ns=2;s=A,ns=2;s=B\n{T1},−3,1234.5\n',
        "Date;Time;a;b\n45364;0,586875;1,5;2\n45364;14:05:07;-3;1234,5\n",
        "a,Date,Time,b\n1.5,13/03/2024,2:05:06 PM,2\n-3,13/03/2024,2:05:07 PM,1234.5\n",
        f"Tag Name,Value,DateTime,Quality\na,1.5,{T0},Good\nb,2,{T0},192\n"
        f"a,-3,{T1},\nns=2;s=B,1234.5,{T1},good\n",
    ],
)
def test_one_table_however_it_was_saved(read, text):
    export = read(text)
    assert export.times == ["2024-03-13T14:05:06Z", "2024-03-13T14:05:07Z"]
    assert export.rows == [{"a": 1.5, "b": 2}, {"a": -3, "b": 1234.5}]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-13T15:05:06+01:00",
        "2024/3/13 14:05:06.000",
        "13.03.2024 14:05:06,0",
        "13.03.24 15:05:06 CET",
        "3/13/2024 9:05:06 am -0500",
        "13-Mar-24 14:05:06",
        "March 13, 2024 2:05:06 p.m. UTC",
        "20240313 14:05:06",
        "1710338706",
        "1710338706000",
        "1710338706000000000",
        "45364,586875",
    ],
)
def test_spellings_of_a_time(read, spelling):
    assert read(f"time;a\n{spelling};1\n").times == ["2024-03-13T14:05:06Z"]


@pytest.mark.parametrize("spelling", ["2024-03-13 14.05", "2024-03-13T14.05", "2024-03-13 14:05.00"])
def test_a_dot_parts_hours_from_minutes_as_a_colon_does(read, spelling):
    assert read(f"time;a\n{spelling};1\n").times == ["2024-03-13T14:05:00Z"]


def test_times_within_a_minute_agree_with_the_standard_library(read):
    stamps = [
        f"2024-03-13T14:05:{second}{zone}"
        for zone in ("Z", "-01:00", "-01:30")
        for second in ("00", "07.25", "59.999")
    ]
    export = read("time,a\n" + "".join(f"{stamp},1\n" for stamp in stamps))
    assert export.times == [iso(datetime.fromisoformat(stamp).timestamp()) for stamp in stamps]


def test_a_later_row_settles_a_date_or_a_decimal_mark(read):
    export = read("time;a\n02/01/2024 00:00;1,234\n02/13/2024 00:00;1,5\n")
    assert (export.times[0], export.rows[0]) == ("2024-02-01T00:00:00Z", {"a": 1.234})
    assert read('time,a\n2024-01-01,"1,234"\n2024-01-02,1.5\n').rows[0] == {"a": 1234}


@pytest.mark.parametrize(
    ("text", "option", "settled", "time", "row"),
    [
        ("time,a\n01/02/2024 10:00,1", "--date-order", {"date_order": "dmy"}, "2024-02-01T10", {"a": 1}),
        ("time,a\n13/02/24 10:00,1", "--date-order", {"date_order": "ymd"}, "2013-02-24T10", {"a": 1}),
        (f"time;a\n{T0};1.234", "--decimal", {"decimal": "comma"}, "2024", {"a": 1234}),
        (f'time,a\n{T0},"1,234"', "--decimal", {"decimal": "comma"}, "2024", {"a": 1.234}),
        ("time,a\n2099031314,1", "%Y%m%d%H", {"time_format": "%Y%m%d%H"}, "2099-03-13T14", {"a": 1}),
        ("time,a\n60,1", "--time-format", {"time_format": "s"}, "1970-01-01T00:01", {"a": 1}),
        (
            "time,a\n20240313140506,1",
            "--time-format",
            {"time_format": "%Y%m%d%H%M%S"},
            "2024-03-13T14",
            {"a": 1},
        ),
        (
            "time,a\nWed Mar 13 14:05 2024,1",
            "--time-format",
            {"time_format": "%a %b %d %H:%M %Y"},
            "2024-03-13T14",
            {"a": 1},
        ),
        ("time,a\n2024d073,1", "--time-format", {"time_format": "%Yd%j"}, "2024-03-13", {"a": 1}),
        (
            f"time,a\n{T0} CST,1",
            "--timezone",
            {"timezone": ZoneInfo("Asia/Shanghai")},
            "2024-03-13T06",
            {"a": 1},
        ),
        (f"time,ts,a\n{T1},{T0},1", "--time-column", {"time_columns": ("ts",)}, "2024", {"a": 1}),
        (f"time,a,quality\n{T0},1,0", "--good-quality", {"good_quality": ("0",)}, "2024", {"a": 1}),
        (f"time,flow/raw\n{T0},4", "--values", {"values": "raw"}, "2024", {"flow": 8}),
        (f"time,ns=2;s=T\n{T0},1805", "--values", {"values": "raw"}, "2024", {"temp": 180.5}),
        (
            f"time,ns=2;s=Word\n{T0},2",
            "--values",
            {"values": "raw"},
            "2024",
            {"running": False, "jammed": True},
        ),
        (
            f"time,temp (°C)\n{T0},1".encode("cp1252"),
            "--encoding",
            {"encoding": "cp1252"},
            "2024",
            {"temp": 1},
        ),
    ],
)
def test_what_is_ambiguous_stops_and_names_its_option(read, text, option, settled, time, row):
    with pytest.raises(Unreadable, match=option):
        read(text)
    export = read(text, **settled)
    assert export.times[0].startswith(time)
    assert export.rows == [row]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (f"time,a\n{T0},1\n{T1},1,5\n", 3, "3 cells and the header has 2"),
        (f"time;a\n{T0};1,5\n{T1};2.5\n", 3, "file's decimal comma"),
        ("time,a\n2024-03-13 14:05.5,1\n", 2, "cannot read"),
        ("time,a\n2024-03-13+01:00,1\n", 2, "cannot read"),
        ("time,a\n13/02/2024,1\n02/14/2024,1\n", 3, "--date-order"),
        ("time,a\n01.02.2024,1\n01.13.2024,1\n", 3, "--date-order"),
        ("time,a\n2024-02-30 10:00,1\n", 2, "not a date"),
        (f"time,a\n{T0},1\n2024-03-13 14:05:77,1\n", 3, "cannot read"),
        ("time,a\n1.71034E+12,1\n", 2, "rounded"),
        (f'time,a\n{T0},"1\n', 2, "quotes"),
        (f"time,x,a[3]\n{T0},1,2\n", 1, "no heading or cell is"),
        (f"time,temp [°F]\n{T0},1\n", 1, "temp has another unit"),
        (f"time,tag,value\n{T0},x,1\n", 1, "no heading or cell is"),
        (f"time,a,ns=2;s=A\n{T0},1,2\n", 1, "both a"),
        ("", 1, "no rows of times"),
    ],
)
def test_what_cannot_be_read_names_its_line_and_cause(read, text, line, cause):
    with pytest.raises(Unreadable, match=cause) as raised:
        read(text)
    assert raised.value.line == line


def test_bad_cells_are_bad_samples_and_empty_ones_are_nothing(read):
    cells = ["Pt Created", "1", "Bad", "I/O Timeout", "", "NaN", "1e999", "#N/A", "1_0", "oops", "2"]
    export = read("time,a,other\n" + "".join(f"{T0},{cell},0\n" for cell in cells))
    assert [sample.value for sample in export.samples] == [None, 1, *[None] * 7, 2]
    assert all((sample.value is None) == (sample.quality == "bad") for sample in export.samples)
    [tag_cells] = export.by_name["a"]
    assert (tag_cells.bad_cells, tag_cells.first_bad, export.unused) == (8, (2, "Pt Created"), ["other"])


def test_quality_columns(read):
    export = read(f"time,a,a.Quality,b,Quality\n{T0},1,192,2,Uncertain\n{T1},1,0,,Comm Fail\n")
    assert [sample.quality for sample in export.samples] == ["good", "uncertain", "bad", "bad"]
    assert export.unused == []


def test_text_booleans_units_and_family_members(read):
    export = read(f"time,a,b,code,temp,power/l1.kw (kW)\n{T0},Door open,TRUE,0042,180.5 °C,7\n")
    assert export.rows == [{"a": "Door open", "b": True, "code": "0042", "temp": 180.5, "power/l1.kw": 7}]
    assert export.samples[-1].tag.labels == {"line": "l1"}


@pytest.mark.parametrize("direction", [1, -1])
def test_the_hour_that_comes_twice(read, direction):
    times = [1729985400 + 900 * number for number in range(14)]
    rows = [f"{datetime.fromtimestamp(time, BERLIN):%d.%m.%Y %H:%M:%S};{time}\n" for time in times]
    export = read("time;a\n" + "".join(rows[::direction]), sort=True, timezone=BERLIN)
    assert [(sample.time, sample.value) for sample in export.samples] == [(time, time) for time in times]
    with pytest.raises(Unreadable, match="skip"):
        read("time,a\n2024-03-31 02:30:00,1\n", timezone=BERLIN)


def test_sorting_keeps_rows_of_one_time_in_order(read):
    rows = list(enumerate(random.Random(0).choices(range(1_700_000_000, 1_700_000_050), k=500)))
    text = "time,a\n" + "".join(f"{time},{value}\n" for value, time in rows)
    with pytest.raises(OutOfOrder):
        read(text)
    assert [(s.value, s.time) for s in read(text, sort=True).samples] == sorted(rows, key=lambda row: row[1])


@pytest.mark.parametrize("healthy", ["NULL", "NaN", "None", "N/A", "-", "Off", "Good"])
def test_a_label_that_marks_nothing_is_no_fault(read, healthy):
    export = read(f"time,a,fault\n{T0},1,{healthy}\n{T1},1,Bad\n", label="fault")
    assert [iso(fault.start) for fault in export.labels.faults] == ["2024-03-13T14:05:07Z"]


def test_a_row_whose_value_columns_are_all_null_is_a_bad_sample(read):
    export = read(f"time,tag,int,real\n{T0},a,NULL,1.5\n{T1},a,NULL,NULL\n", value_column="int+real")
    assert export.rows == [{"a": 1.5}, {"a": None}]


def test_a_label_may_be_a_tag_of_a_long_file(read):
    export = read(f"time,tag,value\n{T0},a,1\n{T0},fault,0\n{T1},fault,1\n{T1},x,1\n", label="fault")
    assert [iso(fault.start) for fault in export.labels.faults] == ["2024-03-13T14:05:07Z"]
    assert export.unused == ["x"]


@pytest.mark.parametrize("tag", ["code", "lot", "recipe"])
def test_a_tag_of_text_stays_text_and_a_row_of_its_own_may_be_empty(read, tag):
    texts = ["", "1001", "IPA7", "1,5", "", "true"]
    rows = [f'{T0},{tag},"{text}",Good\n{T0},a,,Good\n' for text in texts]
    export = read("".join(["time,tag,value,quality\n", *rows, f"{T1},a,1.5,Good\n"]))
    assert [sample.value for sample in export.samples] == [*texts, 1.5]
    assert read(f"time,{tag},a\n{T0},1001,1\n{T1},,2\n").rows == [{tag: "1001", "a": 1}, {"a": 2}]


def test_text_shows_no_decimal_mark(read):
    export = read(f"time;tag;value\n{T0};a;1.234\n{T0};lot;1,5\n{T1};a;0.5\n")
    assert export.rows == [{"a": 1.234, "lot": "1,5"}, {"a": 0.5}]
