"""Bytes written to disk for each shape of buffer, on default settings, with every tag at 1 Hz and QoS 1.

The gateways for one number of tags run side by side on one Mosquitto with its stock limits. At the end
each is killed and started again, which shows how long recovery takes. For a shorter run that still
sees windows close, set WINDOW=5m in the environment and give `--seconds 300`.
"""

import argparse
import itertools
import os
import random
import threading
import time
from contextlib import ExitStack

from rig import Plantgate, machine, scratch
from traffic import Wire, packet

from support.mosquitto import Mosquitto
from support.programs import free_port

SAMPLE = {"type": "sample", "tags": ["field"]}
ON_CHANGE = {"type": "onChange", "tags": ["field"]}
RUN = {"type": "notify", "text": "Look at this."}
FORWARD = {"type": "forward", "connection": "broker", "topic": "out/all"}
WINDOW = {"window": os.environ.get("WINDOW", "15m")}
EACH_TAG = {"by": "trigger.tag"}
ROOMY = {"maxBytes": 16_000_000}
"""A summary of 5,000 tags is over the default, and would never stay open."""
POSITIVE = {"type": "condition", "if": "trigger.value > 0"}
AWAY = {**FORWARD, "connection": "away", "topic": "out/{{ trigger.tag }}"}
THROTTLE = {"type": "throttle", "interval": "1m", "count": 10, **EACH_TAG, "next": "out"}
WARM_UP = 15


def buffered(buffer, end, trigger=SAMPLE, **before):
    nodes = {name: {**node, "next": "held"} for name, node in before.items()}
    return {
        "trigger": trigger,
        "nodes": {**nodes, "held": {"type": "buffer", **buffer, "next": "end"}, "end": end},
    }


SHAPES = {
    "summary": buffered(WINDOW | ROOMY, RUN),
    "onChange": buffered(WINDOW | ROOMY, RUN, ON_CHANGE),
    "condition": buffered(WINDOW | ROOMY, FORWARD, positive=POSITIVE),
    "by": buffered(WINDOW | EACH_TAG, FORWARD),
    "by-run": buffered(WINDOW | EACH_TAG, RUN),
    "sliding": buffered(WINDOW | EACH_TAG | {"slide": "1m"}, FORWARD),
    "maxCount": buffered(EACH_TAG | {"maxCount": 60}, FORWARD),
    "samples": buffered(WINDOW | {"emit": "samples"}, FORWARD),
    "samples-run": buffered(WINDOW | {"emit": "samples"}, RUN),
    "samples-by": buffered(EACH_TAG | {"emit": "samples", "window": "1m"}, FORWARD),
    "throttle": {"trigger": SAMPLE, "nodes": {"few": THROTTLE, "out": FORWARD}},
    "anomaly": {"trigger": {"type": "anomaly", "tags": ["field"]}, "nodes": {"out": FORWARD}},
    "outage": {"trigger": SAMPLE, "nodes": {"out": AWAY}},
}


def config(broker, version, name, pipeline):
    connections = {"broker": {"url": broker.url, "clientId": name, "protocol": version}}
    if name == "outage":
        connections["away"] = {"url": f"mqtt://127.0.0.1:{free_port()}"}
    return {
        "connections": {
            name: {"type": "mqtt", "forwardTopics": ["out/#"], **each} for name, each in connections.items()
        },
        "tags": {
            "field": {"connection": "broker", "address": "plant/#", "valuePath": "value", "timePath": "ts"}
        },
        "pipelines": {"p": pipeline},
    }


def readings(tags, decimals, stop):
    """Every tag in turn takes a random step, stamped to the millisecond."""
    chance, values = random.Random(1), [500.0] * tags
    for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
        which = number % tags
        values[which] += chance.gauss(0, 1)
        payload = b'{"value":%r,"ts":%d}' % (round(values[which], decimals), time.time() * 1000)
        yield packet(f"plant/line{which // 100}/sensor{which % 100}", payload, 1, number)


def counters(gateway):
    return gateway.bytes_written(), gateway.samples(), gateway.cpu_seconds(), time.monotonic()


def kill(gateway):
    if gateway.process.poll() is None:
        gateway.process.kill()
        gateway.process.communicate()


def measure(tags, options):
    with scratch() as folder, ExitStack() as stack:
        stock = "allow_anonymous true\nmax_queued_messages 1000\nset_tcp_nodelay false"
        broker, gateways, stop = stack.enter_context(Mosquitto(folder, stock)), {}, threading.Event()
        for name in options.shapes:
            (folder / name).mkdir()
            settings = config(broker, options.version, name, SHAPES[name])
            gateways[name] = settings, Plantgate(folder / name, settings)
            stack.callback(kill, gateways[name][1])
        for _, gateway in gateways.values():
            gateway.wait_for('"subscribed"')
        plant = stack.enter_context(Wire(broker.port))
        sending = threading.Thread(target=plant.send, args=(readings(tags, options.decimals, stop), tags))
        sending.start()
        try:
            time.sleep(WARM_UP)
            before = {name: counters(gateway) for name, (_, gateway) in gateways.items()}
            time.sleep(options.seconds)
            after = {name: counters(gateway) for name, (_, gateway) in gateways.items()}
        finally:
            stop.set()
            sending.join()
        for name, (settings, gateway) in gateways.items():
            written, samples, cpu, seconds = (b - a for a, b in zip(before[name], after[name], strict=True))
            peak = gateway.megabytes()
            kill(gateway)
            with Plantgate(folder / name, settings) as again:
                recovery = again.wait_for('"started"').cpu_seconds()
            print(
                f"{tags:,} tags, {name}: {written / seconds * 3600 / 1e9:.3f} GB an hour; "
                f"{samples / seconds:,.0f} samples a second, {written / samples:.1f} bytes and "
                f"{cpu / samples * 1e6:.0f} CPU-µs each; {peak:.0f} MB; starts again in {recovery:.1f} CPU-s",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tags", nargs="+", type=int, default=[20, 1000, 5000])
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--seconds", type=float, default=900, help="by default one whole window")
    parser.add_argument("--version", default="5", choices=["5", "3.1.1"], help="of MQTT")
    parser.add_argument("--decimals", type=int, default=2, help="of each value")
    options = parser.parse_args()
    print(machine())
    for tags in options.tags:
        measure(tags, options)


if __name__ == "__main__":
    main()
