"""`plantgate reload`: have a running gateway take up its config again."""

from gateway.cli.client import DaemonClient, TokenOption
from gateway.cli.shared import ConfigOption, JsonOption
from gateway.cli.terminal import print_json


def reload(config: ConfigOption = None, json: JsonOption = False, token: TokenOption = None) -> None:
    """Have the running gateway take up its config. Exit 2 if that is invalid, and 1 on any other refusal."""
    running = DaemonClient(config, token).post("/api/reload")
    if json:
        print_json(running)
    else:
        print(f"Reloaded {running['path']}.")
