"""Tells people of a comparison that a tag's kind of value can never satisfy, such as a number with a word.

It is no error, so an alarm that rests on it would stay quiet for ever. Only a tag's samples show its kind.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from connectors.contract import Json
from gateway.config.model import Config
from gateway.config.walk import find
from gateway.core.clock import Instant
from gateway.core.equality import why_never_equal, why_no_truth
from gateway.core.expressions import Template
from gateway.notify.standing import StandingProblems
from gateway.tags.table import TagTable

SUBJECT = "comparisons"
_STEPS_A_LOOK = 200
"""So that a round of many pipelines holds up no samples."""


class _Comparison(NamedTuple):
    """A tag's value, held against constants, or with none taken for true or false."""

    where: str
    tag: str
    constants: tuple[Json, ...]


class VainComparisons:
    """Tries each comparison in the config on its tag's value, until one has come that could satisfy it."""

    def __init__(self, tags: TagTable, config: Callable[[], Config], problems: StandingProblems) -> None:
        self._tags, self._current_config, self._problems = tags, config, problems
        self._config: Config | None = None
        self._rounds: Iterator[None] = iter(())

    def look(self, now: Instant) -> None:
        if (config := self._current_config()) is not self._config:
            self._config, self._rounds = config, self._steps(config)
        for _ in islice(self._rounds, _STEPS_A_LOOK):
            pass

    def _steps(self, config: Config) -> Iterator[None]:
        doubted: list[_Comparison] = []
        expressions = {name: each.settings.expr for name, each in self._tags.calculations.items()}
        for kind, owners in ("pipeline", config.pipelines), ("tag", expressions):
            for name, owner in owners.items():
                for _, template in find(Template, owner):
                    doubted += (_Comparison(f"{kind} {name}", *each) for each in template.comparisons)
                yield
        while True:
            found, waiting, doubted = [], doubted, []
            for each in waiting:
                sample = self._tags.get(each.tag)
                if sample is None or sample.value is None:
                    doubted.append(each)
                elif why := self._why_vain(each, sample.value):
                    doubted.append(each)
                    found.append(f"In {each.where}, {each.tag} gives {why}.")
                yield
            self._problems.report(SUBJECT, " ".join(found[:5]) or None)
            if not doubted:
                return
            yield from [None] * _STEPS_A_LOOK  # the rest of this look

    def _why_vain(self, comparison: _Comparison, value: Json) -> str | None:
        if not comparison.constants:
            return why_no_truth(value)
        settings = self._tags.settings_of(comparison.tag)
        has_one_kind = settings is not None and (settings.is_found_on_connecting or settings.data_type)
        # A plain MQTT device may send a word in place of a number, as when its sensor fails.
        if type(value) in (int, float) and not has_one_kind:
            return None
        return why_never_equal(value, comparison.constants)
