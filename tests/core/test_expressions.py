import re

import pytest

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.expressions import Expression, Template
from gateway.core.failure import Failure
from gateway.core.message import SAMPLE_FIELDS, Message, plain
from gateway.core.shapes import Shape

SAMPLE = Sample(Tag("oven.temp", "oven.temp", "°C", {"asset": "oven"}), 181.5, "good", 1.7e9, 1.7e9 + 0.25)
TAGS = {"oven.temp": SAMPLE}.get
MESSAGE = Message.of_sample(SAMPLE, Instant(0, 0)).then(
    "triage",
    {"fault": "{{ 6 * 7 }}", "items": [1, 2], "level": "90"},
    {"usage": {"costUsd": 0.5}},
    variables={"x": 3},
)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("trigger.value", 181.5),
        ("trigger.labels.asset", "oven"),
        ("trigger.received", "2023-11-14T22:13:20.250000Z"),
        ('$tags["oven.temp"].value > 180', True),
        ("$input[0].result.items", [1, 2]),
        ('$node["triage"]._metadata.usage.costUsd', 0.5),
        ('$node["trigger"].result.unit', "°C"),
        ("$vars.x + 1", 4),
        ("'$vars' ~ \"$x\"", "$vars$x"),
        ("{{ triage.level | float }}", 90.0),
        ("triage.fault | int(-1)", -1),
        ("triage.absent | default(7)", 7),
        ("[trigger][0]", plain(SAMPLE)),
    ],
)
def test_an_expression_keeps_its_type(source, expected):
    value = Expression(source).value(MESSAGE, TAGS)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("triage.absent", "no field 'absent', only: fault, items, level"),
        ("[triage.absent]", "no field 'absent'"),
        ("trigger.valu == 1", "no field 'valu'"),
        ('$tags["gone"].value', "no tag 'gone'"),
        ("$item", r"'\$item' is undefined"),
        ("triage.level > 100", "cannot compare text with a number"),
        ("triage.fault | float", "not a finite number"),
        ("1e308 * 10", "not a finite number"),
        ("(0 - 4) ** 0.5", "not a real number"),
        ("triage.fault.__class__", "unsafe"),
        ("triage.items.append(3)", "unsafe"),
        ("trigger.tag.upper", "not a value"),
    ],
)
def test_an_expression_fails_naming_the_cause(source, cause):
    with pytest.raises(Failure, match=cause):
        Expression(source).value(MESSAGE, TAGS)


@pytest.mark.parametrize(
    "source",
    [
        "@a * 0.9 + 3",
        "@b - @a / @b",
        "[@b, @a] | max | round(1) if @a is number and @b != '4' else none",
        "$tags.a.value in [1, 2.5]",
    ],
)
def test_a_function_of_values_gives_what_the_expression_does(source):
    expression = Expression(re.sub(r"@(\w)", r'$tags["\1"].value', source))
    for values in ({"a": 2.5, "b": 4}, {"a": -1, "b": 0.25}):
        samples = {name: Sample(Tag(name, name), value, "good", 0, 0) for name, value in values.items()}
        in_order = map(values.get, expression.keys_of("$tags"))
        assert expression.of_tag_values(*in_order) == expression.value(None, samples.get)


@pytest.mark.parametrize(
    "source",
    [
        "@ + $vars.x",
        "@ > 1 and @age > 5",
        "@ if @quality == 'good' else 0",
        "@ + $tags['a'].value + trigger.value",
        "@ | center(@)",
        "[@, 2] | random",
        "range(@) | sum",
    ],
)
def test_there_is_no_function_of_values_where_more_is_read_or_a_budget_is_needed(source):
    def written_for(sample):
        return Expression(re.sub(r"@(\w*)", lambda field: f"{sample}.{field[1] or 'value'}", source))

    assert written_for("trigger").of_trigger_value is None
    assert written_for("$tags['b']").of_tag_values is None


def test_a_tag_that_is_spelled_two_ways_is_never_taken_for_two():
    assert Expression("$tags.a.value + $tags['a'].value").of_tag_values is None


def test_data_is_never_a_template():
    assert Template("Fault: {{ triage.fault }}").value(MESSAGE, TAGS) == "Fault: {{ 6 * 7 }}"


