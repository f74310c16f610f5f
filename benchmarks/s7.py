"""Polling the C Snap7 server, with the PDU of an S7-1500: values per CPU-second, beside nodes7."""

from functools import partial

from polled import POLLING, VALUES, Case, bare_client, gateway, main

from support.s7 import Snap7Server


def plantgate(folder, server):
    tags = {
        f"w{n}": {"connection": "cpu", "address": f"DB1.DBW{2 * n}", "encoding": "uint16"}
        for n in range(VALUES)
    }
    return gateway(folder, {"cpu": {"type": "s7", "url": server.url, "polling": POLLING}}, tags)


def nodes7(folder, server):
    return bare_client(folder, "nodes7.js", server.port)


if __name__ == "__main__":
    server = partial(Snap7Server, pdu_size=960, DB1=2 * VALUES)
    main(__doc__, {"plantgate": Case(server, plantgate), "nodes7": Case(server, nodes7)})
