"""Checks that no two assets are one machine, as when a row was copied and its node left as it was."""

from collections import defaultdict
from collections.abc import Hashable

from gateway.config.document import Document
from gateway.config.model import Config
from gateway.config.tag_directory import TagDirectory


def check_assets_are_apart(document: Document, config: Config, tags: TagDirectory) -> None:
    """They may read the same variable, such as a header's pressure, but not write it, nor share them all."""
    endpoints = {name: connection.endpoint for name, connection in config.connections.items()}
    reads: defaultdict[str, set[Hashable]] = defaultdict(set)
    for entry, tag in config.tags.items():
        if (asset := document.copies.asset_of("tags", entry)) and tag.connection in endpoints:
            reads[asset].add((endpoints[tag.connection], tag.place(entry, entry)))
    twins = set()
    readers: dict[Hashable, str] = {}
    for asset, places in reads.items():
        is_valid = config.tags.keys() >= set(config.assets[asset].tags)
        if is_valid and (first := readers.setdefault(frozenset(places), asset)) != asset:
            twins.add(asset)
            fix = "give each its own machine, or declare the tags that they share outside the template"
            document.error(
                ("assets", asset), f"every tag has the same address as in the asset {first}; {fix}"
            )

    writers: dict[Hashable, tuple[str, str]] = {}
    for name, function in config.functions.items():
        asset = document.copies.asset_of("functions", name)
        if asset is None or asset in twins:
            continue
        for written in function.written_tags:
            entry = tags.entry_of(written) or ""
            owner = document.copies.asset_of("tags", entry)
            if owner is None or (tag := config.tags[entry]).connection not in endpoints:
                continue
            target = (endpoints[tag.connection], tag.command_place or tag.place(entry, written))
            other, other_tag = writers.setdefault(target, (owner, written))
            if other != owner:
                cause = f"writes {written} at the same address as the asset {other} writes {other_tag}"
                fix = "give each its own, or declare one tag for both outside the template"
                document.error(("assets", owner), f"{cause}; {fix}")
