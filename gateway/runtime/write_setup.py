"""Works out from a config what may be written, and by which nodes."""

from collections.abc import Collection

from gateway.config.model import Config
from gateway.core.calls import Function
from gateway.core.message import WriteMode
from gateway.functions.build import heartbeats_of, operations_of
from gateway.writes.operation import NodeRights, Setup


def write_setup(
    config: Config,
    functions: Collection[Function],
    file_tools: Collection[Function],
    starts: Collection[Function],
) -> Setup:
    """`starts` are the tools that start pipelines. A node with `start_pipeline` may use them all."""
    nodes = {}
    for name, pipeline in config.pipelines.items():
        for node_name, node in pipeline.nodes.items():
            tools = {*node.tools(), *(s.name for s in starts if "start_pipeline" in node.tools())}
            mode: WriteMode = getattr(node, "write_mode", "deny")
            nodes[f"{name}.{node_name}"] = NodeRights(pipeline.run_as, mode, frozenset(tools))
    operations = operations_of([*file_tools, *starts, *functions])
    heartbeats = heartbeats_of(config.functions.values())
    return Setup(
        operations, heartbeats, config.connections, config.roles, nodes, config.digest, config.unattended
    )