def test_text_shows_values_as_json_and_leaves_dollars_alone():
    template = Template(
        "It's $5: {{ triage.items }} {{ true }} {% for i in triage.items %}{{ $vars.x * i }}{% endfor %}"
    )
    assert template.value(MESSAGE, TAGS) == "It's $5: [1,2] true 36"


def test_only_inserted_values_are_escaped():
    assert Template("a/{{ 'b/c' }}").text(MESSAGE, TAGS, insert=lambda v: v.replace("/", "_")) == "a/b_c"


def test_a_yaml_block_of_one_expression_keeps_its_type():
    assert Template("{{ $vars.x }}\n").value(MESSAGE, TAGS) == 3


@pytest.mark.parametrize("source", ["{{ 1 + }}", "{{ x | nofilter }}", "{% include 'x' %}"])
def test_a_bad_template_fails_when_compiled(source):
    with pytest.raises(ValueError, match=r"cannot read|cannot load"):
        Template(source)


def test_it_says_which_tags_it_reads():
    literal, computed = Expression('$tags["a"].value and $tags.b.value'), Expression("$tags[$value].value")
    assert (literal.keys_of("$tags"), literal.computes_keys_of("$tags")) == (["a", "b"], False)
    assert computed.computes_keys_of("$tags")


def test_a_shape_fills_templates_at_any_depth():
    shape = Shape({"a": ["{{ $vars.x }}", 1], "b": {"c": 'say "{{ trigger.tag }}"'}})
    assert shape.value(MESSAGE, TAGS) == {"a": [3, 1], "b": {"c": 'say "oven.temp"'}}


def test_expressions_see_the_same_sample_as_json_does():
    assert {name: field(SAMPLE) for name, field in SAMPLE_FIELDS.items()} == plain(SAMPLE)


def of_flags(source, **values):
    samples = {name: Sample(Tag(name, name), value, "good", 0, 0) for name, value in values.items()}
    return Expression(re.sub(r"\b([ab])\b", r"$tags.\1.value", source)).value(None, samples.get)


@pytest.mark.parametrize("off", ["false", "OFF", "0", " False"])
@pytest.mark.parametrize("on", ["true", "On", "1"])
def test_text_that_spells_a_boolean_counts_as_that(off, on):
    sources = ["a and b", "b and a", "not a", "not b", "a or a", "a or b", "1 if a else 2", "a == false"]
    assert [of_flags(each, a=off, b=on) for each in sources] == [
        False,
        False,
        True,
        False,
        False,
        True,
        2,
        True,
    ]


def test_select_counts_text_that_spells_a_boolean_as_that():
    assert of_flags("[a, b] | select | list", a="OFF", b="ON") == ["ON"]
    assert of_flags('[a, b] | rejectattr("runs") | length', a={"runs": "0"}, b={"runs": "1"}) == 1


def test_other_text_and_a_fallback_text_are_as_in_jinja():
    assert [of_flags('a or "unknown"', a=each) for each in ("OFF", "")] == ["OFF", "unknown"]
    assert [of_flags("not a", a=each) for each in ("E42", "")] == [False, True]


@pytest.mark.parametrize(
    ("source", "b", "expected"),
    [
        ("a > 200 or b", True, True),
        ("a > 200 and b", False, False),
        ("not (a > 200 or b)", "on", False),
        ("(a > 200 and b) or not b", False, True),
        ("a > 200 or a < 0 or b", True, True),
        ("a > 200 or b", False, None),
        ("a > 200 and b", True, None),
        ("a > 200 or b", "some text", None),
        ("(a > 200 and b) or a < 0", False, None),
    ],
)
def test_one_side_of_and_or_can_decide_without_the_other_in_either_order(source, b, expected):
    if expected is None:
        with pytest.raises(Failure, match="null"):
            of_flags(source, a=None, b=b)
    else:
        assert of_flags(source, a=None, b=b) is expected


@pytest.mark.parametrize("test", ['== "Bad"', '!= "ok"', 'in ["bad", "Uncertain"]', "== true"])
def test_a_quality_that_does_not_exist_is_refused(test):
    with pytest.raises(ValueError, match="a quality is"):
        Expression(f'$tags["a"].quality {test}')
