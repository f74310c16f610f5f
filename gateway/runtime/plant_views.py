"""Decides which tags and writes an agent's built-in tools show, so that it cannot mix up two machines."""

from gateway.agent.plant_view import WHOLE_PLANT, PlantView
from gateway.config.model import Config
from gateway.core.calls import Caller
from gateway.core.failure import Failure
from gateway.core.selection import Selection
from gateway.nodes.agent import AgentSettings
from gateway.tags.table import TagTable


def view_of(caller: Caller, config: Config, tags: TagTable) -> PlantView:
    """A node's `visibleTags`, or else its asset's tags and those of no asset. Raises Failure."""
    if caller.pipeline is None:
        return WHOLE_PLANT
    pipeline = config.pipelines.get(caller.pipeline)
    node = pipeline.nodes.get(caller.node or "") if pipeline else None
    if not isinstance(node, AgentSettings):
        raise Failure("TOOL_UNAVAILABLE", "a reload has taken away the node that had this tool")
    asset = config.asset_of("pipelines", caller.pipeline)
    if asset is None and not node.visible_tags:
        return WHOLE_PLANT
    chosen = Selection(node.visible_tags)

    def shows(name: str, entry: str) -> bool:
        if node.visible_tags:
            return chosen.has_name(name) or entry in chosen.names
        # History still holds the tags of a removed asset, which the config gives no owner.
        return entry in config.tags and config.asset_of("tags", entry) in (asset, None)

    def is_shown(name: str) -> bool:
        sample = tags.get(name)
        return shows(name, sample.tag.entry if sample else name)

    functions = [
        name
        for name, function in config.functions.items()
        if function.written_tags and all(map(is_shown, function.written_tags))
    ]
    return PlantView(shows, (functions, config.assets[asset].pipelines if asset else [caller.pipeline]))
