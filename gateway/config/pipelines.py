"""Validates one pipeline: its header, its trigger, and its nodes in the order that messages pass them."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.config.document import Document
from gateway.config.graph import Graph
from gateway.config.model import PipelineSettings
from gateway.config.names import ConfigNames
from gateway.config.node_names import NodeNames, Rights
from gateway.config.problems import Key, closest, suggestion
from gateway.config.setting_schema import keys_of
from gateway.config.tree import Node, Table, texts
from gateway.config.validation import Validator
from gateway.config.walk import find
from gateway.core.expressions import Template
from gateway.core.message import TRIGGER
from gateway.core.pipelines import PipelineHeader
from gateway.functions.base import FunctionSettings
from gateway.nodes.base import NodeSettings
from gateway.nodes.catalog import NODE_TYPES
from gateway.triggers.base import TriggerSettings
from gateway.triggers.catalog import TRIGGER_TYPES

MOST_NODES = 1000
_PARTS = ("trigger", "nodes")
_EDGES = ("next", "onError")


def default_keys() -> dict[str, type[NodeSettings]]:
    """What `defaults:` may set, and the first type of node that has each."""
    models = [model for kind, model in reversed(list(NODE_TYPES.items())) if kind.startswith("ai.")]
    own = {"type", *keys_of(NodeSettings)}
    return {key: model for model in models for key in keys_of(model) if key not in own}


def _may_hide_an_edge(node: Node) -> bool:
    """Whether its `next` or `onError` may be lost in an error, which is reported when the node is read."""
    if not isinstance(node, Table):
        return True
    model = NODE_TYPES.get(str(node.get("type")), NodeSettings)
    return any(closest(key, _EDGES) for key in node.keys() - keys_of(model))


@dataclass
class ValidParts:
    """Those parts of a pipeline that are valid, so that the rules can look at them even if others are not."""

    header: PipelineHeader | None
    trigger: TriggerSettings | None
    nodes: dict[str, NodeSettings]

    def whole(self) -> PipelineSettings:
        assert self.header and self.trigger
        return PipelineSettings.model_construct(**dict(self.header), trigger=self.trigger, nodes=self.nodes)


class PipelineReader:
    """Validates pipelines, with `defaults:` merged into their `ai.*` nodes."""

    def __init__(
        self,
        document: Document,
        validator: Validator,
        names: ConfigNames,
        functions: Mapping[str, FunctionSettings],
    ) -> None:
        self._document = document
        self._validator = validator
        self._names = names
        self._functions = functions
        self._defaults = self._read_defaults()

    def _read_defaults(self) -> Table:
        written = self._validator.table(self._document.root.get("defaults"), ("defaults",)) or Table()
        known = default_keys() if written else {}
        defaults = Table()
        for key, value in written.items():
            if key in known:
                defaults.put(key, value, written.places[key])
                continue
            hint = suggestion(key, known, "only the settings of ai.* nodes can have defaults")
            self._document.error(("defaults", key), f"unknown key; {hint}")
            if meant := closest(key, known):  # or every node would be told that it lacks this
                defaults.put(meant, value, written.places[key])
        return defaults

    def read(self, name: str, node: Node) -> ValidParts:
        key = ("pipelines", name)
        table = self._validator.table(node, key)
        if table is None:
            return ValidParts(None, None, {})
        if "/" in name:
            self._document.error(key, "a pipeline's name is part of web addresses; write it without a /")
        rights = Rights.of(table, self._document.root, self._functions)
        if not self._document.is_whole:
            rights.may_execute = None
        own = table.part([setting for setting in table if setting not in _PARTS])
        header = self._validator.settings(
            PipelineHeader, own, key, self._names.seen_from(*key), beside=_PARTS
        )
        for part in _PARTS:
            if not table.get(part) and not closest(part, own):
                self._document.error((*key, part), "is required; add it")
        variables = (
            None if closest("variables", own.keys() - {"variables"}) else set(table.table("variables"))
        )
        trigger = None
        if written := table.get("trigger"):
            names = NodeNames(self._names.seen_from(*key), rights, (), variables)
            if model := self._validator.kind(TRIGGER_TYPES, written, (*key, "trigger")):
                trigger = self._validator.settings(model, written, (*key, "trigger"), names)
        nodes = self._validator.table(table.get("nodes"), (*key, "nodes")) or Table()
        return ValidParts(header, trigger, self._nodes(nodes, (*key, "nodes"), rights, variables))

    def _nodes(
        self, table: Table, key: Key, rights: Rights, declared: set[str] | None
    ) -> dict[str, NodeSettings]:
        if len(table) > MOST_NODES:
            self._document.error(key, f"has more than {MOST_NODES:,} nodes; split the pipeline")
            return {}
        edges = {name: [to for edge in _EDGES for to in texts(table.table(name).get(edge))] for name in table}
        graph = Graph(edges)
        is_sound = self._check_graph(table, key, graph, edges)
        nodes: dict[str, NodeSettings] = {}
        names = self._names.seen_from("pipelines", str(key[1]))
        for name in graph.order:
            upstream = graph.upstream[name]
            variables = None
            if declared is not None and is_sound and upstream <= nodes.keys():
                variables = declared.union(*(nodes[earlier].sets_variables() for earlier in upstream))
            if node := self._node(table[name], (*key, name), NodeNames(names, rights, table, variables)):
                nodes[name] = node
                if is_sound:
                    self._check_reads(node, (*key, name), table.keys() - upstream - {TRIGGER})
        return {name: nodes[name] for name in table if name in nodes}

    def _check_graph(self, table: Table, key: Key, graph: Graph, edges: Mapping[str, list[str]]) -> bool:
        """Whether the graph is as it was meant, so that what is upstream of what can be judged."""
        if TRIGGER in table:
            self._document.error((*key, TRIGGER), "this name means the trigger's result; rename the node")
        for cycle in graph.cycles:
            edge = "next" if cycle[-1] in texts(table.table(cycle[-2]).get("next")) else "onError"
            message = f"closes the circle {' → '.join(cycle)}; a pipeline cannot loop, so remove a link"
            self._document.error((*key, cycle[-2], edge), message)
        dangling = any(to not in table for following in edges.values() for to in following)
        if graph.cycles or dangling or any(map(_may_hide_an_edge, table.values())):
            return False
        for name in graph.unreached():
            first = next(iter(table))
            message = (
                f"no message reaches this node, as they enter at {first!r}; name it in a `next`, or remove it"
            )
            self._document.error((*key, name), message)
        return not graph.unreached()

    def _node(self, node: Node, key: Key, names: NodeNames) -> NodeSettings | None:
        model = self._validator.kind(NODE_TYPES, node, key)
        if model is None or not isinstance(node, Table):
            return None
        defaulted = self._defaulted(node, model)
        merged = node.part(list(node))
        for setting in defaulted:
            merged.put(setting, self._defaults[setting], self._defaults.places[setting])
        return self._validator.settings(model, merged, key, names, defaulted=defaulted)

    def _defaulted(self, node: Table, model: type[NodeSettings]) -> list[str]:
        if not str(node["type"]).startswith("ai."):
            return []
        own = set(node)
        account, slash, _ = str(node.get("model")).partition("/")
        if slash and account in self._document.root.table("accounts"):
            own.add("account")
        return [key for key in keys_of(model) if key in self._defaults and key not in own]

    def _check_reads(self, node: NodeSettings, key: Key, not_upstream: set[str]) -> None:
        for where, template in find(Template, node, key):
            for name in sorted(not_upstream & {*template.names, *template.keys_of("$node")}):
                message = f"{name!r} does not run before this node; read an earlier one, or change a `next`"
                self._document.error(where, message)
