"""Runs `plantgate` commands in forks of a process that has imported them, which is most of what one costs.

An order is a packet on the server's input, with the command's output, its errors, and a socket on which
the pid and then the exit status are told. The server ends with its input.
"""

import asyncio
import atexit
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

IMPORTED_ON_FIRST_USE = (
    "anthropic",
    "anyio._backends._asyncio",
    "connectors.modbus.connector",
    "connectors.mqtt.connector",
    "connectors.opcua.connector",
    "connectors.s7.cpu",
    "gateway.agent.messages_api",
    "httpcore2",
    "jsonschema",
)
"""By a daemon, if its config needs them."""


class Fork:
    """A running command, with what tests use of an asyncio `Process`."""

    def __init__(self, pid, reader, writer):
        self.pid, self.returncode = pid, None
        self._ending = asyncio.create_task(self._await_end(reader, writer))

    async def _await_end(self, reader, writer):
        self.returncode = int(await reader.readline())
        writer.close()

    async def wait(self):
        await asyncio.shield(self._ending)
        return self.returncode

    def send_signal(self, number):
        try:
            os.kill(self.pid, number)
        except ProcessLookupError:
            assert self.returncode is None  # it has ended, and that is yet to be read

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


async def fork(arguments, environment, stdout, stderr, prelude=""):
    """Start a command that writes to these two files. `prelude` is Python for it to run first."""
    order = {
        "arguments": arguments,
        "environment": environment,
        "folder": str(Path.cwd()),
        "prelude": prelude,
    }
    ours, theirs = socket.socketpair()
    with theirs:
        files = [each.fileno() for each in (stdout, stderr, theirs)]
        socket.send_fds(_server(), [json.dumps(order).encode()], files)
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    return Fork(int(await reader.readline()), reader, writer)


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_for_each_order():
    """Returns only in the process that is to be the command."""
    with socket.socket(fileno=os.dup(0)) as orders:
        while True:
            order, files, *_ = socket.recv_fds(orders, 1 << 20, 3)
            if not order:
                with suppress(ChildProcessError):  # only those that are waited for count in a suite's time
                    while os.waitpid(-1, os.WNOHANG)[0]:
                        pass
                os._exit(0)
            if os.fork() == 0:
                break
            for file in files:
                os.close(file)
    stdout, stderr, news = files
    if pid := os.fork():
        os.write(news, b"%d\n" % pid)
        os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    for stream, file in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(file, stream)
    return json.loads(order)


def _serve():
    gc.disable()
    for module in (*IMPORTED_ON_FIRST_USE, "gateway.cli.client", "gateway.daemon", "uvloop"):
        importlib.import_module(module)
    from gateway.cli.main import main

    gc.freeze()
    gc.unfreeze = lambda: None  # or each daemon walks, and so copies, all that it shares with the server
    gc.enable()
    order = _fork_for_each_order()
    os.chdir(order["folder"])
    os.environ.clear()
    os.environ.update(order["environment"])
    sys.argv[1:] = order["arguments"]
    exec(order["prelude"], {})
    try:
        main()
    except SystemExit as end:
        atexit.register(_end_at_once, end.code or 0)


def _end_at_once(status):
    """Once its threads have ended. To free each object, it would have to copy all the server's memory."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    _serve()
