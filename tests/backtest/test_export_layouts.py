"""Which column is what, through the command. Each file is made up here, in a shape that a product exports."""

import json
from datetime import datetime

import pytest

from connectors.mqtt.payloads import time_of
from gateway.runtime.lane import Lane

CONFIG = """
connections:
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
tags:
  Dryer: {connection: broker, address: a}
  Damper: {connection: broker, address: b}
  hall.rh: {connection: broker, address: c}
  cellar.rh: {connection: broker, address: d}
  co2: {connection: broker, address: e, unit: ppm}
  air: {connection: broker, address: f, unit: °C}
  flow: {connection: broker, address: g, unit: m³/h}
pipelines:
  all:
    trigger: {type: sample, tags: ["*"]}
    nodes: {nothing: {type: condition, if: "false"}}
"""
D = "2025-05-20"


@pytest.fixture
def backtest(plantgate, tmp_path, monkeypatch):
    """Gives the command's result, with `found` from its JSON and the `samples` that reached the gateway."""
    samples, deliver = [], Lane.deliver

    def note(lane, batch, now):
        for sample in (each for item in batch for each in (item if isinstance(item, list) else [item])):
            clock = datetime.fromtimestamp(sample.time).astimezone().time().isoformat()
            samples.append((clock.removesuffix("000"), sample.tag.name, sample.value))
        deliver(lane, batch, now)

    monkeypatch.setattr(Lane, "deliver", note)

    def run(text, *options, json_option=("--json",)):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        samples.clear()
        result = plantgate(CONFIG, "backtest", "data.csv", *options, *json_option)
        if result.exit_code == 0 and json_option:
            result.found = json.loads(result.stdout)
            result.samples = samples[len(samples) - result.found["samples"] :]  # a sorted file starts again
        return result

    return run


def read(result):
    assert result.exit_code == 0, result.output
    return result.samples


TWO_TAGS = [("06:00:00", "Dryer", 71.5), ("06:00:02", "Damper", 40), ("06:00:05", "Dryer", None)]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(
            f"Dryer Time,Dryer ValueY,Damper Time,Damper ValueY\n{D} 06:00:00,71.5,{D} 06:00:02,40\n"
            f"{D} 06:00:05,Bad,,\n",
            id="a time for each tag",
        ),
        pytest.param(
            "Date;Time;Dryer;Quality;Date;Time;Damper;Quality\n"
            "20.05.2025;06:00:05;1;Bad;20.05.2025;06:00:02;40;Good\n20.05.2025;06:00:00;71,5;Good;;;;\n",
            id="a date, a time and a quality for each tag, newest first",
        ),
        pytest.param(
            '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"\n'
            '"Dryer";"20.05.2025 06:00:00";71,5;1;45797250000\n'
            '"Damper";"20.05.2025 06:00:02";40;1;45797250023,1\n'
            '"$RT_OFF$";"20.05.2025 06:00:03";0;2;45797250034,7\n'
            '"Dryer";"20.05.2025 06:00:05";0;0;45797250057,9\n'
            '"$RT_COUNT$";5;;;\n',
            id="a panel's log",
        ),
        pytest.param(
            f"Dryer,,Damper,\n{D} 06:00:00,71.5,{D} 06:00:02,40\n{D} 06:00:05,Shutdown,,\n",
            id="a tag's name above its times",
        ),
        pytest.param(
            f"Messstelle,Stand,Wann\nDryer,71.5,{D}T06:00:00Z\nDamper,40,{D}T06:00:02Z\n"
            f"Dryer,offline,{D}T06:00:05Z\n",
            id="headings that nobody knows",
        ),
        pytest.param(
            f"Dryer,{D} 06:00,71.5\nDamper,{D} 06:00:02,40\nDryer,{D} 06:00:05,NaN\n", id="no header"
        ),
        pytest.param(
            "Jour;Heure;Dryer;Damper\n20/05/2025;06:00:00;71,5;\n20/05/2025;06:00:02;;40\n20/05/2025;06:00:05;?;\n",
            id="a date and a time under other headings",
        ),
        pytest.param(
            f"Exported,{D} 09:00,\nTag,Dryer,\n\nPunkt,Zeit,Zahl\n-,-,%\nDryer,{D} 06:00:00,71.5\n"
            f"Damper,{D} 06:00:02,40\nDryer,{D} 06:00:05,Bad\n",
            id="titles that hold a time and a tag",
        ),
        pytest.param(
            f"t,Dryer,Status,Damper,Status\n{D} 06:00:00,71.5,192,,\n{D} 06:00:02,,,40,192\n"
            f"{D} 06:00:05,9,0,,\n",
            id="a status code beside each tag",
        ),
        pytest.param(
            f"t,Dryer,Valid,Damper\n{D} 06:00:00,71.5,1,\n{D} 06:00:02,,,40\n{D} 06:00:05,9,0,\n"
            "Total,80.5,,40\n,80.5,,40\n",
            id="a flag, and totals",
        ),
        pytest.param(
            f"row,who,when,value,how,note\n1,Dryer,{D} 06:00:00,71.5,Good,\n2,Damper,{D} 06:00:02,40,Good,\n"
            f"3,Dryer,{D} 06:00:05,3,Bad_NotConnected,cable\n",
            id="a quality known by its cells",
        ),
    ],
)
def test_the_same_samples_in_any_shape(backtest, text):
    assert read(backtest(text)) == TWO_TAGS


