"""Every kind of node, by its `type`."""

from connectors.lazy_catalog import LazyCatalog
from gateway.nodes.base import NodeSettings

NODE_TYPES = LazyCatalog[NodeSettings](
    {
        "buffer": "gateway.nodes.buffer.settings:BufferSettings",
        "condition": "gateway.nodes.condition:ConditionSettings",
        "throttle": "gateway.nodes.throttle:ThrottleSettings",
        "set": "gateway.nodes.set:SetSettings",
        "forward": "gateway.nodes.forward:ForwardSettings",
        "ai.agent": "gateway.nodes.agent:AgentSettings",
        "ai.judge": "gateway.nodes.judge:JudgeSettings",
        "ai.consensus": "gateway.nodes.consensus:ConsensusSettings",
        "ai.map": "gateway.nodes.map:MapSettings",
        "tool": "gateway.nodes.tool:ToolSettings",
        "review": "gateway.nodes.review:ReviewSettings",
        "notify": "gateway.nodes.notify:NotifySettings",
        "end": "gateway.nodes.end:EndSettings",
    }
)
