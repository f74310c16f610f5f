import textwrap
import tracemalloc
from dataclasses import replace

import jsonschema
import pytest
import yaml

from gateway.config.check_report import check_file
from gateway.config.flattening import flattened
from gateway.config.load import load
from gateway.config.schema import json_schema

SKID = """\
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:4840"}
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1883", forwardTopics: ["alerts/#"]}
templates:
  pump:
    parameters: {node: null, maxDose: 5, x: plain}
    tags:
      ${asset}.dose: {connection: plc, address: "nsu=urn:skid;s=${node}.Dose"}
      ${asset}.flow: {connection: plc, address: "nsu=urn:skid;s=${node}.Flow", unit: l/h}
    functions:
      ${asset}_set_dose: {type: write, tag: "${asset}.dose", limits: {min: 0, max: "${maxDose}"}}
    roles:
      ${asset} agent: {execute: ["${asset}_set_dose"]}
    pipelines:
      ${asset}-low:
        runAs: ${asset} agent
        trigger: {type: threshold, tags: ["${asset}.flow"], below: 1}
        nodes:
          step: {type: end}
"""
TWO = """\
assets:
  p1: {template: pump, node: Pump1}
  p2: {template: pump, node: Pump2, maxDose: 3}
"""
MANY = "asset,template,node\n" + "".join(f"p{n},pump,Pump{n}\n" for n in range(1, 61))


@pytest.fixture
def skid(folder):
    """Writes the skid with `changes` made in it. Assets are YAML, or else the text of a spreadsheet."""

    def write(assets=TWO, changes=None):
        text = SKID
        for old, new in (changes or {}).items():
            assert old in text
            text = text.replace(old, new, 1)
        if not assets.startswith("assets:"):
            folder.write("pumps.csv", assets)
            assets = "include: pumps.csv\n"
        return folder.write("skid.yaml", text + assets)

    return write


@pytest.fixture
def errors(folder, skid):
    def of(assets=TWO, changes=None):
        found = folder.errors(path=skid(assets, changes))
        return [error.replace(f"{folder.path}/", "") for error in found]

    return of


def cell(text):
    quoted = text.replace('"', '""')
    return f'asset,template,node,x\np1,pump,Pump1,"{quoted}"\n'


def step(settings):
    return {"{type: end}": settings}


def step_of(path):
    return load(path).pipelines["p1-low"].nodes["step"]


def test_each_asset_has_its_own_copy(skid):
    config = load(skid())
    assert config.tags["p2.dose"].address == "nsu=urn:skid;s=Pump2.Dose"
    assert {name: (f.tag, f.limits.max) for name, f in config.functions.items()} == {
        "p1_set_dose": ("p1.dose", 5),
        "p2_set_dose": ("p2.dose", 3),
    }
    assert config.roles[config.pipelines["p2-low"].run_as].execute == ["p2_set_dose"]
    assert config.assets["p1"].tags == ("p1.dose", "p1.flow")
    assert config.asset_of("pipelines", "p2-low") == "p2"
    assert config.asset_of("connections", "plc") is None


def test_a_spreadsheet_gives_the_same_as_yaml(skid):
    sheet = "Pumps of hall 2\nAsset;Template;NODE;Max dose;Notes\np1;pump;Pump1;;May\np2;pump;Pump2;3,0;\n"
    from_sheet, from_yaml = load(skid(sheet)), load(skid())
    assert (from_sheet.tags, from_sheet.functions) == (from_yaml.tags, from_yaml.functions)


def test_a_value_may_be_a_list_and_a_default_may_name_the_asset(skid):
    changes = {"node: null": 'node: "Skid.${asset}", span: [0, 10]', "unit: l/h": 'range: "${span}"'}
    tags = load(skid("assets:\n  p1: {template: pump}\n  p2: {template: pump, span: [1, 2]}", changes)).tags
    assert (tags["p1.flow"].address, tags["p1.flow"].range) == ("nsu=urn:skid;s=Skid.p1.Flow", (0, 10))
    assert tags["p2.flow"].range == (1, 2)


def test_an_asset_may_have_a_connection_of_its_own(skid):
    own = '    connections:\n      ${asset}: {type: opcua, url: "opc.tcp://${node}"}\n    tags:\n'
    changes = {"    tags:\n": own, 'plc, address: "nsu=urn:skid;s=${node}.Dose': '"${asset}", address: "s=D'}
    config = load(skid(TWO, changes))
    assert config.connections[config.tags["p2.dose"].connection].endpoint == "opc.tcp://Pump2:4840"