def test_text_among_a_tags_numbers_is_bad_and_other_text_is_text(backtest):
    rows = ["Dryer,unknown", "Damper,open", "co2,warming up", "Dryer,6.5", "Dryer,cooling"]
    text = "entity,state,changed\n" + "".join(f"{row},{D} 06:00\n" for row in rows)
    assert [value for *_, value in read(backtest(text))] == [None, "open", None, 6.5, None]
    mixed = backtest(f"{text}Damper,40,{D} 06:00\n")
    assert (mixed.exit_code, "Damper: has text and then numbers" in mixed.stderr) == (2, True)


def test_milliseconds_in_a_column_of_their_own_are_part_of_the_time(backtest):
    text = (
        ";Date,Time,Millitm,Tagname,Value\n05/20/2025,06:00:00,45,Dryer,1\n05/20/2025,06:00:00,700,Dryer,2\n"
    )
    assert read(backtest(text)) == [("06:00:00.045", "Dryer", 1), ("06:00:00.700", "Dryer", 2)]


def annotated(field, places=("hall", "cellar"), rows=2):
    header = "#datatype,string,long,dateTime,double,string,string\n"
    header += ",result,table,_time,_value,_field,at\n"
    return header + "".join(
        f",,{table},{D}T06:{row // 60:02}:{row % 60:02}Z,{50 + table},{field},{place}\n"
        for table, place in enumerate(places)
        for row in range(rows)
    )


def test_a_name_made_of_two_cells_keeps_series_apart(backtest):
    result = backtest(annotated("rh"))
    assert [sample[1:] for sample in read(result)] == [("hall.rh", 50), ("cellar.rh", 51)] * 2
    assert result.found["reading"] == {
        "shape": "long",
        "headerLine": 2,
        "separator": ",",
        "time": ["_time"],
        "tag": "{at}.{_field}",
        "value": ["_value"],
        "quality": [],
        "goodQuality": [],
        "timezone": None,
        "dateOrder": None,
        "decimal": None,
    }


def test_a_tag_that_comes_late_in_a_file_is_found(backtest):
    assert len(read(backtest(annotated("rh", ("attic", "hall"), rows=3000)))) == 3000


def test_the_reading_is_printed(backtest):
    result = backtest("Tag;Zeit;Wert;Valid\nDryer;20.05.2025 06:00;1,5;1\n", json_option=())
    assert (
        "Read as a row for each sample: header at line 1; time from Zeit; tag from Tag; values from Wert; "
        "quality from Valid (good is 1 or true); times without a zone are local; dates are dmy; "
        "decimal comma."
    ) in result.stdout


T0, T1 = f"{D} 06:00:00", f"{D} 06:00:01"


