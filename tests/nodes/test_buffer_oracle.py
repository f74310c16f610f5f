"""A buffer's figures against a brute-force count of what each tag held in each second."""

import random
import statistics
from collections import Counter, defaultdict
from datetime import datetime

import pytest

from support.buffers import FedBuffer
from support.virtual_host import MIDNIGHT

CHOICES = {
    "a.level": lambda chance: chance.uniform(-5, 5),
    "a.ripple": lambda chance: 1e9 + chance.randrange(100) / 8,
    "b.running": lambda chance: chance.random() < 0.5,
    "b.mode": lambda chance: chance.choice(["idle", "fill", "heat"]),
    "b.code": lambda chance: chance.randrange(4),
    "c.zones": lambda chance: [chance.uniform(0, 9) for _ in range(chance.randint(1, 3))],
    "c.either": lambda chance: chance.choice([chance.random(), chance.random(), [chance.random()]]),
}
RECIPE = '$tags["recipe"].value'
SHAPES = [
    {"window": "20s"},
    {"window": "20s", "align": True},
    {"window": "20s", "align": True, "emitEmpty": True, "maxCount": 6, "maxSteady": 99},
    {"window": "30s", "slide": "5s"},
    {"window": "30s", "slide": "10s", "align": True, "by": "trigger.labels.line"},
    {"window": "15s", "by": "trigger.tag"},
    {"cron": "* * * * *"},
    {"cron": "* * * * *", "by": "trigger.tag"},
    {"cron": "* * * * *", "by": RECIPE},
    {"maxCount": 6, "slideCount": 2, "maxSteady": 99},
    {"batch": RECIPE},
    {"batch": RECIPE, "by": "trigger.labels.line"},
]
CABLED_SHAPES = [
    *(shape for shape in SHAPES if "maxCount" not in shape and shape.get("by") != RECIPE),
    {"maxCount": 40, "maxSteady": 99},
    {"maxCount": 200, "slideCount": 20, "maxSteady": 99},
]


class Plant:
    """Plays random events, and writes down each second what every group could know."""

    def __init__(self, shape, seed):
        self.host, self.chance, self.by = FedBuffer(**shape), random.Random(seed), shape.get("by")
        self.second, self.recipe, self.held = 0, 1, {}
        self.record = defaultdict(dict)
        """By group and name, then by second."""

    def play(self, steps):
        chance = self.chance
        self.send("recipe", 1)
        for _ in range(steps):
            tag, luck = chance.choice(list(CHOICES)), chance.random()
            if luck < 0.7:
                self.send(tag, CHOICES[tag](chance), quality=chance.choice(["good", "good", "uncertain"]))
            elif luck < 0.78:
                self.send(tag, None)
            elif luck < 0.86:
                self.send(tag, CHOICES[tag](chance), withheld=True)
            elif luck < 0.88:
                self.host.step.forget([tag], self.host.now)
                self.held.pop(tag, None)
            elif luck < 0.94:
                self.recipe = chance.randrange(3)
                self.send("recipe", self.recipe)
            elif luck < 0.97:
                self.host.reload()
            else:
                self.restart()
            self.wait(chance.choice([0, 1, 1, 2, 5, 40]))

    def restart(self):
        away, crash = self.chance.choice([2, 9, 130]), self.chance.random() < 0.5
        self.send("recipe", self.recipe)  # a crash leaves the time since the last record in doubt
        self.host.restart(away, crash, power_cut=self.chance.random() < 0.5)
        self.second, self.held = self.second + away, {}
        self.send("recipe", self.recipe)

    def send(self, tag, value, withheld=False, **flags):
        self.host.send(tag, value, withheld=withheld, **flags)
        self.note(tag, None if withheld else value)

    def note(self, tag, value):
        group = {None: None, "trigger.tag": tag, "trigger.labels.line": tag[0], RECIPE: self.recipe}[self.by]
        self.held[tag] = group, value

    def wait(self, seconds):
        for second in range(self.second, self.second + seconds):
            for tag, (group, value) in self.held.items():
                if isinstance(value, list):
                    for index, element in enumerate(value):
                        self.record[group, f"{tag}[{index}]"][second] = element
                elif value is not None:
                    self.record[group, tag][second] = value
        self.second += seconds
        self.host.advance(seconds)
        if self.chance.random() < 0.3:
            self.host.commit()