@pytest.mark.parametrize(
    ("text", "number", "anything"),
    [("0042", 42, "0042"), ("1,5", 1.5, 1.5), ("1e3", 1000, 1000), ("1 300", 1300, "1 300"), ("7", 7, 7)],
)
def test_a_cell_is_what_the_setting_takes(skid, text, number, anything):
    changes = {"${maxDose}": "${x}", "l/h": '"${x}"', **step('{type: set, values: "${x}"}')}
    config = load(skid(cell(text), changes))
    assert config.functions["p1_set_dose"].limits.max == number
    assert config.tags["p1.flow"].unit == text
    assert config.pipelines["p1-low"].nodes["step"].values.value(None, {}.get) == anything


@pytest.mark.parametrize(("text", "cause"), [("1,500", "could mean two things"), ("5 kg", "is not a number")])
def test_a_cell_that_is_no_clear_number_is_refused_at_its_row(errors, text, cause):
    [error] = errors(cell(text), {"${maxDose}": "${x}"})
    assert error.startswith("pumps.csv:2 assets.p1.x: ") and cause in error
    assert error.endswith("(in functions.p1_set_dose.limits.max, from skid.yaml:11)")


AWKWARD = [
    "{{ 7 * 7 }}",
    "{% if 1 %}",
    "a' or 'b",
    'a" ~ "b',
    "\\",
    "${node}",
    "$${node} ${{ ${",
    "[1, 2]",
    "a: b",
    "#}",
    "null",
]


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text_wherever_it_goes_and_in_the_expanded_file(skid, folder, text):
    values = """{whole: "${x}", among: "<${x}> {{ 1 }}", single: "{{ '${x}' }}", double: '{{ "${x}" }}',
                 nested: "{{ {'a': {'b': 1}}.a.b }}{# ${x} #}{{ {'a': {'b': 1}}.a.b ~ '${x}' }}"}"""
    report = check_file(skid(cell(text), step(f"{{type: set, values: {values}}}") | {"l/h": '"${x}"'}))
    again = load(folder.write("flat.yaml", flattened(report.document, report.config)))
    for config in (report.config, again):
        assert config.tags["p1.flow"].unit == text
        assert config.pipelines["p1-low"].nodes["step"].values.value(None, {}.get) == {
            **dict.fromkeys(["whole", "single", "double"], text),
            "among": f"<{text}> 1",
            "nested": f"11{text}",
        }


@pytest.mark.parametrize(("text", "result"), [("1,5", 2.25), ("-3", 9), ("0042", 1764), ("TRUE", 1)])
def test_a_number_goes_into_an_expression_as_that_number(skid, text, result):
    condition = step_of(skid(cell(text), step('{type: condition, if: "${x} ** 2"}')))
    assert condition.test.value(None, {}.get) == result


@pytest.mark.parametrize(
    "assets", [cell("1 or true"), "assets:\n  p1: {template: pump, node: a, x: 1 or true}"]
)
@pytest.mark.parametrize("code", ["${x}", "2 > ${x}", "{{ 2 > ${x} }}"])
def test_text_is_never_code(errors, assets, code):
    [error] = errors(assets, step(f'{{type: condition, if: "{code}"}}'))
    assert "assets.p1.x" in error and "put quotes round the placeholder: '${x}'" in error


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("*", {'["${asset}.flow"]': '["${asset}.${x}"]'}),
        ("p?.flow", {'["${asset}.flow"]': '"${x}"'}),
        ("#", {'plc, address: "nsu=urn:skid;s=${node}.Flow"': 'broker, address: "skid/${x}"'}),
        ("{n}", {'plc, address: "nsu=urn:skid;s=${node}.Flow"': 'broker, address: "skid/${x}/flow"'}),
    ],
)
def test_a_value_is_never_a_wildcard(errors, text, changes):
    [error] = errors(cell(text), changes)
    assert "in ${x} would be a wildcard here" in error


def test_a_plain_dollar_and_brace_is_written_with_two_dollars(skid):
    notify = step_of(skid(TWO, step('{type: end, outcome: "$${asset} of ${asset}: ${{ 5 }}"}')))
    assert notify.outcome.text(None, {}.get) == "${asset} of p1: $5"


@pytest.mark.parametrize(("glob", "other"), [("${asset}*", "p10"), ("${asset}.*", "p1.a"), ("*.flow", "p2")])
def test_a_glob_may_not_reach_another_asset(errors, glob, other):
    assets = f"assets:\n  p1: {{template: pump, node: A}}\n  {other}: {{template: pump, node: B}}"
    changes = {
        '["${asset}.flow"]': f'["{glob}"]',
        "${asset}_set_dose:": "set_${node}:",
        '"${asset}_set_dose"': "",
    }
    [error] = errors(assets, changes)
    assert error.startswith("skid.yaml:17 pipelines.p1-low.trigger.tags[0]: ")
    assert f"of the asset {other};" in error