@pytest.mark.parametrize(
    ("text", "cause", "options", "values"),
    [
        (annotated("co2"), "rows of co2 differ in at", ["--ignore-column", "table+at"], [50, 51] * 2),
        (annotated("co2", rows=2600), "rows of co2 differ in", None, None),
        (
            annotated("rh"),
            None,
            ["--tag-column", "{at}.{6}", "--value-column", "table"],
            [0, 1] * 2,
        ),
        (f"t,room,co2\n{T0},x,1\n{T0},y,2\n{T1},x,3\n{T1},y,4\n", "differ in room", None, None),
        (
            f"t,n,value,ok\n{T0},co2,1,1\n{T1},co2,9,0\n",
            "differ in ok",
            ["--quality-column", "ok", "--good-quality", "1"],
            [1, None],
        ),
        (f"t,n,low,high\n{T0},co2,1,2\n", "--value-column", ["--value-column", "high"], [2]),
        (f"t,n,of,value\n{T0},co2,Dryer,1\n", "--tag-column 'n' or 'of'", ["--tag-column", "n"], [1]),
        (f"t,worst,co2\n{T0},Dryer,1\n", "more than one place", ["--ignore-column", "worst"], [1]),
        (f"t,co2,check\n{T0},1,Bad\n", "check may hold qualities", ["--quality-column", "check"], [None]),
        (
            f"t,co2,batch time,Dryer\n{T0},1,{T1},2\n",
            "several columns hold times",
            ["--time-column", "t"],
            [1, 2],
        ),
        (
            f"from,co2,to,Dryer\n{T1},1,{T0},2\n",
            "several",
            ["--time-column", "from", "--time-column", "3"],
            [2, 1],
        ),
        (
            f"_start,_time,co2\n{T0},{T0},1\n{T0},{T1},2\n",
            "(_start, _time)",
            ["--time-column", "_time"],
            [1, 2],
        ),
        (f"t,co2,t2,Dryer\n{T0},1,{T1},2\n", None, [], [1, 2]),
        (f"co2,co2 time,Dryer,Dryer Time,\n1,{T1},2,{T0},\n", "to the left of its values", None, None),
        (
            f"path,intvalue,floatvalue,integrity,t\nco2,NULL,1.5,192,{T0}\nDryer,4,NULL,192,{T0}\nco2,NULL,0,8,{T1}\n",
            "cannot tell the value among: intvalue, floatvalue",
            ["--value-column", "intvalue+floatvalue"],
            [1.5, 4, None],
        ),
        (
            f"day,t,co2\n{D},{T0},1\n2025-05-21,2025-05-21 06:00,2\n",
            "several",
            ["--time-column", "t"],
            [1, 2],
        ),
        (f"day,t,half,co2\n{D},11:00:00,AM,1\n{D},01:00:00,PM,2\n", None, [], [1, 2]),
        (f"Time (UTC+01:00),co2\n{T0},1\n", "--timezone", ["--timezone", "Etc/GMT-1"], [1]),
        (f"Time zone: UTC+01:00\nTime,co2\n{T0},1\n", "--timezone", ["--timezone", "+01:00"], [1]),
        (f"All times in UTC\nTime,co2\n{T0},1\n", "--timezone", ["--timezone", "UTC"], [1]),
        (f"Time,Zone,co2\n{T0},+01:00,1\n", "--timezone", ["--timezone", "+01:00"], [1]),
        (f"Time,Site,co2\n{T0},Asia/Tokyo,1\n", "--timezone", ["--ignore-column", "Site"], [1]),
        (f"Time,TimeZone,co2\n{T0},60,1\n", "--timezone", ["--timezone", "+01:00"], [1]),
        ("Time,co2\n3793183200.5,1\n", "1904", ["--time-format", "labview"], [1]),
        ("Time (s),co2\n3793183200,1\n", "1904", ["--time-format", "labview"], [1]),
        (f"Time [CET],co2\n{T0},1\n", "--timezone", ["--timezone", "Europe/Berlin"], [1]),
        (f"t,co2\n,%\n{T0},1\n", "data.csv:2: co2 is in ppm", None, None),
        (f"t,co2,Dryer\n,[PPM],°F\n{T0},1,2\n", None, [], [1, 2]),
        (
            f"t,n,value,Unit\n{T0},co2,1,%\n{T0},Dryer,2,\n",
            "co2 is in ppm, not %",
            ["--ignore-column", "Unit"],
            [1, 2],
        ),
        (f"t,n,value,Unit\n{T0},co2,1,ppm\n{T0},Dryer,2,\n", None, [], [1, 2]),
        (
            f"day,hhmm,co2\n{D},06h00,1\n{D},06h01,2\n",
            "a part may be in another column",
            ["--time-column", "day+hhmm", "--time-format", "%Y-%m-%d %Hh%M"],
            [1, 2],
        ),
        (
            f"t,co2,Dryer\n{T0},1,2\nt,Dryer,co2\n{T1},3,4\n",
            "data.csv:3: a table with other columns",
            None,
            None,
        ),
        (f"t,co2\n{T0},1\n,2\n{T1},4\n", "data.csv:3: this row holds samples and no time", None, None),
        (f"t,co2\n{T0},1\n#N/A,2\n{T1},4\n", "data.csv:3: this row holds samples", None, None),
        (f"t,co2\n{T0},1\n,2\n,3\n", "data.csv:3: this row holds samples", None, None),
        (f"start,elapsed,co2\n{T0},0,1\n{T0},1,2\n", "the times repeat", None, None),
        (f"t,Dryer,co2 [%]\n{T0},1,2\n", "co2 [%] would go unused", ["--ignore-column", "co2 [%]"], [1]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_would_be_a_guess_stops_and_an_option_settles_it(backtest, text, cause, options, values):
    if cause:
        result = backtest(text)
        assert (result.exit_code, cause in result.stderr) == (2, True), result.output
    if options is not None:
        assert [value for *_, value in read(backtest(text, *options))] == values


def test_a_flag_is_not_taken_for_good_when_it_is_true(backtest):
    text, option = (
        f"t,n,value,Doubtful\n{T0},co2,1,False\n{T1},co2,9,True\n",
        ("--quality-column", "Doubtful"),
    )
    assert "--good-quality" in backtest(text, *option).stderr
    assert [value for *_, value in read(backtest(text, *option, "--good-quality", "False"))] == [1, None]


def test_one_time_cannot_be_forced_on_tags_that_have_their_own(backtest):
    result = backtest(f"t1,co2,t2,Dryer\n{T0},1,{T1},2\n", "--time-column", "t1")
    assert "each tag has a time column of its own" in result.stderr


@pytest.mark.parametrize("stamp", ["2025-01-20 06:00:00", "2025-07-20T06:00:00", "2025-11-02 01:30:00"])
def test_a_time_without_a_zone_means_what_it_does_live(backtest, machine_zone, stamp):
    machine_zone("America/Chicago")
    start = datetime.fromisoformat(backtest(f"t,co2\n{stamp},1\n").found["start"])
    assert start.timestamp() == time_of(stamp, None, 0)
    assert start.replace(tzinfo=None) == datetime.fromisoformat(stamp)


def test_a_heading_or_an_option_may_name_the_zone(backtest, machine_zone):
    machine_zone("America/Chicago")
    assert backtest(f"Time (UTC),co2\n{T0},1\n").found["start"] == f"{D}T06:00:00Z"
    assert backtest(f"t,co2\n{T0},1\n", "--timezone", "UTC").found["start"] == f"{D}T06:00:00Z"


def values_of(result):
    return [value for *_, value in read(result)]


@pytest.mark.parametrize(
    ("healthy", "failed"), [("OK", "Sensor fault"), ("Valid", "Invalid"), ("{ok}", "{down}")]
)
def test_a_status_that_says_all_is_well_is_not_passed_over(backtest, healthy, failed):
    text = f"t,co2,Status\n{T0},1,{healthy}\n{T1},999,{failed}\n"
    assert "Status may hold qualities" in backtest(text).stderr
    assert values_of(backtest(text, "--quality-column", "Status", "--good-quality", healthy)) == [1, None]
    assert values_of(backtest(text, "--ignore-column", "Status")) == [1, 999]


def test_qualities_in_unknown_words_do_not_make_every_sample_bad(backtest):
    text = f"t,n,value,quality\n{T0},co2,1,Gut\n{T1},co2,9,Schlecht\n"
    result = backtest(text)
    assert (result.exit_code, "(Gut, Schlecht); give --good-quality" in result.stderr) == (2, True)
    assert values_of(backtest(text, "--good-quality", "Gut")) == [1, None]
    assert values_of(backtest(f"t,n,value,quality\n{T0},co2,1,Bad\n{T1},co2,9,Comm Fail\n")) == [None, None]


@pytest.mark.parametrize(("unit", "step"), [("s", 10), ("ms", 10_000)])
def test_a_count_in_the_unit_that_its_heading_names_is_not_taken_for_days(backtest, unit, step):
    found = backtest(f"Time ({unit}),co2\n40000,1\n{40000 + step},2\n").found
    assert (
        datetime.fromisoformat(found["end"]) - datetime.fromisoformat(found["start"])
    ).total_seconds() == 10


def test_ticks_since_the_year_1_are_not_taken_for_nanoseconds(backtest):
    result = backtest("t,co2\n638833176000000000,1\n638833176100000000,2\n")
    assert (result.exit_code, "cannot read '638833176000000000'" in result.stderr) == (2, True)


@pytest.mark.parametrize(("heading", "cell"), [("Time_ms", "4579725000{second}"), ("vValue", "{value}")])
def test_a_column_that_repeats_the_time_or_the_value_parts_no_series(backtest, heading, cell):
    samples = [(second, tag, second % 3) for second in range(6) for tag in ("co2", "Dryer", "Damper")]
    rows = [
        f"{tag},{D} 06:00:0{s},{value},{cell.format(second=s, value=value)}\n" for s, tag, value in samples
    ]
    assert values_of(backtest(f"Name,Time,Value,{heading}\n{''.join(rows)}")) == [
        value for *_, value in samples
    ]


def test_a_zone_needs_no_option_if_it_is_an_ovens_or_the_times_have_their_own(backtest):
    assert backtest(f"Zone 2 get-up\nTime,Zone,co2\n{T0},2,1\n").exit_code == 0
    assert backtest(f"Time zone: UTC+01:00\nTime,co2\n{T0}+01:00,1\n").exit_code == 0


def test_labview_counts_seconds_from_1904(backtest):
    found = backtest("Time,co2\n3793183200,1\n", "--time-format", "labview", "--timezone", "UTC").found
    assert found["start"] == "2024-03-13T14:00:00Z"


@pytest.mark.parametrize("heading", ["GMT+01:00", "UTC-03:30"])
def test_the_offset_that_a_heading_names_can_be_given_as_the_zone(backtest, heading):
    text = f"Time {heading},co2\n{T0},1\n"
    assert "give it as --timezone" in backtest(text).stderr
    for zone in (heading, heading[3:]):
        assert backtest(text, "--timezone", zone).found["start"] == f"{D}T06:00:00{heading[3:]}"


@pytest.mark.parametrize("top", ["t,air [degC],flow (m3/h)", "t,air,flow\n,Deg C,m3/h"])
def test_units_may_be_spelled_in_plain_letters(backtest, top):
    assert values_of(backtest(f"{top}\n{T0},1,2\n")) == [1, 2]
    assert backtest(f"{top.replace('C', 'F')}\n{T0},1,2\n").exit_code == 2


def test_a_unit_that_is_written_out_is_not_cut_short(backtest):
    assert values_of(backtest(f"t,air\n,degree\n{T0},1\n")) == [1]


def test_a_flag_that_starts_as_zero_beside_zeros_is_no_copy_of_the_value(backtest):
    text = "t,n,value,flag\n" + f"{T0},co2,0,0\n" * 5000 + f"{T1},co2,9,1\n"
    assert "rows of co2 differ in flag" in backtest(text).stderr
