"""Changes a config so that every write is checked and recorded, and none is sent."""

from collections.abc import Sequence

from gateway.config.model import Config
from gateway.functions.base import GuardedSettings
from gateway.nodes.agent import AgentSettings
from gateway.nodes.base import NodeSettings
from gateway.nodes.tool import ToolSettings


def in_shadow(config: Config) -> Config:
    nodes = [node for pipeline in config.pipelines.values() for node in pipeline.nodes.values()]
    called = {name for node in nodes for name in _called_without_approval(node)}
    unattended = frozenset(
        name
        for name, function in config.functions.items()
        if name in called and isinstance(function, GuardedSettings) and not function.approval.is_required
    )
    pipelines = {
        name: pipeline.model_copy(update={"nodes": {key: _shadowed(n) for key, n in pipeline.nodes.items()}})
        for name, pipeline in config.pipelines.items()
    }
    return config.model_copy(update={"pipelines": pipelines, "unattended": unattended})


def _shadowed(node: NodeSettings) -> NodeSettings:
    may_write = getattr(node, "write_mode", "deny") != "deny"
    return node.model_copy(update={"write_mode": "shadow"}) if may_write else node


def _called_without_approval(node: NodeSettings) -> Sequence[str]:
    if not isinstance(node, AgentSettings | ToolSettings) or node.write_mode != "allow":
        return ()
    return node.tool_function_ids if isinstance(node, AgentSettings) else [node.function]