def test_a_glob_that_stays_within_its_asset_is_taken(skid):
    assert len(load(skid(MANY, {'["${asset}.flow"]': '["${asset}.*"]'})).pipelines) == 60


def test_a_parameter_may_name_another_asset(skid):
    assets = TWO.replace("Pump1", "Pump1, x: p2").replace("Pump2", "Pump2, x: p1")
    config = load(skid(assets, {'["${asset}.flow"]': '["${x}.flow"]'}))
    assert config.pipelines["p1-low"].trigger.tags == ["p2.flow"]


def test_two_assets_may_not_be_one_machine(errors):
    assert errors(MANY.replace("Pump7\n", "Pump3\n")) == [
        "pumps.csv:8 assets.p7: every tag has the same address as in the asset p3; "
        "give each its own machine, or declare the tags that they share outside the template"
    ]


def test_two_assets_may_read_one_variable_but_not_write_it(skid, errors):
    assert len(load(skid(TWO, {"${node}.Flow": "Header"})).tags) == 4
    [error] = errors(TWO, {"${node}.Dose": "Dose"})
    assert "assets.p2: writes p2.dose at the same address as the asset p1 writes p1.dose" in error


@pytest.mark.parametrize(
    ("assets", "changes", "told"),
    [
        (
            MANY,
            {"unit: l/h": "unti: l/h"},
            "skid.yaml:9 tags.p1.flow.unti: unknown key; did you mean 'unit'? "
            "(for assets p1, p2, p3 and 57 more)",
        ),
        (
            MANY,
            {'tag: "${asset}.dose"': 'tag: "${asset}.dos"'},
            "skid.yaml:11 functions.p1_set_dose.tag: there is no tag 'p1.dos'; did you mean 'p1.dose'? "
            "(for assets p1, p2, p3 and 57 more)",
        ),
        (
            MANY,
            {"${maxDose}": "${maxdose}"},
            "skid.yaml:11 templates.pump.functions.${asset}_set_dose.limits.max: "
            "unknown placeholder ${maxdose}; did you mean ${maxDose}?",
        ),
        (MANY, {"${maxDose}": "${maxDose + 1}"}, "a placeholder holds only a name, as in ${node}"),
        (
            MANY,
            {'"${maxDose}"': "${maxDose}"},
            "skid.yaml:11 : not valid YAML (did not find expected ',' or '}'): between",
        ),
        (MANY, {"l/h": "°C, labels: [${node}]"}, "text with a placeholder needs quotes"),
        (
            MANY,
            {'tag: "${asset}.dose"': "tag: p1.dose"},
            "skid.yaml:11 functions.p2_set_dose.tag: every copy would use 'p1.dose' of the asset p1",
        ),
        (
            MANY,
            {'["${asset}_set_dose"]': "[p1_set_dose]"},
            "every copy would use 'p1_set_dose' of the asset p1",
        ),
        (MANY, {"runAs: ${asset}": "runAs: p1"}, "every copy would use 'p1 agent' of the asset p1"),
        (
            MANY,
            {"    functions:": """      ${asset}.f: {expr: '$tags["p1.flow"].value'}\n    functions:"""},
            "skid.yaml:10 tags.p2.f.expr: every copy would use 'p1.flow' of the asset p1",
        ),
        *(
            (
                MANY,
                {f"${{node}}.{member}": f"Pump7.{member}"},
                f"templates.pump.tags.${{asset}}.{member.lower()}.address: "
                "every copy would use this address, which names Pump7 of the asset p7; write ${node}",
            )
            for member in ("Flow", "Dose")
        ),
        (
            TWO,
            {'"${maxDose}"': "5"},
            "skid.yaml:22 assets.p2.maxDose: would have no effect, since the template pump has no ${maxDose}",
        ),
        (MANY, {"    roles:": "    role:"}, "templates.pump.role: unknown section; did you mean 'roles'?"),
        (
            MANY,
            {"${asset} agent:": "agent:", "runAs: ${asset} agent": "description: x"},
            "skid.yaml:13 templates.pump.roles.agent: the asset p2 gives this role, and so does the asset p1",
        ),
        (
            TWO + "tags:\n  p2.flow: {connection: plc, address: i=5}",
            {},
            "skid.yaml:22 assets.p2: gives the tag 'p2.flow' (skid.yaml:9), and so does skid.yaml:24",
        ),
        (
            MANY.replace("node", "nod"),
            {},
            "pumps.csv:2 assets.p1.nod: the template pump has no such parameter; did you mean 'node'?",
        ),
        (
            MANY.replace("Pump9\n", "\n"),
            {},
            "pumps.csv:10 assets.p9.node: is required by the template pump; give it",
        ),
        (
            MANY.replace("pump,", "pmp,"),
            {},
            "there is no template 'pmp'; did you mean 'pump'? (also assets p2, p3, p4 and 56 more)",
        ),
        (MANY.replace("template", "templte"), {}, "it needs the columns asset and template"),
        (MANY.replace("p9,", "p*,"), {}, "pumps.csv:10 assets.p*: an asset's name goes into other names"),
        (
            TWO.replace("Pump2", "[a]"),
            {},
            "assets.p2.node: the template pump puts it in text, so it cannot be a list",
        ),
        (TWO.replace("maxDose: 3", "maxDose: -3"), {}, "skid.yaml:22 assets.p2.maxDose: "),
    ],
)
def test_one_slip_gives_one_error_at_its_cause(errors, assets, changes, told):
    [error] = errors(assets, changes)
    assert told in error


