"""A buffer that is read back from its log must be the buffer that was never stopped."""

import math
import random

import pytest

from connectors.contract import Sample, Tag
from gateway.core.failure import Failure
from gateway.core.message import Message, Origin
from gateway.nodes.buffer import window_log
from gateway.nodes.buffer.settings import BufferSettings
from support.virtual_host import VirtualHost

TAGS = [Tag(f"t{n}", "t", "°C", {"line": f"l{n % 3}"}) for n in range(12)]
VALUES = [None, 1, 1.0, -2.5, 1 / 3, 10**30, True, "on", {"a": 1, "b": {"c": "x"}}, [1, 2]]
SHAPES = [
    {"window": "20s"},
    {"window": "20s", "emit": "samples", "maxBytes": 9000},
    {"window": "20s", "slide": "4s", "by": "trigger.tag"},
    {"window": "20s", "slide": "5s", "emit": "samples", "align": True, "maxCount": 70},
    {"maxCount": 7, "by": "trigger.labels.line"},
    {"window": "3s", "by": "trigger.tag", "emitEmpty": True},
]


def buffered(shape, after=None):
    host = VirtualHost("held")
    return host.host(
        BufferSettings.model_validate({"type": "buffer", **shape}).build(host, None), after=after
    )


def any_message(chance, now):
    value = chance.choice(VALUES) if chance.random() < 0.3 else chance.gauss(50, 5)
    quality, cause = (
        ("bad", "broken") if value is None else (chance.choice(["good", "good", "uncertain"]), None)
    )
    time, is_old = now.wall - chance.random(), chance.random() < 0.1
    sample = Sample(chance.choice(TAGS), value, quality, time, now.wall - 1e-4 / 3, is_old, cause=cause)
    message = Message("trigger", sample, Origin(now, is_old, chance.random() < 0.1))
    return chance.choice(
        [
            message,
            message,
            message.then("check", sample, outcome="true"),
            message.then("set", {"twice": [value, value]}, {"note": 1}, variables={"limit": 3}),
            Message(
                "trigger", message.storable().result | {"state": "raised"}, Origin(now, ceiling="shadow")
            ),
        ]
    )


def play(host, chance, messages):
    for _ in range(messages):
        if output := host.step.process(any_message(chance, host.now), host.now):
            host.messages.append(output)
        host.advance(chance.choice([0, 0, 0.125, 0.5]))
        if chance.random() < 0.2:
            host.commit()


def sent(host):
    """A restart makes old news of everything, and counts as time with the link down."""
    for message in host.messages:
        message.result.pop("linkDownSeconds")
    return [
        (m.result, m.origin.retained, m.origin.ceiling, m.variables, m.previous and m.previous.storable())
        for m in host.messages
        if m.result["count"]
    ]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("longest", [math.inf, 6000])
def test_a_crash_after_any_commit_changes_no_output(shape, longest, monkeypatch):
    monkeypatch.setattr(window_log, "LONGEST_LOG", longest)
    logs = []
    for seed in range(12):
        chance, before = random.Random(seed), buffered(shape)
        play(before, chance, chance.randrange(20, 300))
        while before.explain().startswith("Empty"):  # an empty window is not kept
            play(before, chance, 1)
        after = buffered(shape, after=before)
        logs.append(len(before.log))
        before.messages.clear()
        for host in before, after:
            for _ in range(40 if "maxCount" in shape else 0):
                play(host, random.Random(_), 1)
            host.advance(30)
        assert sent(after) == sent(before) != []
    assert max(logs) > 2


def test_the_log_is_bounded_while_a_window_stays_open(monkeypatch):
    monkeypatch.setattr(window_log, "LONGEST_LOG", 20_000)
    host, chance = buffered({"window": "24h"}), random.Random(1)
    for _ in range(30):
        play(host, chance, 100)
        assert sum(map(len, host.log[1:])) < 30_000


def test_what_follows_a_lost_entry_is_not_given_to_the_wrong_tag():
    shape, before = {"window": "1m"}, buffered({"window": "1m"})
    for tag in TAGS[:4]:
        before.step.process(Message.of_sample(Sample(tag, 1, "good", 0, 0), before.now), before.now)
        before.commit()
    del before.log[2]
    after = buffered(shape)
    with pytest.raises(Failure, match="lost"):
        after.step.replay(iter(before.log), after.now)
    after.step.start(after.now)
    after.advance(60)
    assert list(after.take()[0]["tags"]) == ["t0", "t1"]
