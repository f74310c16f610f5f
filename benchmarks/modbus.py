"""Polling libmodbus ten times a second while a tenth of its registers change: values per CPU-second."""

import argparse
import statistics
import time

from rig import ROOT, Plantgate, Program, machine, scratch

from support.libmodbus import LibmodbusServer

REGISTERS, HERTZ, WARM_UP = 10_000, 10, 3
DROP = {"type": "end"}


def gateway(folder, server):
    """Every setting but `polling` is the default, so history records each change."""
    each = REGISTERS // len(server.ports)
    config = {
        "connections": {
            f"d{port}": {"type": "modbus", "url": f"tcp://127.0.0.1:{port}", "polling": f"{1 / HERTZ}s"}
            for port in server.ports
        },
        "tags": {
            f"d{port}.r{n}": {"connection": f"d{port}", "address": f"holding:{n}"}
            for port in server.ports
            for n in range(each)
        },
        "pipelines": {"p": {"trigger": {"type": "onChange", "tags": ["*"]}, "nodes": {"out": DROP}}},
    }
    return Plantgate(folder, config).subscribed()


def passed_by_gateway(program):
    [pipeline] = program.api.get("/api/pipelines")
    return pipeline["trigger"]["out"]


def bare_client(folder, server):
    command = ["node", ROOT / "benchmarks/modbus-serial.js", str(server.ports[0]), str(REGISTERS)]
    return Program(command, folder / "client.log").wait_for("changes")


def seen_by_client(program):
    return int(program.log.read_text().split()[-1])


def one_round(start, changes, devices, seconds):
    with scratch() as folder, LibmodbusServer(ports=devices) as server:
        server.tell("churn")
        with start(folder, server) as program:
            time.sleep(WARM_UP)
            changed, read, cpu = changes(program), server.tell("churn"), program.cpu_seconds()
            began = time.monotonic()
            time.sleep(seconds)
            cpu, read = program.cpu_seconds() - cpu, server.tell("churn") - read
            elapsed, changed = time.monotonic() - began, changes(program) - changed
            due = REGISTERS * HERTZ * elapsed
            assert abs(changed / (due / 10) - 1) < 0.15, f"{changed:,} changes, of {due / 10:,.0f}"
            return read / cpu, 100 * cpu / elapsed, 100 * read / due, program.megabytes()


CASES = {
    "plantgate, one device": (gateway, passed_by_gateway, 1),
    "plantgate, 200 devices": (gateway, passed_by_gateway, 200),
    "modbus-serial, one device": (bare_client, seen_by_client, 1),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--only", default="", help="the cases with this in their name")
    options = parser.parse_args()
    print(f"{machine()}; {REGISTERS:,} registers; medians of {options.rounds} rounds")
    for name in (name for name in CASES if options.only in name):
        rounds = [one_round(*CASES[name], options.seconds) for _ in range(options.rounds)]
        speed, load, kept_up, memory = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"  {name:26} {speed:10,.0f} values per CPU-second  {load:4.1f} % of a core  "
            f"{kept_up:3.0f} % of the polls  {memory:4.0f} MB"
        )


if __name__ == "__main__":
    main()
