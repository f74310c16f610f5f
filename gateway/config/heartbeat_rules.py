"""Checks that a heartbeat has an address of its own.

A beat passes no guard, so anywhere else it would overwrite a guarded value, or fake one that a guard reads.
"""

from collections.abc import Mapping
from itertools import product

from connectors.settings import Place
from gateway.config.document import Document
from gateway.config.model import Config
from gateway.config.tag_directory import TagDirectory
from gateway.functions.setpoints import HeartbeatSettings


def check_heartbeats(
    document: Document, config: Config, tags: TagDirectory, relied_on: Mapping[str, str]
) -> None:
    for name, function in config.functions.items():
        if not isinstance(function, HeartbeatSettings):
            continue
        others = {other: each for other, each in config.functions.items() if other != name}
        uses = [(tag, f"{other} writes to") for other, each in others.items() for tag in each.written_tags]
        uses += [(tag, f"{reader} reads") for tag, reader in relied_on.items()]
        if use := next(
            (use for tag, use in uses if _may_share_address(config, tags, function.tag, tag)), None
        ):
            message = f"{use} the address of {function.tag} too; give the heartbeat one of its own"
            document.error(("functions", name, "tag"), message)


def _may_share_address(config: Config, tags: TagDirectory, *pair: str) -> bool:
    servers, places = [], list[list[Place]]()
    for name in pair:
        entry = tags.entry_of(name) or ""
        tag = config.tags.get(entry)
        if tag is None or tag.connection not in config.connections:
            return False  # that entry has an error of its own
        servers.append(config.connections[tag.connection])
        places.append([place for place in (tag.place(entry, name), tag.command_place) if place])
    server, other = servers
    return server.is_one_server(other) and any(server.may_overlap(a, b) for a, b in product(*places))
