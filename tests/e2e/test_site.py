"""configs/site as shipped, ports aside: three daemons and three bridged brokers."""

import asyncio
import getpass
import re
from contextlib import AsyncExitStack
from pathlib import Path

from support.command import ForkedCommand
from support.listener import listening
from support.mosquitto import Mosquitto
from support.plc import running_plc
from support.programs import free_port
from support.proxy import Proxy
from support.waiting import eventually

SHIPPED = Path(__file__).parents[2] / "configs/site"
BOXES = ("site", "cell1", "cell2")
BEYOND_THE_DEFAULT_QUEUE = 1200


class Uplink(Proxy):
    is_down = False

    async def _relay(self, reader, writer):
        if self.is_down:
            writer.close()
        else:
            await super()._relay(reader, writer)


def with_ports(name, ports):
    text = (SHIPPED / name).read_text(encoding="utf-8")
    return re.sub(r"(?:(?<=127.0.0.1:)|(?<=listener ))\d+", lambda port: str(ports[int(port[0])]), text)


async def test_a_cut_link_loses_nothing_and_keeps_the_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brokers = {box: Mosquitto(tmp_path) for box in BOXES}
    async with AsyncExitStack() as stack:
        plc = await stack.enter_async_context(running_plc())
        uplink = await stack.enter_async_context(Uplink(brokers["site"].port))
        ports = {4841: plc.port, 4842: plc.port} | {8080 + n: free_port() for n in range(3)}
        ports |= {1890 + n: brokers[box].port for n, box in enumerate(BOXES)}
        for box, broker in brokers.items():
            conf = with_ports(f"{box}.conf", ports | ({1890: uplink.port} if box == "cell1" else {}))
            # As root, Mosquitto would become a user who cannot write here.
            (tmp_path / f"mosquitto-{broker.port}.conf").write_text(f"user {getpass.getuser()}\n{conf}")
            stack.enter_context(broker)
        for path in SHIPPED.glob("*.yaml"):
            (tmp_path / path.name).write_text(with_ports(path.name, ports), encoding="utf-8")
        site = await stack.enter_async_context(listening(brokers["site"].port, "history/#", "alerts/#"))
        cell1 = await stack.enter_async_context(listening(brokers["cell1"].port, "out/moisture"))
        cell2 = await stack.enter_async_context(listening(brokers["cell2"].port))
        daemons = [ForkedCommand(tmp_path / f"{box}.yaml").daemon() for box in BOXES]
        await stack.enter_async_context(daemons[0])
        await asyncio.gather(*map(stack.enter_async_context, daemons[1:]))

        def history(cell, name="moisture"):
            """Delivery is at least once, so a value counts where it first appears."""
            return list(dict.fromkeys(each["value"] for each in site.payloads(f"history/{cell}/{name}")))

        def alerts():
            return [(each["tag"], each["state"]) for each in site.payloads("alerts/links")]

        await cell1.publish("lab/moisture", 0)
        await eventually(lambda: history("cell1") == [0] and history("cell2", "oven.temp") == [180])

        uplink.silent = True  # what the bridge sends now is lost on the way
        await cell1.publish("lab/moisture", 1)
        await eventually(lambda: len(cell1.heard) == 2)
        uplink.is_down, uplink.silent = True, False
        uplink.cut()
        await eventually(lambda: alerts() == [("links/cell1", "raised")])
        values = list(range(BEYOND_THE_DEFAULT_QUEUE))
        for start in range(2, len(values), 10):
            await asyncio.gather(*(cell1.publish("lab/moisture", n) for n in values[start : start + 10]))
        await cell2.publish("lab/moisture", 7)
        await eventually(lambda: len(cell1.heard) == len(values) and history("cell2") == [7])
        assert history("cell1") == [0]

        uplink.is_down = False
        await eventually(
            lambda: values[-1] in history("cell1") and alerts()[-1] == ("links/cell1", "cleared")
        )
        assert history("cell1") == values
        stamps = {each["value"]: each["time"] for each in site.payloads("history/cell1/moisture")}
        assert stamps == {each["value"]: each["time"] for each in cell1.payloads()}
