import pytest

HEADER = "name,connection,address,min,max\n"


def tags(folder, text):
    folder.write("tags.csv", text.encode())
    return folder.load("include: tags.csv").tags


@pytest.mark.parametrize(
    "text",
    [
        "name,connection,address,unit,min,max,scale,dataType,labels.line\n0042,plc,ns=2;s=T,°C,-0.5,300,0.1,number,01\n",
        "\ufeffsep=;\r\nTag;Connection;Address;Unit;Min;Max;Scale;Data Type;labels.line;Remarks;\r\n"
        '0042;plc;"ns=2;s=T";°C;-0,5;300,00;0,1;number;01;"two\r\nlines";\r\n;;;;;\r\n',
        'Line 1, "east\t\t\n\nlabels.line\tADDRESS\tname\tconnection\tunit\tmax\tmin\tscale\tdata_type\r'
        "01\tns=2;s=T\t 0042 \tplc\t°C\t3E+02\t−.5\t0.1\tnumber",
    ],
)
def test_a_list_gives_the_same_tags_as_yaml_however_it_was_saved(folder, text):
    entry = (
        "address: ns=2;s=T, unit: °C, range: [-0.5, 300], scale: 0.1, dataType: number, labels: {line: 01}"
    )
    expected = folder.load(f"tags: {{0042: {{connection: plc, {entry}}}}}").tags
    assert tags(folder, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,plc,i=1", "1 : has no header row"),
        ("name,address\na,i=1", "1 : names no connection for its tags"),
        ("name,connection,address,units\na,plc,i=1,V", "1 : unknown column 'units'; did you mean 'unit'?"),
        ("name,tag,connection,address\n", "1 : there are two name columns"),
        (HEADER + "a,plc,i=1\na,plc,i=2", "3 tags.a: already on line 2"),
        (HEADER + "\n,plc,i=1", "3 tags: this row has no name"),
        (HEADER + "a,plc,i=1,0,1,5", "2 tags.a: a cell has no heading"),
        (f",{HEADER}0,a,plc,i=1\n1,b,plc,i=2", "1 : column 1 has no heading; head it # to skip it"),
        (HEADER + "#a,plc,i=1", "2 tags: #a starts with #, which does not switch a row off"),
        ("name,connection,address,scale,notes\na,plc,i=1,1,5", "2 tags.a: 1,5 may be one number"),
        ("name,connection,address,scale,notes\na,plc,i=1,1,5,", "2 tags.a: 1,5 may be one number"),
        ("name,connection,address,offset,unit\na,plc,i=1,-1,5", "2 tags.a: -1,5 may be one number"),
        (HEADER + "a,plc,i=1,0", "2 tags.a.range: give both"),
        (HEADER + 'a,plc,i=1,0,"1,500"', "2 tags.a.max: 1,500 could mean two things; write 1500 or 1.5000"),
        (HEADER.replace(",", ";") + "a;plc;i=1;0;1.500", "2 tags.a.max: 1.500 could mean two things"),
        (HEADER + "a,plc,i=1,0,5 bar", "2 tags.a.max: '5 bar' is not a number"),
        (HEADER + 'a,plc,"i=1\nb,plc,i=2', "2 : this row cannot be split"),
        (HEADER + "a,plc,i=1\nb,plc,Temp", "3 tags.b.address: "),
    ],
)
def test_a_bad_list_is_one_error_with_its_line(folder, text, expected):
    folder.write("tags.csv", text.encode())
    [error] = folder.errors("include: tags.csv")
    assert error.startswith(f"tags.csv:{expected}")


@pytest.mark.parametrize("units", [",,,,bar,bar", "-,-,-,-,[bar],(bar)"])
def test_numbers_and_a_row_of_units_are_read_as_in_an_export(folder, units):
    rows = 'a,plc,i=1,bar,(20),1 300\nb,plc,i=2,bar,0 bar,"1.234,5"\n'
    found = tags(folder, f"name,connection,address,unit,min,max\n{units}\n{rows}")
    assert (found["a"].range, found["b"].range) == ((-20, 1300), (0, 1234.5))


SERVER_EXPORT = """\
Tag Name,Address,Data Type,Scaling,Raw Low,Raw High,Scaled Low,Scaled High,Eng. Units,Description,Negate Value
"Bowl.Pressure","N7:3",Short,Linear,0,32767,0,6.5,"bar","Under the lid",0
"Bowl.Vacuum","N7:4",Short,Linear,0,32767,0,1,"bar",,1
"Count","N7:5",Word,None,0,1000,0,1000,,,0
"""


def test_a_servers_export_gives_its_tags_as_it_serves_them(folder):
    folder.write("server.csv", SERVER_EXPORT)
    found = folder.load("""
        include:
          - {file: server.csv, connection: plc, prefix: "ns=2;s=L1.Filler."}
          - {file: server.csv, connection: plc, prefix: "ns=2;s=L2.Filler.", namePrefix: two.}
        """).tags
    entry = "address: ns=2;s=L1.Filler.Bowl.Pressure, unit: bar, range: [0, 6.5], description: Under the lid"
    assert found["Bowl.Pressure"] == folder.load(f"tags: {{x: {{connection: plc, {entry}}}}}").tags["x"]
    assert found["two.Count"].address == "ns=2;s=L2.Filler.Count"
    assert found["Bowl.Vacuum"].range is found["Count"].range is None


@pytest.mark.parametrize(
    ("include", "expected"),
    [
        ("server.csv", "names no connection for its tags"),
        ("{file: server.csv, prefix: 'ns=2;s='}", "names no connection for its tags"),
        ("{file: server.csv, connection: plc}", "and no `prefix`"),
        ("{file: server.csv, connection: plc, prefx: a}", "any of connection, prefix, namePrefix"),
        ("{file: more.yaml, connection: plc}", "expected a tag list"),
    ],
)
def test_a_servers_export_says_what_it_lacks(folder, include, expected):
    folder.write("server.csv", SERVER_EXPORT)
    [error] = folder.errors(f"include: [{include}]")
    assert expected in error


def test_a_cell_may_hold_a_list(folder):
    text = "name,connection,address,encoding,bits,valuePath,qualityPath,goodQuality\n"
    text += 'a,broker,t,int16,"[2, 15]",v,q,0\n'
    tag = tags(folder, text)["a"]
    assert (tuple(tag.bits), list(tag.good_quality)) == ((2, 15), [0])
