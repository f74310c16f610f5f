"""A message that brings the daemon down twice is set aside; one that was merely in hand is not."""

import signal

import pytest

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.runtime import quarantine
from gateway.runtime.quarantine import Quarantine
from support.command import ForkedCommand
from support.gateway import write_config
from support.listener import listening
from support.waiting import eventually

NOW = Instant(0.0, 0.0)
CONFIG = """
connections:
  broker: {type: mqtt, url: "URL", forwardTopics: ["out/#"]}
tags:
  m: {connection: broker, address: "m/+"}
pipelines:
  p:
    trigger: {type: sample, tags: [m]}
    nodes: {out: {type: forward, connection: broker, topic: out/x}}
"""
A_BUG = """
import os
from gateway.nodes.forward import Forward

process = Forward.process

def fail_on_poison(self, message, now):
    if message.result.value == "poison":
        {}
    return process(self, message, now)

Forward.process = fail_on_poison
"""


def daemon_with_a_bug(plantgate, bug):
    """No known input brings the daemon down, so a bug is planted in it as it starts."""
    return plantgate.daemon(is_awaited=False, prelude=A_BUG.format(bug))


@pytest.mark.parametrize(
    "bug",
    [
        "os.abort()",
        # Deep in C code, and then a signal that cannot be caught, as from the OOM killer.
        "import signal; signal.setitimer(signal.ITIMER_VIRTUAL, 0.3); sum(range(10**15))",
    ],
    ids=["crash", "hang"],
)
async def test_a_message_that_brought_the_daemon_down_twice_is_set_aside(tmp_path, broker, bug):
    plantgate = ForkedCommand(write_config(tmp_path, CONFIG.replace("URL", broker.url)))
    async with listening(broker.port, "out/#", "plantgate/#") as plant:

        def forwarded():
            return [(each["tag"], each["value"]) for each in plant.payloads("out/x")]

        async with daemon_with_a_bug(plantgate, bug) as process:
            await eventually(lambda: plant.heard, timeout=60)
            await plant.publish("m/1", b"poison")
            assert await process.wait() in (-signal.SIGABRT, -signal.SIGVTALRM)
        await plant.publish("m/2", b"fine")
        async with daemon_with_a_bug(plantgate, bug) as process:
            assert await process.wait() in (-signal.SIGABRT, -signal.SIGVTALRM)
        async with daemon_with_a_bug(plantgate, bug):
            await eventually(lambda: forwarded() == [("m/1", None), ("m/2", "fine")], timeout=60)

            async def problem():
                return (await plantgate.json("status", status=1))["problems"].get("message set aside")

            assert "A message of m/1 brought the gateway down twice" in await eventually(problem)
    [kept] = (tmp_path / "data/set-aside").iterdir()
    assert "fail_on_poison" in kept.read_text()
    assert '"value":"poison"' in kept.read_text()
    assert not (tmp_path / "data/running").exists()


class Lives:
    """Runs of a daemon in one data directory. A kill leaves the files as they were at that moment."""

    def __init__(self, folder):
        self.folder = folder
        self.problems = {}

    def run(self, values, killed_at=None, stops_cleanly=False):
        """Returns the values that reached the triggers."""
        self.quarantine = Quarantine(self.folder, self.problems.__setitem__)
        self.quarantine.open(NOW)
        passed, running = [], self.folder / "running"
        batch = [Sample(Tag("t", "t"), value, "good", 0, 0, replayed=True) for value in values]
        left = None
        for message in self.quarantine.screen(batch, NOW):
            passed.append((message[0] if isinstance(message, list) else message).value)
            if killed_at is not None and passed[-1] == killed_at:
                left = running.read_bytes()
        self.quarantine.look(NOW)
        left = running.read_bytes() if left is None else left
        self.quarantine.close()
        if not stops_cleanly:
            running.write_bytes(left)
        return passed


@pytest.fixture
def lives(tmp_path, monkeypatch):
    monkeypatch.setattr(quarantine, "STALLED_AFTER", 60)  # a collection in this process may take a while
    return Lives(tmp_path)


def test_in_normal_running_nothing_is_noted(lives):
    lives.run([1], stops_cleanly=True)
    lives.run([1], killed_at=1)
    assert (lives.folder / "running").read_bytes() == b""


def test_ordinary_kills_set_nothing_aside_even_with_a_message_in_hand(lives):
    for killed_at in (1, 1, 2, None, 2, 3, 1):
        assert lives.run([1, 2, 3], killed_at) == [1, 2, 3]
    assert lives.problems == {"message set aside": None}


def test_a_message_in_hand_at_two_kills_running_stays_aside_until_its_file_is_deleted(lives):
    for _ in range(3):
        lives.run([1, 2, 3], killed_at=2)
    for _ in range(2):
        assert lives.run([1, 2, 3], stops_cleanly=True) == [1, None, 3]
    [path] = (lives.folder / "set-aside").iterdir()
    assert str(path) in lives.problems["message set aside"]
    assert path.read_text().count('"value":2') == 1
    path.unlink()
    lives.quarantine.look(NOW)
    assert lives.quarantine.is_idle
    assert lives.problems == {"message set aside": None}


@pytest.mark.parametrize("left", [b"\0" * 4096, b'{"tag":"t","dig', b"\xff\xfe\nx", b"[1]\nx"])
def test_a_note_torn_by_a_power_cut_blames_nothing(lives, left):
    (lives.folder / "running").write_bytes(left)
    assert lives.run([1]) == [1]
    assert lives.problems == {"message set aside": None}


def test_noting_ends_after_a_while(lives):
    lives.run([])
    watching = Quarantine(lives.folder, lives.problems.__setitem__)
    watching.open(NOW)
    assert not watching.is_idle
    watching.look(NOW.after(quarantine.WATCH_FOR))
    assert watching.is_idle
