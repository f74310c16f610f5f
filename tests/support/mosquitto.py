import getpass
import socket
import subprocess
import time
from contextlib import suppress

from support.programs import free_port, need


class Mosquitto:
    """A broker of the test's own, which can be stopped and started again on the same port."""

    def __init__(self, folder, config="allow_anonymous true"):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = folder / f"mosquitto-{self.port}.conf"
        self._config.write_text(
            f"user {getpass.getuser()}\nmax_queued_messages 0\nset_tcp_nodelay true\n"
            f"listener {self.port} 127.0.0.1\n{config}\n"
        )
        self.log = folder / f"mosquitto-{self.port}.log"
        self._process = None

    def with_more(self, config):
        self._config.write_text(f"{self._config.read_text()}{config}\n")
        return self

    def start(self):
        with self.log.open("a") as log:
            self._process = subprocess.Popen([need("mosquitto"), "-c", self._config], stdout=log, stderr=log)
        while True:
            assert self._process.poll() is None, self.log.read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)

    def stop(self):
        # It misses a signal that comes between its listening and its main loop.
        while self._process and self._process.poll() is None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)

    __enter__ = start

    def __exit__(self, *_):
        self._process.kill()  # an orderly stop takes a tenth of a second, and its sessions are done with
        self._process.wait()