@pytest.mark.parametrize("shared", ["Pump10.Flow", "MainPump1", "Flow"])
def test_an_address_that_only_resembles_an_assets_may_be_shared(skid, shared):
    assert load(skid(TWO, {"${node}.Flow": shared})).tags["p2.flow"].address.endswith(shared)


def test_a_shared_address_may_begin_with_what_all_assets_have_in_common(skid):
    changes = {"${node}.Dose": "${x}.${node}.Dose", "${node}.Flow": "plain.Header"}
    assert len(load(skid(TWO, changes)).tags) == 4


def test_a_template_in_a_broken_file_is_not_also_called_missing(folder):
    folder.write("pump.yaml", SKID.replace('"${maxDose}"', "${maxDose}"))
    [error] = folder.errors(path=folder.write("skid.yaml", f"include: pump.yaml\n{TWO}"))
    assert "not valid YAML" in error


def test_bad_values_are_told_row_by_row_but_not_without_end(errors):
    rows = "".join(f"p{n},pump,Pump{n},{n} kg\n" for n in range(1, 60))
    found = errors(f"asset,template,node,maxDose\np0,pump,Pump0,1\n{rows}")
    assert [error.split()[0] for error in found] == [f"pumps.csv:{row}" for row in range(3, 8)]
    assert found[-1].endswith("(also assets p6, p7, p8 and 51 more)")


def test_a_warning_and_a_figure_are_told_once(skid):
    account = "accounts: {a: {baseUrl: 'http://127.0.0.1:9', models: [m], dailyTokens: 1000}}\ntemplates:"
    agent = "{type: ai.agent, model: a/m, toolFunctionIDs: ['${asset}_set_dose']}"
    report = check_file(skid(MANY, {"templates:": account, **step(agent)}))
    assert report.errors == []
    [warning] = [warning for warning in report.warnings if "deny" in warning.message]
    assert warning.place.line == 20 and warning.message.endswith("(for assets p1, p2, p3 and 57 more)")
    [(name, figure)] = report.model_calls_in_short()
    assert name == "${asset}-low" and figure.endswith("for each of 60 assets")


def test_an_expansion_is_refused_before_it_is_made_if_it_is_too_large(errors):
    assets = "assets:\n" + "".join(f"  p{n}: {{template: pump, node: N{n}}}\n" for n in range(300))
    tracemalloc.start()
    try:
        [error] = errors(assets, {"x: plain": f"x: {'a' * 10_000}", "l/h": f'"{"${x}" * 100}"'})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100e6, "the copies take 300 MB"
    assert "their copies come to more than 64 MiB" in error


def test_the_expanded_file_means_the_same_from_another_folder(folder):
    more = textwrap.dedent(SKID[SKID.index("templates:") :]) + TWO
    more += "connections:\n  other: {type: opcua, url: 'opc.tcp://b', serverCertificate: b.der}"
    report = check_file(folder.example(more))
    again = load(folder.write("elsewhere/flat.yaml", flattened(report.document, report.config)))
    assert again.assets == {name: replace(each, template=name) for name, each in report.config.assets.items()}
    for section in type(again).model_fields.keys() - {"path", "digest", "assets"}:
        assert getattr(again, section) == getattr(report.config, section)


def test_an_editor_takes_placeholders_for_numbers_durations_and_choices_and_still_flags_slips():
    editor = jsonschema.Draft202012Validator(json_schema())
    text = (SKID + TWO).replace("below: 1", 'below: "${x}", onDelay: "${x}s"')
    text = text.replace(
        "unit: l/h", 'range: "${x}", bit: "${x}", scale: "${x}", events: "${x}", dataType: "${x}"'
    )
    editor.validate(yaml.safe_load(text))
    for old, new in [
        ("below", "bellow"),
        ('"${x}s"', "5"),
        ('dataType: "${x}"', "dataType: x"),
        ("template: pump,", ""),
    ]:
        assert not editor.is_valid(yaml.safe_load(text.replace(old, new)))
