"""Validates the sections whose entries stand alone: tags, functions, accounts, roles and general settings."""

from collections.abc import Mapping
from typing import Any, TypeVar

from connectors.catalog import CONNECTION_TYPES
from connectors.settings import Settings, TagSettings
from gateway.config.document import NAMED_SECTIONS, Document
from gateway.config.model import GeneralSettings
from gateway.config.names import ConfigNames
from gateway.config.problems import closest
from gateway.config.tree import Node, Table
from gateway.config.validation import Validator
from gateway.tags.calculated.settings import CalculatedSettings

S = TypeVar("S", bound=Settings)

_READ_ELSEWHERE = (*NAMED_SECTIONS, "defaults", "include")
_OF_DEVICES = {
    **dict.fromkeys(("connection", "address"), "give the device's value a tag of its own, and read that"),
    **dict.fromkeys(("scale", "bit", "dataType"), "do that in the expression"),
    "maxAge": "give its inputs one",
}
"""The settings of a device's tag that a calculated tag lacks, each with what to do in its place."""


class SectionReader:
    """Validates a section at a time. Each method returns the valid entries, and reports the others."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._root = document.root
        self.validator = Validator(document)
        self.names = ConfigNames(document)

    def plain(self, section: str, model: type[S]) -> dict[str, S]:
        return {
            name: settings
            for name, node in self._root.table(section).items()
            if (settings := self._settings(model, node, section, name))
        }

    def typed(self, section: str, types: Mapping[str, type[S]]) -> dict[str, S]:
        return {
            name: settings
            for name, node in self._root.table(section).items()
            if (model := self.validator.kind(types, node, (section, name)))
            and (settings := self._settings(model, node, section, name))
        }

    def _settings(self, model: type[S], node: Node, section: str, name: str) -> S | None:
        return self.validator.settings(model, node, (section, name), self.names.seen_from(section, name))

    def tags(self, earlier: Mapping[str, TagSettings]) -> dict[str, TagSettings]:
        """Validate each tag by the settings of its connection's protocol."""
        connections = self._root.table("connections")
        protocols = {
            name: CONNECTION_TYPES.get(str(connections.table(name).get("type"))) for name in connections
        }
        strays: dict[str | None, list[str]] = {}
        tags: dict[str, TagSettings] = {}
        for name, node in self._root.table("tags").items():
            table = self.validator.table(node, ("tags", name))
            if table is None:
                continue
            connection = table.get("connection")
            if "expr" in table or (connection is None and closest("expr", table)):
                if calculated := self._calculated(name, table):
                    tags[name] = calculated
            elif not isinstance(connection, str) or connection not in protocols:
                strays.setdefault(connection if isinstance(connection, str) else None, []).append(name)
            elif (protocol := protocols[connection]) is None:
                continue
            elif protocol.tag_settings is None:
                message = f"{connection} has no tags to read; a `forward` node sends samples to it"
                self._document.error(("tags", name, "connection"), message)
            elif settings := self.validator.settings(
                protocol.tag_settings, table, ("tags", name), self.names
            ):
                settings.compact()
                tags[name] = earlier[name] if earlier.get(name) == settings else settings
        for connection, entries in strays.items():
            self._report_strays(connection, entries)
        return tags

    def _calculated(self, name: str, table: Table) -> TagSettings | None:
        """Validate a calculated tag. Its inputs are checked later, once every tag is known."""
        if key := next((key for key in _OF_DEVICES if key in table), None):
            self._document.error(("tags", name, key), f"a tag with `expr` has no {key}; {_OF_DEVICES[key]}")
            return None
        return self.validator.settings(CalculatedSettings, table, ("tags", name), None)

    def _report_strays(self, connection: str | None, entries: list[str]) -> None:
        """Renaming a connection is one mistake, however many tags it had."""
        if connection is None:
            for entry in entries:
                self._document.error(
                    ("tags", entry, "connection"),
                    "is required; name one of `connections:`, or calculate the tag with `expr`",
                )
            return
        try:
            self.names.check("connection", connection)
        except ValueError as error:
            more = f" ({len(entries):,} tags name it)" if len(entries) > 1 else ""
            self._document.error(("tags", entries[0], "connection"), f"{error}{more}")

    def general(self) -> dict[str, Any]:
        """Validate each general section alone, since its relative paths start at the file that it is in."""
        values: dict[str, Any] = {"data_dir": self._document.folders[self._document.path] / "data"}
        for key in self._root:
            if key not in _READ_ELSEWHERE:
                part = self._root.part([key])
                if read := self.validator.settings(
                    GeneralSettings, part, (), self.names, beside=_READ_ELSEWHERE
                ):
                    values.update({name: getattr(read, name) for name in read.model_fields_set})
        return values
