"""Waiting times of `plantgate run`: sample to forward, approval to PLC, start-up, commands, and idling."""

import argparse
import asyncio
import json
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import datetime

from rig import PLANTGATE, Plantgate, machine, opcua_server, percentile, scratch, wait_until
from traffic import Wire, packet, readings, thin_out

from gateway.sim.scripted_model import ScriptedModel, answer, call, each_turn, stall
from support.gateway import write_config
from support.mosquitto import Mosquitto
from support.plc import running_plc
from support.programs import free_port

RATE = 20_000


@contextmanager
def plc_in_thread():
    """The simulated PLC, which notes when each write reaches it."""
    started, stop = [], threading.Event()

    async def serve():
        async with running_plc() as plc:
            started.append(plc)
            await asyncio.to_thread(stop.wait)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield wait_until(lambda: started)[0]
    finally:
        stop.set()
        thread.join()


def whole_gateway(broker_url, plc_url, model_url, agent_trigger, qos=0):
    """Both protocols: `thin-out`, an agent, and `propose`, which asks for a setpoint to be approved."""
    config = thin_out(broker_url, qos)
    config["connections"]["plc"] = {"type": "opcua", "url": plc_url, "security": "none"}
    for name in ("Setpoint", "Auto"):
        config["tags"][name] = {"connection": "plc", "address": f"nsu=urn:oven;s={name}"}
    guarded = {"limits": {"min": 150, "max": 220}, "interlocks": ["$tags.Auto.value == true"]}
    config["functions"] = {
        "look": {"type": "read", "tags": ["Setpoint"]},
        "heat": {"type": "write", "tag": "Setpoint", **guarded},
    }
    config["roles"] = {"Oven": {"execute": ["heat"]}}
    account = {"apiKey": {"env": "DUMMY_KEY"}, "baseUrl": model_url, "models": ["claude-sonnet-5-6"]}
    config["accounts"] = {"scripted": {**account, "dailyUsd": 1e6}}
    agent = {"type": "ai.agent", "model": "scripted/claude-sonnet-5-6", "toolFunctionIDs": ["look"]}
    tool = {"type": "tool", "function": "heat", "inputs": {"value": "{{ $vars.to }}", "reason": "benchmark"}}
    config["pipelines"]["agent"] = {"trigger": agent_trigger, "nodes": {"ask": agent}}
    config["pipelines"]["propose"] = {"runAs": "Oven", "trigger": {"type": "manual"}, "variables": {"to": {}}}
    config["pipelines"]["propose"]["nodes"] = {"set": {**tool, "writeMode": "approval"}}
    return config


def approval_to_plc(gateway, plc, turn):
    """Seconds from sending the approval until the PLC has the write."""
    gateway.api.post("/api/pipelines/propose/start", {"variables": {"to": 170 + turn % 2}})
    [pending] = wait_until(lambda: gateway.api.get("/api/approvals"), every=0.01)
    began = time.time()
    write = gateway.api.post(f"/api/approvals/{pending['id']}/approve")
    assert write["state"] == "confirmed", write
    return plc.writes[-1].arrived - began


def report(what, seconds):
    figures = (1000 * percentile(seconds, share) for share in (0.5, 0.99, 1))
    print(
        "{}: median {:.1f} ms, p99 {:.1f} ms, worst {:.1f} ms".format(what, *figures), f"({len(seconds):,})"
    )


