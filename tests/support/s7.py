"""S7 servers for tests: the C library's own, and a relay that shows and disturbs what passes."""

import asyncio
import json
import subprocess
from pathlib import Path

from support.programs import free_port, missing
from support.proxy import Proxy

READ, WRITE = 0x04, 0x05


def snap7_python():
    """A Python that has python-snap7 2, which wraps the C library."""
    python = Path(__file__).parents[2] / ".peers/snap7/bin/python"
    return python if python.exists() else missing("the C Snap7 library", "make snap7-peer")


class Snap7Server:
    """`sizes` gives the bytes of each area, as in `DB1=100, M=16`."""

    def __init__(self, pdu_size=240, **sizes):
        self.port = free_port()
        self.url = f"s7://127.0.0.1:{self.port}"
        self._arguments = [str(self.port), str(pdu_size), *(f"{name}={size}" for name, size in sizes.items())]

    def __enter__(self):
        command = [snap7_python(), "-I", Path(__file__).with_name("snap7_server.py"), *self._arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._process.stdout.readline()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def tell(self, *command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def put(self, area, start, data):
        self.tell("put", area, start, data.hex())

    def get(self, area, start, size):
        return bytes.fromhex(self.tell("get", area, start, size))


def frame(message, is_last=True):
    return b"\x03\x00" + (7 + len(message)).to_bytes(2) + bytes([2, 0xF0, 0x80 * is_last]) + message


class S7Relay(Proxy):
    """Records each S7 message. `on_reply` may be replaced, to give the frames that go in a reply's place."""

    def __init__(self, upstream_port):
        super().__init__(upstream_port)
        self.url = f"s7://127.0.0.1:{self.port}"
        self.requests, self.replies = [], []

    def sent(self, function):
        return [request for request in self.requests if request[1] == 1 and request[10] == function]

    async def on_reply(self, reply):
        return frame(reply)

    async def _pump(self, reader, writer, upward):
        await super()._pump(_Frames(reader, self, upward), writer, upward)


class _Frames:
    def __init__(self, reader, relay, upward):
        self._reader, self._relay, self._upward = reader, relay, upward

    async def read(self, _):
        try:
            head = await self._reader.readexactly(4)
            whole = head + await self._reader.readexactly(int.from_bytes(head[2:]) - 4)
        except asyncio.IncompleteReadError:
            return b""
        if whole[5] != 0xF0:
            return whole
        (self._relay.requests if self._upward else self._relay.replies).append(whole[7:])
        return whole if self._upward else await self._relay.on_reply(whole[7:])
