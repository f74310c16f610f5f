"""What `check` says of calculated tags, and of the time in expressions."""

import pytest

from gateway.config.load import load
from gateway.config.problems import ConfigError
from support.calculating import PLANT, tags
from support.gateway import write_config

WRITE = "functions:\n  f: {type: write, limits: {min: 0, max: 1}, %s}\n"
GUARD = WRITE % "tag: sp, interlocks: [$tags.c.value]"


def errors(folder, text, plant=PLANT):
    with pytest.raises(ConfigError) as raised:
        load(write_config(folder, plant + text))
    return [problem.message for problem in raised.value.problems]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (tags(c="@d", d="@e + @a", e="@c"), "from itself: c reads d reads e reads c"),
        (tags(c=("@a", "integral: 1h", "reset: {if: '@c > 9'}")), "from itself: c reads c"),
        (tags(c="@daetd"), "there is no tag 'daetd'; did you mean 'dated'"),
        (tags(c="$tags[@m].value"), "name each tag outright"),
        (tags(c="trigger.value"), "trigger means nothing here"),
        (tags(c=("@a", "connection: plc")), "a tag with `expr` has no connection"),
        (tags(c=("@a", "maxAge: 1m")), "give its inputs one"),
        (tags(c=("@a", "mean: 1m", "max: 1m")), "give only one of"),
        (tags(c=("@a", "counter: true", "rate: 1m")), "give only one of"),
        (tags(c=("@a", "rate: 1m", "wrapsAt: 100")), "`wrapsAt` goes with `counter`"),
        (tags(c=("@a", "heldFor: ")), "has no value"),
        (tags(c=("@a", "reset: {cron: '0 6 * * *'}")), "`reset` goes with `integral`"),
        (tags(c=("@a", "integral: 1h", "reset: {cron: '0 25 * * *'}")), "cannot read '0 25 * * *'"),
        ("  c: {exp: $tags.a.value}\n", "did you mean 'expr'"),
        ("  e: {connection: plc, address: i=2253, events: true}\n" + tags(c="@e"), "e carries events"),
        (tags(c="@a") + WRITE % "tag: c", "c cannot be written: it is calculated"),
        (tags(c="@a") + WRITE % "tag: sp, readBack: {tag: c}", "only a device's own tag will do"),
        (tags(c="@d", d="@m") + GUARD, "it is calculated from m, and it keeps its last value"),
        (tags(c="@field/x") + GUARD, "calculated from field/x, and it has no entry of its own"),
        (tags(c=("@a", "integral: 1h", "reset: {if: '@m'}")) + GUARD, "it is calculated from m"),
        (
            tags(c="@d", d="@a") + GUARD + "  beat: {type: heartbeat, tag: a}\n",
            "the guard of f reads the addr",
        ),
        (tags(c="@n") + GUARD + "  say: {type: publish, connection: broker, topic: n}\n", "a guard reads"),
        (WRITE % "tag: sp, expect: {if: '$tags.a.age < 5', within: 1m}", "cannot use the time"),
        (
            "functions:\n  f: {type: publish, connection: broker, topic: '{{ $now }}'}\n",
            "the time could change",
        ),
    ],
)
def test_a_mistake_gives_one_error_that_names_it(tmp_path, text, error):
    [found] = errors(tmp_path, text)
    assert error in found


@pytest.mark.parametrize(
    ("connection", "more", "error"),
    [
        ("type: mqtt", "forwardTopics: [n]", "n, which the guard of f reads"),
        ("type: opcua", "liveWhen: $tags.c.value", "only a device's own tag will do"),
        ("type: opcua", "liveWhen: $tags.a.age < 5", "cannot use the time"),
    ],
)
def test_a_connection_is_checked_against_them(tmp_path, connection, more, error):
    [found] = errors(tmp_path, tags(c="@n") + GUARD, PLANT.replace(connection, f"{connection}, {more}"))
    assert error in found


def test_a_tag_list_takes_them_beside_the_tags_of_devices(tmp_path):
    (tmp_path / "tags.csv").write_text(
        "name,connection,address,expr,min,max,integral,reset.cron,Held For\n"
        "flow,plc,ns=2;s=F,,0,90,,,\n"
        'peak,,,"$tags[""flow""].value",,10m,,,\n'
        'volume,,,$tags.flow.value,0,500,1h,"0 6,18 * * *",\n'
        "steady,,,$tags.flow.value > 1,,,,,5m\n"
    )
    read = load(write_config(tmp_path, f"include: tags.csv\n{PLANT}")).tags
    assert (read["peak"].max, read["peak"].inputs, read["steady"].held_for) == (600, ["flow"], 300)
    assert (read["volume"].range, read["volume"].reset.cron) == ((0, 500), "0 6,18 * * *")
