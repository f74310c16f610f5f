"""Overloads `plantgate run` for a long time. Exits 1 unless its memory, disk and writing level off.

Sensors flood an agent whose model never answers, parts with serial numbers churn a family and raise
alarms, a buffer's output is stored in runs, setpoints are approved, and the config is edited and reloaded.
"""

import argparse
import itertools
import multiprocessing
import random
import signal
import sys
import time
from typing import NamedTuple

from latency import RATE, approval_to_plc, plc_in_thread, report, whole_gateway
from rig import Plantgate, as_yaml, machine, scratch, wait_until
from traffic import Wire, packet, readings, sensor_packets

from gateway.sim.scripted_model import ScriptedModel, each_turn, stall
from gateway.store.room import bytes_in
from support.gateway import write_config
from support.mosquitto import Mosquitto

PARTS_A_SECOND = 200
ROWS = 20
FAMILY_LIMIT, MOST_QUEUED, MOST_MB, HISTORY_MB = 20_000, 1000, 100, 50
"""History needs room for the 10 MB that the parts hold, twice over while it seals them."""
BOUNDS = f"""Bounds, scaled so that each is reached within five minutes:
  maxTagsPerFamily: {FAMILY_LIMIT:,} (default 200,000), at {PARTS_A_SECOND} new parts a second
  maxQueued: {MOST_QUEUED:,} (default 25,000), for the agent
  retention.maxMb: {MOST_MB} (default 4,096)
  history.maxMb: {HISTORY_MB} (default 2,048)
The journal's is not reached. It gains under 2 MB, within the spare pages that its file holds from the
start: benchmarks/year.py shows its clean-up."""


class Row(NamedTuple):
    resident: float
    data_directory: float
    written_an_hour: float


TOLERANCES = Row(1.03, 1.03, 1.25)


def soak_config(broker, plc, model, qos, edit):
    flood = {"type": "onChange", "tags": ["field"], "deadband": 0.5}
    config = whole_gateway(broker.url, plc.url, model.url, flood, qos)
    config["connections"]["broker"]["maxTagsPerFamily"] = FAMILY_LIMIT
    config["retention"] = {"maxMb": MOST_MB}
    config["history"] = {"maxMb": HISTORY_MB}
    config["tags"]["parts"] = {"connection": "broker", "address": "parts/+"}
    config["tags"]["gaps"] = {"connection": "broker", "address": "gaps/+"}
    pipelines, tell = config["pipelines"], {"type": "notify", "text": "Look"}
    pipelines["agent"]["maxQueued"] = MOST_QUEUED
    pipelines["thin-out"]["trigger"]["heartbeat"] = f"{3600 + edit}s"
    pipelines["bad-part"] = {
        "trigger": {"type": "threshold", "tags": ["gaps"], "above": 0.99, "repeat": f"{3600 + edit}s"},
        "nodes": {"tell": tell},
    }
    pipelines["batch"] = {
        "trigger": {"type": "sample", "tags": ["parts"]},
        "nodes": {"all": {"type": "buffer", "window": "2s", "emit": "samples", "next": "tell"}, "tell": tell},
    }
    return config


def publish_sensors(port, seconds, qos):
    with Wire(port) as plant:
        packets = itertools.cycle(sensor_packets(readings(200_000), qos))
        plant.send(itertools.islice(packets, seconds * RATE), RATE)
        time.sleep(1)


def publish_parts(port, seconds, qos):
    """Each part has a measured gap, and a record that does not compress away."""

    def packets():
        chance = random.Random(1)
        for serial in range(seconds * PARTS_A_SECOND):
            yield packet(f"gaps/{serial}", chance.random(), qos, 2 * serial)
            yield packet(f"parts/{serial}", {"scan": chance.randbytes(500).hex()}, qos, 2 * serial + 1)

    with Wire(port) as plant:
        plant.send(packets(), 2 * PARTS_A_SECOND)
        time.sleep(1)


def has_levelled(rows):
    """Whether the last quarter is no higher than the second."""
    quarter, verdicts = len(rows) // 4, []
    for name, column, most in zip(Row._fields, zip(*rows, strict=True), TOLERANCES, strict=True):
        growth = max(column[-quarter:]) / max(column[quarter : 2 * quarter])
        verdicts.append(growth <= most)
        verdict = "level" if verdicts[-1] else "STILL GROWING"
        print(f"{name}: {growth - 1:+.1%} from quarter 2 to 4 (up to {most - 1:+.0%}): {verdict}")
    return all(verdicts)


def account_for(gateway, seconds):
    def pipeline(name):
        return next(each for each in gateway.api.get("/api/pipelines") if each["name"] == name)

    wait_until(lambda: pipeline("agent")["trigger"]["in"] >= seconds * RATE, timeout=30)
    agent = pipeline("agent")
    assert agent["trigger"]["in"] == seconds * RATE
    assert agent["trigger"]["out"] == sum(agent["runs"].values()), "a message is unaccounted for"
    print(f"{seconds * RATE:,} samples sent and seen; at the agent: {agent['runs']}")
    chance, bad = random.Random(1), 0
    for _ in range(seconds * PARTS_A_SECOND):
        bad += chance.random() > 0.99
        chance.randbytes(500)
    wait_until(lambda: pipeline("bad-part")["runs"]["succeeded"] >= bad, timeout=60)
    runs = pipeline("bad-part")["runs"]
    assert sum(runs.values()) == bad, f"{bad} parts were bad, and their runs are {runs}"
    print(f"{seconds * PARTS_A_SECOND:,} parts; each of the {bad:,} bad ones raised its alarm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--qos", type=int, default=1, choices=(0, 1))
    options = parser.parse_args()
    seconds, spawn = options.minutes * 60, multiprocessing.get_context("spawn")
    with (
        scratch() as folder,
        Mosquitto(folder) as broker,
        plc_in_thread() as plc,
        ScriptedModel(each_turn(stall())) as model,
        Plantgate(folder, soak_config(broker, plc, model, options.qos, 0)) as gateway,
    ):
        print(f"{machine()}; {RATE:,} samples a second at QoS {options.qos}\n{BOUNDS}")
        gateway.subscribed()
        plants = [
            spawn.Process(target=publish, args=(broker.port, seconds, options.qos), daemon=True)
            for publish in (publish_sensors, publish_parts)
        ]
        for plant in plants:
            plant.start()
        began, rows, approvals, turns = time.monotonic(), [], [], itertools.count()
        print("Minute", *(f"{name:>16}" for name in Row._fields), "(MB)")
        for number in range(1, ROWS + 1):
            since, written = time.monotonic(), gateway.bytes_written()
            write_config(folder, as_yaml(soak_config(broker, plc, model, options.qos, number)))
            gateway.process.send_signal(signal.SIGHUP)
            gateway.wait_for('"reloaded"', times=number)
            while (left := began + seconds * number / ROWS - time.monotonic()) > 0:
                approvals.append(approval_to_plc(gateway, plc, next(turns)))
                time.sleep(min(5, left))
            hourly = (gateway.bytes_written() - written) / (time.monotonic() - since) * 3600
            rows.append(Row(gateway.megabytes("VmRSS"), bytes_in(folder / "data") / 1e6, hourly / 1e6))
            print(f"{options.minutes * number / ROWS:6.1f}", *(f"{n:16.1f}" for n in rows[-1]), flush=True)
        for plant in plants:
            plant.join()
        report("Approval to PLC write", approvals)
        is_level = has_levelled(rows)
        account_for(gateway, seconds)
    sys.exit(0 if is_level else 1)


if __name__ == "__main__":
    main()
