import pytest

from gateway.config.check_report import check_file

AGENT = "type: ai.agent, model: llm-prod/claude-sonnet-5-6, maxIterations: 2"
WRITE = "w: {type: tool, function: set_oven, inputs: {value: 170}, writeMode: allow}"
OVEN = "{type: sample, tags: ['oven.*']}"
SAMPLES = "{type: sample, tags: [moisture]}"


@pytest.fixture
def reviewed(folder, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")

    def reviewed(nodes, trigger="{type: manual}"):
        result = check_file(
            folder.example(
                f"pipelines: {{p: {{runAs: Oven Automation, trigger: {trigger}, nodes: {{{nodes}}}}}}}"
            )
        )
        assert result.errors == []
        return result

    return reviewed


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (f"a: {{{AGENT}, toolFunctionIDs: [set_oven]}}", "under `deny` the model will not be offered it"),
        ("w: {type: tool, function: set_oven, inputs: {value: 170}}", "always be refused"),
        (
            f"a: {{{AGENT}, toolFunctionIDs: [set_oven], writeMode: allow}}",
            "a model's decision reaches set_oven",
        ),
        (f"a: {{{AGENT}, next: w}}, {WRITE}", "the answer of a reaches set_oven with no review"),
        (f"a: {{{AGENT}, next: r}}, r: {{type: review, next: {{timeout: w}}}}, {WRITE}", "with no review"),
        (f"a: {{{AGENT}, next: [r, w]}}, r: {{type: review, next: w}}, {WRITE}", "with no review"),
        (f"a: {{{AGENT}, next: r}}, r: {{type: review, next: w}}, {WRITE}", None),
        (WRITE, None),
        (
            "t: {type: tool, function: read_oven, pick: {v: oven.temp.value}}",
            """write '["oven.temp"].value'""",
        ),
        ("""t: {type: tool, function: read_oven, pick: {v: '["oven.temp"].value'}}""", None),
    ],
)
def test_warnings(reviewed, nodes, expected):
    warnings = reviewed(nodes).warnings
    assert [expected in warning.message for warning in warnings] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("trigger", "nodes", "calls"),
    [
        (SAMPLES, f"a: {{{AGENT}}}", None),
        (SAMPLES, f"t: {{type: throttle, interval: 10m, next: a}}, a: {{{AGENT}}}", 12),
        (SAMPLES, f"t: {{type: throttle, interval: 10m, by: trigger.tag, next: a}}, a: {{{AGENT}}}", 12),
        (SAMPLES, f"t: {{type: throttle, interval: 10m, by: trigger.value, next: a}}, a: {{{AGENT}}}", None),
        (OVEN, f"b: {{type: buffer, window: 10m, by: trigger.tag, next: a}}, a: {{{AGENT}}}", 36),
        (OVEN, f"b: {{type: buffer, cron: '0 6 * * *', by: trigger.labels.x, next: a}}, a: {{{AGENT}}}", 6),
        (
            SAMPLES,
            f"b: {{type: buffer, window: 1m, next: [a, c]}}, a: {{{AGENT}, next: c}}, c: {{{AGENT}}}",
            360,
        ),
        ("{type: schedule, every: 30m}", f"a: {{{AGENT}, next: b, onError: b}}, b: {{{AGENT}}}", 8),
        ("{type: silence, tags: ['oven.*'], for: 1h, send: raised}", f"a: {{{AGENT}}}", 6),
        ("{type: silence, tags: [field], for: 1h}", f"a: {{{AGENT}}}", None),
    ],
)
def test_worst_case_model_calls(reviewed, trigger, nodes, calls):
    result = reviewed(nodes, trigger)
    assert result.model_calls["p"].per_hour == calls
    assert ["nothing limits" in warning.message for warning in result.warnings] == ([] if calls else [True])


@pytest.mark.parametrize(
    ("tags", "settings", "warnings"),
    [
        ("field", "window: 1m, by: trigger.tag", ["b has no fixed number of groups, so put a `throttle`"]),
        ("moisture", "maxCount: 9", ["b can close as often as messages come"]),
        (
            "moisture",
            """batch: '$tags["oven.auto"].value'""",
            ["add it to the trigger's tags", "b can close"],
        ),
        ("'oven.*'", """batch: '$tags["oven.auto"].value'""", ["b can close"]),
    ],
)
def test_a_buffer_that_is_there_is_not_asked_for(reviewed, tags, settings, warnings):
    result = reviewed(
        f"b: {{type: buffer, {settings}, next: a}}, a: {{{AGENT}}}", f"{{type: sample, tags: [{tags}]}}"
    )
    assert len(result.warnings) == len(warnings)
    assert all(any(text in warning.message for warning in result.warnings) for text in warnings)


def test_an_overlap_on_what_may_be_another_broker_is_a_warning(folder):
    more = """
        connections: {site: {type: mqtt, url: "mqtt://site.example"}}
        tags: {valve: {connection: site, address: valve, commandTopic: out/valve}}
        """
    assert any("same broker or bridged" in each.message for each in check_file(folder.example(more)).warnings)
