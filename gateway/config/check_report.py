"""All that `check` can say about a config without the network."""

from dataclasses import dataclass, field
from pathlib import Path

from gateway.config.advice import Advice
from gateway.config.document import Document
from gateway.config.load import validate
from gateway.config.model import Config
from gateway.config.problems import ConfigError, Problem
from gateway.config.rates import ModelCalls, model_calls
from gateway.config.tag_directory import TagDirectory


@dataclass(frozen=True)
class CheckReport:
    config: Config | None
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    model_calls: dict[str, ModelCalls] = field(default_factory=dict)
    """For each pipeline that has a model in it."""


def check_file(path: Path) -> CheckReport:
    try:
        document = Document(path)
        config = validate(document)
    except ConfigError as error:
        return CheckReport(None, error.problems)
    tags = TagDirectory(config.tags)
    calls = {
        name: model_calls(pipeline, tags)
        for name, pipeline in config.pipelines.items()
        if any(node.most_model_calls() for node in pipeline.nodes.values())
    }
    Advice(document, config).give(calls)
    return CheckReport(config, [], sorted(document.warnings, key=lambda warning: warning.place), calls)
