"""Writes a valid config as one YAML file, with its includes read and its assets' copies written out."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from gateway.config.document import COPIED_SECTIONS, Document
from gateway.config.model import Config
from gateway.config.placeholders import FilledText
from gateway.config.problems import Key
from gateway.config.tree import Bare, Items, Node, Table, children, unquoted
from gateway.config.walk import find


def flattened(document: Document, config: Config) -> str:
    """Paths are made absolute, since each started at the file that named it.

    Each copy becomes a template of its own, since what an agent sees depends on which asset an entry is of.
    """
    paths = {key: str(path) for key, path in find(Path, config.model_copy(update={"tags": {}, "assets": {}}))}
    place = document.place(())
    root = document.root.part([key for key in document.root if key not in ("templates", "assets")])
    root.put("dataDir", "", place)
    for section in root.keys() & COPIED_SECTIONS:
        entries = root.table(section)
        root[section] = entries.part([name for name in entries if (section, name) not in document.copies])
        if not root[section]:
            del root[section]
    templates, assets = Table(), Table()
    for name, asset in config.assets.items():
        templates.put(name, copy := Table(), place)
        for section in COPIED_SECTIONS:
            if names := getattr(asset, section):
                copy.put(section, document.root.table(section).part(names), place)
        assets.put(name, listed := Table(), place)
        listed.put("template", name, place)
    if assets:
        root.put("templates", templates, place)
        root.put("assets", assets, place)
    events = [
        yaml.StreamStartEvent(),
        yaml.DocumentStartEvent(),
        *_events(root, (), paths),
        yaml.DocumentEndEvent(),
        yaml.StreamEndEvent(),
    ]
    text: str = yaml.emit(events, Dumper=yaml.CDumper, allow_unicode=True, width=1000)
    return text


def _events(node: Node, key: Key, paths: Mapping[Key, str]) -> Iterator[yaml.Event]:
    is_in_template = key[:1] == ("templates",)
    setting = key[2:] if is_in_template else key
    if isinstance(node, Table):
        is_one_line = len(setting) == 2 and setting[0] in (*COPIED_SECTIONS, "assets") and _is_flat(node)
        yield yaml.MappingStartEvent(None, None, True, flow_style=is_one_line)
        for name, item in node.items():
            yield _scalar(name, is_in_template)
            yield from _events(item, (*key, name), paths)
        yield yaml.MappingEndEvent()
    elif isinstance(node, Items):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=_is_flat(node))
        for index, item in enumerate(node):
            yield from _events(item, (*key, index), paths)
        yield yaml.SequenceEndEvent()
    elif node is None:
        yield yaml.ScalarEvent(None, None, (True, False), "null")
    else:
        settled = node.settled if isinstance(node, FilledText) else None
        yield _scalar(paths.get(setting) or (node if settled is None else settled), is_in_template)


def _is_flat(node: Table | Items) -> bool:
    return not any(isinstance(item, Table) for _, item in children(node))


def _scalar(text: str, is_in_template: bool) -> yaml.ScalarEvent:
    """Text is quoted or escaped wherever it would be read back as something else."""
    may_be_plain = isinstance(text, Bare) or (type(unquoted(str(text))) is str and text != "<<")
    written = text.replace("${", "$${") if is_in_template else text
    return yaml.ScalarEvent(None, None, (may_be_plain, True), str(written))