def stream():
    thinking = each_turn(stall(call("look"), seconds=0.2), stall(answer(answer="fine"), seconds=0.2))
    for what, trigger in (
        ("alone", {"type": "manual"}),
        ("with agent runs in flight", {"type": "schedule", "every": "1s"}),
    ):
        port = free_port()
        with (
            scratch() as folder,
            Mosquitto(folder) as broker,
            opcua_server(folder, port, 0, 0),
            ScriptedModel(thinking) as model,
        ):
            config = whole_gateway(broker.url, f"opc.tcp://127.0.0.1:{port}", model.url, trigger)
            for copy in range(3):
                config["pipelines"][f"agent{copy}"] = config["pipelines"]["agent"]
            with (
                Plantgate(folder, config) as gateway,
                Wire(broker.port, "out/#") as out,
                Wire(broker.port) as plant,
            ):
                gateway.subscribed()
                series = readings(32 * RATE)
                plant.send((packet(t, b'{"value":%r,"ts":%r}' % (v, time.time())) for t, v in series), RATE)
                sent = [(arrived, json.loads(payload)["time"]) for arrived, _, payload in out.messages()]
                delays = [arrived - datetime.fromisoformat(stamp).timestamp() for arrived, stamp in sent]
                report(f"Sample to forward at {RATE:,} a second, {what}", delays[len(delays) // 16 :])
                for page in ("status", "pipelines", "runs", "approvals", "tags"):
                    gateway.api.get(f"/api/{page}")
                print(f"  {len(model.requests)} model calls, {gateway.megabytes():.0f} MB")


def approval():
    with scratch() as folder, Mosquitto(folder) as broker, plc_in_thread() as plc:
        config = whole_gateway(broker.url, plc.url, "http://127.0.0.1:1", {"type": "manual"})
        config["functions"]["heat"]["readBack"] = {"settle": "10ms"}
        with Plantgate(folder, config) as gateway:
            gateway.subscribed()
            report("Approval to PLC write", [approval_to_plc(gateway, plc, turn) for turn in range(300)])


def timed(*arguments):
    began = time.perf_counter()
    subprocess.run([PLANTGATE, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def listed(connection, addresses):
    return "tags:\n" + "".join(
        f'  tag{n}: {{connection: {connection}, address: "{address}", unit: bar}}\n'
        for n, address in enumerate(addresses)
    )


def idle():
    """Each of 10,000 tags has a value, and none changes."""
    port = free_port()
    with (
        scratch() as folder,
        Mosquitto(folder) as broker,
        opcua_server(folder, port, 10_000, 0),
        Wire(broker.port) as plant,
    ):
        for kind, settings, address in (
            ("MQTT", f'type: mqtt, url: "{broker.url}"', "plant/{}"),
            (
                "OPC UA",
                f'type: opcua, url: "opc.tcp://127.0.0.1:{port}", security: none',
                "nsu=urn:oven;s=T{}",
            ),
        ):
            config = f"connections: {{c: {{{settings}}}}}\n" + listed("c", map(address.format, range(10_000)))
            config += "pipelines: {p: {trigger: {type: onChange, tags: 'tag*'},"
            config += " nodes: {n: {type: set, values: 1}}}}\n"
            began = time.perf_counter()
            with Plantgate(folder, config) as gateway:
                gateway.subscribed()
                print(f"{kind}, 10,000 tags: subscribed {time.perf_counter() - began:.1f} s after start")
                plant.send(packet(f"plant/{n}", n) for n in range(10_000))
                wait_until(lambda: gateway.samples() >= 10_000)
                time.sleep(2)
                cpu, written = gateway.cpu_seconds(), gateway.bytes_written()
                time.sleep(30)
                share, written = (gateway.cpu_seconds() - cpu) / 30, gateway.bytes_written() - written
                print(f"  idle: {share:.2%} of a core, {written} bytes written, {gateway.megabytes():.0f} MB")
                for command in (["--help"], ["status", "-c", gateway.config], ["tags", "-c", gateway.config]):
                    print(f"  {command[0]}: {statistics.median(timed(*command) for _ in range(7)):.2f} s")


def check():
    for tags in (10_000, 100_000):
        with scratch() as folder:
            config = 'connections: {c: {type: mqtt, url: "mqtt://127.0.0.1"}}\n'
            path = write_config(folder, config + listed("c", map("plant/{}".format, range(tags))))
            print(f"check, {tags:,} tags: {timed('check', '-c', path):.1f} s")


def backlog():
    """Forwards stored while their broker was down, and how fast they then leave."""
    for count in (40_000, 400_000):
        with scratch() as folder, Mosquitto(folder) as cell, Wire(cell.port) as plant:
            site = Mosquitto(folder)
            config = thin_out(site.url, forward_qos=1)
            config["connections"]["cell"] = {"type": "mqtt", "url": cell.url}
            config["tags"]["field"]["connection"] = "cell"
            config["pipelines"]["thin-out"]["trigger"] = {"type": "sample", "tags": ["field"]}
            with Plantgate(folder, config) as gateway:
                gateway.wait_for('"subscribed"')
                plant.send(packet(topic, {"value": value}) for topic, value in readings(count))

                def waiting():
                    return gateway.api.get("/api/status")["connections"]["broker"]["forwardBacklog"]

                wait_until(lambda count=count: waiting() == count)
                with site:
                    gateway.subscribed()
                    began = time.perf_counter()
                    wait_until(lambda: not waiting())
                    rate = count / (time.perf_counter() - began)
                print(
                    f"A backlog of {count:,} drains at {rate:,.0f} a second, in {gateway.megabytes():.0f} MB"
                )


def main():
    parts = {part.__name__: part for part in (stream, approval, idle, check, backlog)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    print(machine())
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
