"""Brokers that hang up on what their access rules deny.

The user `gateway` may not publish to a topic that holds "readonly" or "denied", nor subscribe to one that
holds "denied". A client that gives no name may do anything.
"""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

from support.programs import free_port, missing, need, peer

PASSWORD_VARIABLE = "PLANTGATE_TEST_BROKER_PASSWORD"
PASSWORD = os.environ[PASSWORD_VARIABLE] = "biscuit"
LOGIN = {"username": "gateway", "password": {"env": PASSWORD_VARIABLE}}

_NODE = Path(__file__).parents[1] / "node"


class Aedes:
    """npm's aedes, which speaks only MQTT 3.1.1."""

    def __init__(self, most_filters=None):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._arguments = [str(each) for each in (self.port, most_filters) if each]

    def __enter__(self):
        if not (_NODE / "node_modules" / "aedes").is_dir():
            missing("aedes", "npm install --prefix tests/node")
        command = [need("node"), _NODE / "aedes.js", *self._arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout.readline() == b"ready\n"
        return self

    def __exit__(self, *_):
        self._process.communicate()


class RabbitMQ:
    """RabbitMQ with its MQTT plugin. It, its distribution port and its own epmd listen on loopback only."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.log = folder / "rabbitmq.log"
        self._folder = folder

    def __enter__(self):
        server, epmd = peer("rabbitmq", "lib/rabbitmq/sbin/rabbitmq-server"), peer("rabbitmq", "bin/epmd")
        folder, epmd_port = self._folder, str(free_port())
        self._write_config()
        environment = {
            "PATH": f"{epmd.parent}{os.pathsep}{os.defpath}",
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": epmd_port,
            "RABBITMQ_NODENAME": "interop@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none",
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_LOGS": "-",
        }
        with self.log.open("w") as log:
            options = {"env": environment, "cwd": folder, "stdout": log, "stderr": log}
            self._processes = [
                subprocess.Popen([program], start_new_session=True, **options) for program in (epmd, server)
            ]
        try:
            while "Server startup complete" not in self.log.read_text():  # the rules load after it listens
                assert self._processes[-1].poll() is None, self.log.read_text()
                time.sleep(0.1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _write_config(self):
        users, place = ("gateway", "plant"), {"vhost": "/"}
        rules = {"write": "^(?!.*(denied|readonly))", "read": "^(?!.*denied)"}
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": user, "password": PASSWORD, "tags": []} for user in users],
            "permissions": [
                {"user": user, "configure": ".*", "write": ".*", "read": ".*", **place} for user in users
            ],
            "topic_permissions": [{"user": "gateway", "exchange": "amq.topic", **rules, **place}],
        }
        (self._folder / "definitions.json").write_text(json.dumps(definitions))
        (self._folder / "plugins").write_text("[rabbitmq_mqtt].\n")
        (self._folder / "rabbitmq.conf").write_text(
            "listeners.tcp = none\n"
            f"mqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "mqtt.sparkplug = true\n"
            "anonymous_login_user = plant\n"
            f"anonymous_login_pass = {PASSWORD}\n"
            "definitions.import_backend = local_filesystem\n"
            f"definitions.local.path = {self._folder / 'definitions.json'}\n"
        )
