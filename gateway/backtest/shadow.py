"""Changes a config so that every write is checked and recorded, and none is sent."""

from collections.abc import Sequence

from gateway.config.model import Config
from gateway.functions.base import FunctionSettings
from gateway.functions.setpoints import WriteGroupSettings, WriteSettings
from gateway.nodes.agent import AgentSettings
from gateway.nodes.base import NodeSettings
from gateway.nodes.tool import ToolSettings


def in_shadow(config: Config) -> Config:
    nodes = [node for pipeline in config.pipelines.values() for node in pipeline.nodes.values()]
    unattended = {name for node in nodes for name in _called_without_approval(node)}
    pipelines = {
        name: pipeline.model_copy(update={"nodes": {key: _shadowed(n) for key, n in pipeline.nodes.items()}})
        for name, pipeline in config.pipelines.items()
    }
    functions = {name: _as_live(each, name in unattended) for name, each in config.functions.items()}
    return config.model_copy(update={"pipelines": pipelines, "functions": functions})


def _shadowed(node: NodeSettings) -> NodeSettings:
    may_write = getattr(node, "write_mode", "deny") != "deny"
    return node.model_copy(update={"write_mode": "shadow"}) if may_write else node


def _called_without_approval(node: NodeSettings) -> Sequence[str]:
    if not isinstance(node, AgentSettings | ToolSettings) or node.write_mode in ("deny", "approval"):
        return ()
    return node.tool_function_ids if isinstance(node, AgentSettings) else [node.function]


def _as_live(function: FunctionSettings, is_unattended: bool) -> FunctionSettings:
    """A shadow write gives way to an operator's change, which one that a person approves need not."""
    if isinstance(function, WriteSettings | WriteGroupSettings) and (
        function.approval.is_required or not is_unattended
    ):
        return function.model_copy(update={"operator_pause": 0.0})
    return function
