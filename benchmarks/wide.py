"""Cost per sample of each stream feature through `plantgate run`, at a usual size and at ten times that.

Each figure is also given as a share of the plain pipeline's, at the same QoS: on 10,000 topics for a case of
that size, and otherwise on 1,000. The last column is the larger size's cost over the smaller's.
"""

import argparse
import random
import time
from dataclasses import dataclass, field, replace

from rig import Plantgate, machine, scratch, wait_until
from traffic import Wire, packet, readings, sensor_packets, thin_out

from support.mosquitto import Mosquitto
from support.programs import free_port

COUNT = 300_000
WINDOW = 2
"""Of a buffer, in seconds."""
FORWARD = {"type": "forward", "connection": "broker", "topic": "out/x", "qos": 0}
SUMMARY = {**FORWARD, "payload": "{{ window.key }}"}


@dataclass
class Case:
    config: dict
    packets: list
    samples_each: int = 1
    broker: str = ""
    first: list = field(default_factory=list)
    calculated_each: int = 0
    """The gateway counts these as samples too, but the figure is of those that devices send."""
    lasts: float = 0.0
    """Seconds for which the last samples still cause work, which is counted too."""


def family(url, topics, qos=0, count=COUNT, **connection):
    """The first third of the packets is a warm-up, in which every topic speaks."""
    series = readings(max(count + topics, 3 * topics), topics)
    return Case(thin_out(url, qos, qos, **connection), sensor_packets(series, qos))


def staged(trigger, nodes=None, qos=0, count=COUNT):
    def make(url, topics):
        case = family(url, topics, qos, count)
        pipeline = {"trigger": {"tags": ["field"], **trigger}, "nodes": nodes or {"out": FORWARD}}
        case.config["pipelines"] = {"p": pipeline}
        return case

    return make


def buffered(qos=0, **settings):
    """Every window that the measured samples open is closed and forwarded within the measurement."""
    window = {"type": "buffer", "window": f"{WINDOW}s", "next": "out", **settings}
    make = staged({"type": "sample"}, {"window": window, "out": SUMMARY}, qos, 4 * COUNT)
    return lambda url, topics: replace(make(url, topics), lasts=WINDOW + 0.5)


def listed_tags(url, tags):
    case = family(url, tags)
    entry = case.config["tags"].pop("field")
    names = dict.fromkeys(topic for topic, _ in readings(tags, tags))
    case.config["tags"] = {name.replace("/", "."): {**entry, "address": name} for name in names}
    case.config["pipelines"]["thin-out"]["trigger"]["tags"] = ["plant.*"]
    return case


def calculated(url, tags, **over_time):
    """Every sample feeds a calculated tag, and the deadband is on those."""
    case = listed_tags(url, tags)
    case.config["tags"] |= {
        f"scaled.{name}": {"expr": f'$tags["{name}"].value * 0.9 + 3', **over_time}
        for name in case.config["tags"]
    }
    case.config["pipelines"]["thin-out"]["trigger"]["tags"] = ["scaled.*"]
    case.calculated_each = 1
    return case


def many_pipelines(url, pipelines):
    case = family(url, 100 * pipelines)
    [template] = case.config["pipelines"].values()
    case.config["pipelines"] = {
        f"p{n}": {**template, "trigger": {**template["trigger"], "tags": [f"plant/line{n}/*"]}}
        for n in range(pipelines)
    }
    return case


def scaled(url, topics):
    case = family(url, topics)
    case.config["tags"]["field"]["scale"] = {"factor": 0.9, "offset": 3}
    return case


