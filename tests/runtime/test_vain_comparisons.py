"""People are told of a comparison that a tag's kind of value can never satisfy, since it silences alarms."""

import pytest

from support.virtual_gateway import on_virtual_time, pipeline


async def problems_after(site, rule, tag, values):
    await site.start(pipeline(f"{{type: threshold, {rule}}}", done="{type: end}"))
    site.gateway.faults.keep_looking(site.gateway.timers, site.loop.now())
    for value in values:
        await site.send(tag, value)
        await site.wait(20)
    return site.problems()


@pytest.mark.parametrize(
    ("rule", "tag", "value", "words"),
    [
        ("""if: '$tags.word.value == "Manual"'""", "word", 1, "word gives 1, which can never equal 'Manual'"),
        ("""tags: plain, above: 5, while: '$tags["word"].value in ["A", "B"]'""", "word", 1, "equal 'A'"),
        ("""if: '"open" != $tags.plain.value'""", "plain", True, "plain gives true"),
        ("if: not $tags.plain.value", "plain", "stopped", "plain gives 'stopped', which counts as true"),
        ("if: $tags.plain.value and true", "plain", "closed", "plain gives 'closed', which counts as true"),
        ("if: '$tags.plain.value == 1'", "plain", "AUTO", "plain gives 'AUTO'"),
        ("if: '$tags.plain.value == true'", "plain", {"on": True}, "plain gives a mapping"),
        ("""if: '$tags.plain.value == "manual"'""", "plain", "MANUAL", "differ only in case"),
    ],
)
@on_virtual_time
async def test_it_is_a_problem_until_the_config_is_mended(site, rule, tag, value, words):
    assert words in (await problems_after(site, rule, tag, [value]))["comparisons"]
    await site.reload(pipeline("{type: sample, tags: plain}", done="{type: end}"))
    await site.wait(20)
    assert site.problems() == {}


@pytest.mark.parametrize(
    ("test", "tag", "values"),
    [
        ("== 2", "word", [1]),
        ('== "2"', "word", [1]),
        ('== "ERR"', "plain", [21.5]),
        ("== 5", "plain", [4, "ERR"]),
        ('== "manual"', "plain", ["auto"]),
        ('== "Manual"', "word", [None]),
        ('== "auto" or $tags.plain.value == "AUTO"', "plain", ["AUTO"]),
        ("and true", "plain", ["", "E42"]),
        ("and true", "plain", ["OFF"]),
    ],
)
@on_virtual_time
async def test_one_that_could_hold_is_none(site, test, tag, values):
    assert "comparisons" not in await problems_after(site, f"if: '$tags.{tag}.value {test}'", tag, values)
