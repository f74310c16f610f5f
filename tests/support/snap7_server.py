"""The server of the original Snap7 library, in C. It runs under the Python of `make snap7-peer`.

    snap7_server.py PORT PDU_SIZE DB1=SIZE M=SIZE ...

Each line of input is a command in JSON, and is answered by one line.
"""

import ctypes
import json
import sys
import time

from snap7.server import Server
from snap7.type import Parameter, SrvArea

DATA_WRITE = 0x00040000
AREAS = {"I": SrvArea.PE, "Q": SrvArea.PA, "M": SrvArea.MK}


class Cpu:
    def __init__(self, port, pdu_size, sizes):
        self.server = Server(log=False)
        self.bytes_read = None
        self.memory = {name: (ctypes.c_uint8 * int(size))() for name, size in sizes}
        for name, memory in self.memory.items():
            self.server.register_area(AREAS.get(name, SrvArea.DB), int(name[2:] or 0), memory)
        self.server.set_param(Parameter.PDURequest, pdu_size)
        self.server.set_mask(1, DATA_WRITE)
        self.server.start_to("127.0.0.1", port)

    def put(self, name, start, text):
        data = bytes.fromhex(text)
        self.memory[name][start : start + len(data)] = data

    def get(self, name, start, size):
        return bytes(self.memory[name][start : start + size]).hex()

    def set_mode(self, mode):
        self.server.set_cpu_status(mode)

    def churn(self):
        """Change another tenth of DB1's words every 100 ms from now on. Returns how many have been read."""
        if self.bytes_read is None:
            self.bytes_read, self._tick = 0, int(10 * time.monotonic())
            self.server.set_read_events_callback(self._before_read)
        return self.bytes_read // 2

    def _before_read(self, event):
        self.bytes_read += event.EvtParam4
        memory = self.memory["DB1"]
        while self._tick < int(10 * time.monotonic()):
            self._tick += 1
            for low_byte in range(self._tick % 10 * 2 + 1, len(memory), 20):
                memory[low_byte] += 1

    def writes(self):
        """The block, the first byte and the size of each write since the last time."""
        events = iter(self.server.pick_event, None)
        return [[event.EvtParam2, event.EvtParam3, event.EvtParam4] for event in events]


if __name__ == "__main__":
    cpu = Cpu(int(sys.argv[1]), int(sys.argv[2]), [each.split("=") for each in sys.argv[3:]])
    print('"ready"', flush=True)
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(getattr(cpu, command)(*arguments)), flush=True)