def nested(url, kilobytes):
    chance, config = random.Random(2), thin_out(url)
    config["tags"]["field"] = {"connection": "broker", "address": "plant/#", "valuePath": "a.b.value"}
    noise = [
        {"id": n, "spectrum": [round(chance.random(), 4) for _ in range(10)]} for n in range(11 * kilobytes)
    ]
    some = [packet(topic, {"log": noise, "a": {"b": {"value": v}}}) for topic, v in readings(2000, 100)]
    return Case(config, some * (50 // kilobytes))


def many_fields(url, fields):
    config = thin_out(url)
    paths = {f"f{n}": {"path": f"f{n}"} for n in range(fields)}
    config["tags"]["field"] = {"connection": "broker", "address": "plant/#", "fields": paths}
    series = readings(2 * COUNT // fields, 100)
    return Case(config, [packet(topic, dict.fromkeys(paths, value)) for topic, value in series], fields)


def keyed_list(url, items):
    config, stamp = thin_out(url), int(time.time() * 1000)
    paths = {"each": "values", "keyPath": "id", "valuePath": "v", "qualityPath": "q", "timePath": "t"}
    config["tags"]["field"] = {"connection": "broker", "address": "plant/all", **paths}
    rows = [{"id": key, "v": value, "q": True, "t": stamp} for key, value in readings(COUNT)]
    return Case(
        config, [packet("plant/all", {"values": rows[n : n + items]}) for n in range(0, COUNT, items)], items
    )


def over_tls(url, topics, folder):
    from support.certificates import Authority

    authority, port = Authority(folder), free_port()
    certificate, key = authority.issue("127.0.0.1")
    case = family(f"mqtts://127.0.0.1:{port}", topics, tls={"ca": str(authority.certificate)})
    case.broker = f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}"
    return case


def sparkplug(url, metrics):
    from connectors.mqtt.sparkplug.schema import Payload

    def message(kind, sequence, values, named=False):
        payload = Payload(seq=sequence % 256, timestamp=int(time.time() * 1000))
        for alias, value in values:
            declared = {"name": f"m{alias}", "datatype": 10} if named else {}
            payload.metrics.add(alias=alias, double_value=value, **declared)
        return packet(f"spBv1.0/plant/{kind}/edge", payload.SerializeToString())

    config = thin_out(url)
    config["tags"]["field"] = {"connection": "broker", "address": "spBv1.0/plant/edge"}
    values = [(n % metrics, value) for n, (_, value) in enumerate(readings(COUNT, metrics))]
    data = [message("NDATA", 1 + n // 10, values[n : n + 10]) for n in range(0, COUNT, 10)]
    return Case(config, data, 10, first=[message("NBIRTH", 0, values[:metrics], named=True)])


TOPICS = ("topics", 1000, 10_000)
CASES = {
    "thin-out": (family, *TOPICS),
    "QoS 1": (lambda url, n: family(url, n, qos=1), *TOPICS),
    "MQTT 3.1.1": (lambda url, n: family(url, n, protocol="3.1.1"), *TOPICS),
    "TLS": (over_tls, *TOPICS),
    "Sparkplug": (sparkplug, "metrics", 1000, 10_000),
    "scaled tags": (scaled, *TOPICS),
    "nested payload": (nested, "kB", 1, 10),
    "many fields": (many_fields, "fields", 10, 100),
    "keyed list": (keyed_list, "items", 10, 100),
    "listed tags": (listed_tags, "tags", 10_000, 100_000),
    "calculated tag": (calculated, "tags", 1000, 10_000),
    "calculated mean": (lambda url, n: calculated(url, n, mean="1m"), "tags", 1000, 10_000),
    "large family": (family, "topics", 20_000, 200_000),
    "pipelines": (many_pipelines, "pipelines", 20, 200),
    "forward all": (staged({"type": "sample"}), *TOPICS),
    "condition": (
        staged(
            {"type": "sample"},
            {"c": {"type": "condition", "if": "trigger.value > 53", "next": "out"}, "out": FORWARD},
        ),
        *TOPICS,
    ),
    "throttle": (
        staged(
            {"type": "sample"},
            {"t": {"type": "throttle", "interval": "5s", "by": "trigger.tag", "next": "out"}, "out": FORWARD},
        ),
        *TOPICS,
    ),
    "threshold": (staged({"type": "threshold", "above": 51, "hysteresis": 0.5, "onDelay": "100ms"}), *TOPICS),
    "silence": (staged({"type": "silence", "for": "30s"}), *TOPICS),
    "anomaly": (staged({"type": "anomaly", "learn": 100}), "topics", 100, 1000),
    "buffer": (buffered(), "topics", 100, 1000),
    "buffer by tag": (buffered(by="trigger.tag"), *TOPICS),
    "buffer by tag, QoS 1": (buffered(qos=1, by="trigger.tag"), *TOPICS),
}


def measure(make, size):
    with scratch() as folder:
        broker = Mosquitto(folder)
        case = make(broker.url, size, folder) if make is over_tls else make(broker.url, size)
        with (
            broker.with_more(case.broker),
            Plantgate(folder, case.config) as gateway,
            Wire(broker.port) as plant,
        ):
            gateway.subscribed()
            warm_up, rest = case.packets[: len(case.packets) // 3], case.packets[len(case.packets) // 3 :]
            plant.send(case.first)
            wait_until(lambda: gateway.samples() or not case.first)

            def cpu_for(packets):
                expected = gateway.samples() + len(packets) * (case.samples_each + case.calculated_each)
                before = gateway.cpu_seconds()
                plant.send(packets)
                wait_until(lambda: gateway.samples() >= expected, every=0.25)
                time.sleep(case.lasts)
                return gateway.cpu_seconds() - before

            cpu_for(warm_up)
            return len(rest) * case.samples_each / cpu_for(rest), gateway.megabytes()


def plain_for(name):
    return "QoS 1" if name.endswith("QoS 1") else "thin-out"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}")
    names = parser.parse_args().cases or CASES
    print(f"{machine()}; samples per CPU-second, share of the plain pipeline and peak memory, unpaced")
    rates = {}
    for name in dict.fromkeys([*map(plain_for, names), *names]):
        make, unit, *sizes = CASES[name]
        cells = []
        for size in sizes:
            rate, megabytes = measure(make, size)
            rates[name, size] = rate
            share = rate / rates[plain_for(name), 10_000 if size == 10_000 else 1000]
            cells.append(f"{size:>7,} {unit:9} {rate:9,.0f} {share:5.0%} {megabytes:4.0f} MB")
        growth = rates[name, sizes[0]] / rates[name, sizes[1]]
        print(f"{name:22}", *cells, f"{growth:.2f}×", sep="   ", flush=True)


if __name__ == "__main__":
    main()
