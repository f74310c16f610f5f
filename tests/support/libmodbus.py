"""A Modbus device that we did not write: libmodbus, over TCP, RTU over TCP, or a pair of serial ports."""

import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from support.programs import free_port, missing, need

_WRITES = (5, 6, 15, 16, 22)


@cache
def _binary():
    if not Path("/usr/include/modbus/modbus.h").exists():
        missing("libmodbus", "apt install libmodbus-dev")
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("libmodbus_server.c"), Path(folder, "server")
        subprocess.run([need("gcc"), "-O1", "-Wall", source, "-o", program, "-lmodbus"], check=True)
        return program.read_bytes()


def _spare_ports(count):
    """`free_port` has too few for a plant of devices."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class LibmodbusServer:
    """`libmodbus_server.c` lists what `tell` can say. With several `ports` it stands for as many devices."""

    def __init__(self, scheme="tcp", ports=1):
        self.scheme = scheme
        self.ports = [free_port(), *_spare_ports(ports - 1)]
        self.url = f"{scheme}://127.0.0.1:{self.ports[0]}"
        self._told = 0

    def __enter__(self):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            program, self._out = folder / "server", folder / "out"
            program.write_bytes(_binary())
            program.chmod(0o700)
            places = [self._plug_in(stack, folder)] if self.scheme == "serial" else map(str, self.ports)
            with self._out.open("w") as out:
                command = [program, self.scheme, *places]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, bufsize=0)
            stack.enter_context(self._process)
            self.tell("hole", 0, 0)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _plug_in(self, stack, folder):
        ends = [folder / "device", folder / "gateway"]
        self.cable = subprocess.Popen([need("socat"), *(f"pty,raw,echo=0,link={end}" for end in ends)])
        stack.enter_context(self.cable)
        stack.callback(self.cable.kill)
        while not all(end.exists() for end in ends):
            assert self.cable.poll() is None
            time.sleep(0.005)
        self.url = f"serial://{ends[1]}"
        return ends[0]

    def tell(self, verb, first=0, second=0):
        """Returns how many holding registers have been read so far."""
        self._process.stdin.write(f"{verb} {first} {second}\n".encode())
        self._told += 1
        while len(answers := [line for line in self._lines() if line.startswith("ok")]) < self._told:
            assert self._process.poll() is None
            time.sleep(0.001)
        return int(answers[-1].split()[1])

    def set(self, first, *registers):
        for number, value in enumerate(registers, start=first):
            self.tell("set", number, value)

    @property
    def requests(self):
        """Each is the unit, the function and its data."""
        return [bytes.fromhex(line) for line in self._lines() if not line.startswith("ok")]

    @property
    def writes(self):
        """In hex, from the function on."""
        return [request[1:].hex(" ") for request in self.requests if request[1] in _WRITES]

    def _lines(self):
        return self._out.read_text().split("\n")[:-1]
