"""A buffer for each tag, which summarises samples many at a time, against one that takes each as it comes."""

import random

import pytest

from support.buffers import FedBuffer

NOT_FIXED_BY_TAG = "trigger.tag if trigger.quality else 0"
ODDITIES = [
    {"value": None},
    {"value": "off"},
    {"value": 1e200},
    {"value": [1.5, 2.5]},
    {"quality": "uncertain"},
    {"age": 0.0},
    {"age": 0.08},
    {"age": 0.7},
    {"age": 9.0},
    {"replayed": True},
    {"retained": True},
    {"historical": True},
    {"initial": True},
    {"withheld": True},
]


def played(shape, by, seed):
    host, chance, said = FedBuffer(**shape, by=by), random.Random(seed), []
    upsets = [
        host.commit,
        host.reload,
        lambda: host.restart(3, crash=True),
        lambda: host.set_clock(7),
        lambda: host.step.forget(["level"], host.now),
        lambda: said.append(host.explain()),
    ]
    host.send("recipe", 1)
    behind = 0.0
    for _ in range(1500):
        name, luck = chance.choice(["level", "code"]), chance.random()
        usual = {"value": chance.uniform(-5, 5) if name == "level" else chance.randrange(4), "age": 0.01}
        if chance.random() < 0.05:  # held up on the way
            usual["age"] = chance.uniform(0, 0.5)
            host.advance(usual["age"])
        if chance.random() < 0.01:  # a backlog, which then drains
            host.advance(behind := chance.uniform(1, 25))
        behind = max(behind - chance.uniform(0, 1), 0.0)
        usual["age"] += behind
        host.now = host.now.after(chance.choice([0, 0.2]))  # ahead of any timer that falls due
        host.send(name, **usual | (chance.choice(ODDITIES) if luck < 0.04 else {}))
        if luck > 0.99:
            chance.choice(upsets)()
        if luck > 0.98:
            host.send("recipe", chance.randrange(3))
        host.advance(chance.choice([0, 0.05]))
    return said, [(message.result, message.origin, message.previous) for message in host.messages]


@pytest.mark.parametrize(
    "shape",
    [
        {"window": "20s"},
        {"window": "30s", "slide": "10s", "align": True},
        {"window": "20s", "maxBytes": 400},
        {"cron": "* * * * *"},
        {"batch": '$tags["recipe"].value'},
    ],
    ids=str,
)
def test_they_send_and_say_exactly_the_same(shape):
    said, sent = played(shape, "trigger.tag", seed=1)
    assert len(sent) > 4
    assert repr((said, sent)) == repr(played(shape, NOT_FIXED_BY_TAG, seed=1))
