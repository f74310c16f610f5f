import json
import subprocess
from pathlib import Path

from support.programs import missing, need

_FOLDER = Path(__file__).parents[1] / "node"


class Tahu:
    """Eclipse Tahu's encoder and decoder: Sparkplug payloads that owe nothing to our schema."""

    def __enter__(self):
        if not (_FOLDER / "node_modules" / "sparkplug-payload").is_dir():
            missing("sparkplug-payload", "npm install --prefix tests/node")
        command = [need("node"), _FOLDER / "tahu.js"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def encode(self, metrics, **payload):
        return bytes.fromhex(self._ask({"encode": {"metrics": metrics, **payload}}))

    def decode(self, payload):
        """64-bit numbers come as text."""
        return self._ask({"decode": payload.hex()})

    def _ask(self, request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


class TahuNode:
    """An edge node on Eclipse Tahu's client.

    Its device Oven has Setpoint (180, by alias), Mode (bake) and the template Fan, with another inside it.
    """

    def __init__(self, broker, group="Plant", node="Edge", compression=None):
        self._arguments = [str(each) for each in (broker.port, group, node, compression) if each]

    def __enter__(self):
        if not (_FOLDER / "node_modules" / "sparkplug-client").is_dir():
            missing("sparkplug-client", "npm install --prefix tests/node")
        command = [need("node"), _FOLDER / "tahu-node.js", *self._arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._process.stdout.readline() == "ready\n"
        return self

    def __exit__(self, *_):
        """It vanishes without a goodbye, and `commands` is what it was told."""
        self.commands = [json.loads(line) for line in self._process.communicate()[0].splitlines()]
