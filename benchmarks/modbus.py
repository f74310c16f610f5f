"""Polling libmodbus ten times a second while a tenth of its registers change: values per CPU-second."""

from functools import partial

from polled import POLLING, VALUES, Case, bare_client, gateway, main

from support.libmodbus import LibmodbusServer


def plantgate(folder, server):
    connections = {
        f"d{port}": {"type": "modbus", "url": f"tcp://127.0.0.1:{port}", "polling": POLLING}
        for port in server.ports
    }
    tags = {
        f"{name}.r{n}": {"connection": name, "address": f"holding:{n}"}
        for name in connections
        for n in range(VALUES // len(connections))
    }
    return gateway(folder, connections, tags)


def modbus_serial(folder, server):
    return bare_client(folder, "modbus-serial.js", server.ports[0])


CASES = {
    "plantgate, one device": Case(LibmodbusServer, plantgate),
    "plantgate, 200 devices": Case(partial(LibmodbusServer, ports=200), plantgate),
    "modbus-serial, one device": Case(LibmodbusServer, modbus_serial),
}

if __name__ == "__main__":
    main(__doc__, CASES)
