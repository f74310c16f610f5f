"""Makes a config for each value that --sweep gives one setting."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from gateway.config.document import Document
from gateway.config.load import validate
from gateway.config.model import Config
from gateway.config.problems import suggestion
from gateway.config.tree import Table, unquoted

MOST_VALUES = 50
_RANGE = re.compile(r"(-?\d+(?:\.\d+)?)([a-z%]*):(-?\d+(?:\.\d+)?)\2:(\d+(?:\.\d+)?)\2")
_FORM = "write --sweep PIPELINE.trigger.SETTING=0.5,1,2 or PIPELINE.NODE.SETTING=FROM:TO:STEP, in one unit"


class Sweep:
    """A setting and the values to try. Raises ValueError, or ConfigError for a value that it cannot take."""

    def __init__(self, text: str, config_path: Path) -> None:
        setting, _, values = text.partition("=")
        self.setting = setting.strip()
        self.configs: dict[str, Config] = {}
        for value in _values(values.strip()):
            document = Document(config_path)
            self.pipeline = self._set(document.root, value)
            self.configs[value] = validate(document)

    def _set(self, root: Table, value: str) -> str:
        """Returns the pipeline's name. Tables are copied on the way, since a YAML alias may share them."""
        pipelines = root.table("pipelines")
        path = self.setting.removeprefix("pipelines.")
        name = max((name for name in pipelines if path.startswith(f"{name}.")), key=len, default=None)
        if name is None:
            hint = suggestion(path.partition(".")[0], list(pipelines), _FORM)
            raise ValueError(f"--sweep must start with a pipeline's name; {hint}")
        *steps, last = path.removeprefix(f"{name}.").split(".")
        if steps and steps[0] in pipelines.table(name).table("nodes"):
            steps.insert(0, "nodes")
        table, place = pipelines, pipelines.places[name]
        for step in (name, *steps):
            if not isinstance(table.get(step), Table):
                raise ValueError(f"--sweep: {name} has no {step!r}; {_FORM}")
            table[step] = table.table(step).part(list(table.table(step)))
            table, place = table.table(step), table.places[step]
        table.put(last, unquoted(value), table.places.get(last, place))
        return name


def _values(text: str) -> Iterator[str]:
    if match := _RANGE.fullmatch(text):
        first, unit, last, step = Decimal(match[1]), match[2], Decimal(match[3]), Decimal(match[4])
        count = int((last - first) / step) + 1 if step and last >= first else 0
        values = [f"{first + step * number}{unit}" for number in range(min(count, MOST_VALUES + 1))]
    else:
        values = [] if ":" in text else [value.strip() for value in text.split(",") if value.strip()]
    if not 0 < len(values) <= MOST_VALUES:
        raise ValueError(f"--sweep takes 1 to {MOST_VALUES} values; {_FORM}")
    yield from values
