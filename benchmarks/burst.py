"""A burst of runs on default settings: the time until all are handled, peak memory, and bytes written."""

import argparse
import time

from rig import Plantgate, machine, scratch, wait_until
from traffic import Wire, packet

from support.mosquitto import Mosquitto

TELL = {"type": "notify", "text": "Look at this."}
PIPELINES = {
    "alarms": {"trigger": {"type": "threshold", "tags": ["m"], "above": 100}, "nodes": {"tell": TELL}},
    "buffers": {
        "trigger": {"type": "sample", "tags": ["m"]},
        "nodes": {
            "window": {"type": "buffer", "window": "5s", "align": True, "by": "trigger.tag", "next": "tell"},
            "tell": TELL,
        },
    },
}


def measure(kind, count):
    with scratch() as folder, Mosquitto(folder) as broker:
        config = {
            "connections": {"broker": {"type": "mqtt", "url": broker.url}},
            "tags": {"m": {"connection": "broker", "address": "m/+"}},
            "pipelines": {"p": PIPELINES[kind]},
        }
        with Plantgate(folder, config) as gateway, Wire(broker.port) as plant:

            def runs():
                return gateway.api.get("/api/pipelines")[0]["runs"]

            gateway.subscribed()
            if kind == "alarms":  # so that what the tags themselves take is there before the burst
                plant.send(packet(f"m/{number}", 0) for number in range(count))
                wait_until(lambda: gateway.samples() >= count)
            before, written, cpu = gateway.megabytes("VmRSS"), gateway.bytes_written(), gateway.cpu_seconds()
            plant.send(packet(f"m/{number}", 150) for number in range(count))
            wait_until(lambda: any(runs().values()))
            began = time.monotonic()
            wait_until(lambda: runs()["succeeded"] >= count, timeout=900, every=0.5)
            print(
                f"{count:,} {kind}: {time.monotonic() - began:.1f} s, "
                f"{gateway.cpu_seconds() - cpu:.1f} CPU-s, "
                f"{runs()['shed']:,} shed; {before:.0f} MB before, {gateway.megabytes():.0f} MB at the peak; "
                f"{(gateway.bytes_written() - written) / 1e6:,.0f} MB written",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=list(PIPELINES), choices=PIPELINES)
    parser.add_argument("--counts", nargs="+", type=int, default=[1000, 10_000, 25_000])
    options = parser.parse_args()
    print(machine())
    for kind in options.kinds:
        for count in options.counts:
            measure(kind, count)


if __name__ == "__main__":
    main()