class CabledPlant(Plant):
    """Dates a sample of each tag every second. A broker keeps them while the gateway's cable is pulled."""

    ON_THE_WAY = 1 / 64

    def play_outage(self):
        """Returns what was sent since the backlog began. A summary from before then could not know of it."""
        chance, host = self.chance, self.host
        self.play_live(3)
        before, backlog, noticed = host.take(), [], chance.randrange(13)
        for second in range(noticed + chance.randint(1, 25)):
            if second == noticed:
                for tag in self.held:
                    host.send(tag, None)
            elif second > noticed and chance.random() < 0.1:
                host.restart(0, crash=chance.random() < 0.7)
            backlog += [(self.second, *reading) for reading in self.readings(bad_share=0.05)]
            self.wait(1)
        host.take()
        for second, tag, value in backlog:
            host.send(tag, value, age=self.second - second + self.ON_THE_WAY, replayed=True)
        if chance.random() < 0.3:
            host.restart(0, crash=True)
        self.play_live(chance.randint(1, 30))
        return before + host.take()

    def play_live(self, seconds):
        for _ in range(seconds):
            for tag, value in self.readings(bad_share=0):
                self.host.send(tag, value, age=self.ON_THE_WAY)
            self.wait(1)

    def readings(self, bad_share):
        chance = self.chance
        self.recipe = chance.randrange(3) if chance.random() < 0.1 else self.recipe
        values = {tag: CHOICES[tag](chance) for tag in ("a.level", "b.running", "b.mode")}
        values["c.zones"] = [chance.uniform(0, 9), chance.uniform(0, 9)]
        readings = [(tag, None if chance.random() < bad_share else value) for tag, value in values.items()]
        for tag, value in [("recipe", self.recipe), *readings]:
            self.note(tag, value)
            yield tag, value


def check(summary, values, span, closed_by):
    assert summary["covered"] == pytest.approx(len(values) / span, abs=1e-4)
    if isinstance(values[0], float):
        assert "seconds" not in summary
    else:
        counted = Counter(str(value).lower() for value in values)
        assert {state: seconds for state, seconds in summary["seconds"].items() if seconds} == counted
    if not isinstance(values[0], bool | str):
        if closed_by != "maxCount":  # there the last sample counts too, though it has no second
            assert summary["mean"] == pytest.approx(statistics.fmean(values), abs=1e-5)
            assert summary["deviation"] == pytest.approx(statistics.pstdev(values), abs=1e-5)
        assert summary["integral"] == pytest.approx(sum(values) / 3600, rel=1e-7)
        assert summary["min"] <= min(values) <= max(values) <= summary["max"]
        assert summary["min"] <= summary["mean"] <= summary["max"]


def check_all(plant, outputs):
    """Returns how many summaries of a tag it has checked."""
    checked = 0
    for output in outputs:
        start, end = (
            round(datetime.fromisoformat(output[at]).timestamp() - MIDNIGHT) for at in ("start", "end")
        )
        known = {
            name: [by_second[second] for second in range(start, end) if second in by_second]
            for (group, name), by_second in plant.record.items()
            if group == output["key"]
        }
        for name in {*known, *output["tags"]}:
            if values := known.get(name):
                check(output["tags"][name], values, end - start, output["closedBy"])
                checked += 1
            elif name in output["tags"]:
                assert not output["tags"][name].get("covered"), (name, output)
    return checked


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_figure_is_that_of_the_seconds_counted_one_by_one(shape):
    checked = 0
    for seed in range(4):
        plant = Plant(shape, seed)
        plant.play(200)
        checked += check_all(plant, plant.host.take())
    assert checked > 100


@pytest.mark.parametrize("shape", CABLED_SHAPES, ids=str)
def test_so_is_every_figure_that_is_sent_after_the_backlog_of_a_pulled_cable(shape):
    plant = CabledPlant(shape, seed=1)
    assert check_all(plant, [output for _ in range(12) for output in plant.play_outage()]) > 10
