"""Finds the long gaps in a replay's data, and works out figures a day that they do not dilute."""

from collections import Counter, deque
from collections.abc import Hashable

from gateway.agent.budgets import DAY
from gateway.backtest.models import ModelCalls
from gateway.runtime.gateway import Gateway
from gateway.tags.calculated.settings import is_calculated

LONG_GAP = 3600.0
"""Seconds. A shorter one is taken for a part of the plant's usual day."""
_STEPS_KEPT, _FEWEST_STEPS = 100, 20
_UNUSUAL = 10
"""A silence is a gap if it lasts this many times the longest of the steps before it."""


class DailyRates:
    """Leaves out each long gap, and what timers caused in it. It starts in one, since no tag has a value."""

    def __init__(self, gateway: Gateway, spending: ModelCalls, start: float, marks_gaps: bool) -> None:
        """Unless the source `marks_gaps` with bad samples, an unusual time without rows is one too."""
        self._gateway, self._spending, self._marks_gaps = gateway, spending, marks_gaps
        self.start = self.end = start
        """The first moment, and the latest so far."""
        self.gap_seconds = 0.0
        self.open_gap: tuple[float, dict[Hashable, float]] | None = start, {}
        """When the present gap began, and the amounts by then."""
        self._in_gaps: Counter[Hashable] = Counter()
        self._steps: deque[float] = deque(maxlen=_STEPS_KEPT)

    def pass_to(self, time: float) -> float | None:
        """Take the next moment's time. If the silence before it is a gap, returns when that began."""
        last, self.end = self.end, time
        if self._marks_gaps or self.open_gap or not (step := time - last):
            return None
        if step >= LONG_GAP and len(self._steps) >= _FEWEST_STEPS and step > _UNUSUAL * max(self._steps):
            return last
        self._steps.append(step)
        return None

    def is_all_bad(self) -> bool:
        entries = self._gateway.config.tags
        return all(s.quality == "bad" or is_calculated(s.tag.entry, entries) for s in self._gateway.tags)

    def begin_gap(self, time: float) -> None:
        self.open_gap = time, self._amounts()

    def end_gap(self) -> None:
        if self.open_gap and (seconds := self.end - self.open_gap[0]) >= LONG_GAP:
            self.gap_seconds += seconds
            self._in_gaps.update(self._amounts())
            self._in_gaps.subtract(self.open_gap[1])
        self.open_gap = None

    def firings(self, pipeline: str) -> float | None:
        return self._per_day(self._gateway.live[pipeline].entrance.sent, ("firings", pipeline), pipeline)

    def usd_of_node(self, pipeline: str | None, node: str | None) -> float | None:
        return self._per_day(self._spending.by_node[pipeline, node].usd, ("node", pipeline, node), pipeline)

    def usd_of_account(self, name: str) -> float | None:
        usd = self._per_day(self._spending.by_account[name].usd, ("account", name), None)
        return usd and min(usd, self.usd() or usd)

    def usd(self) -> float | None:
        if self._spending.total.usd is None or self.end == self.start:
            return None
        return sum((self.usd_of_node(*node) or 0 for node in self._spending.by_node), 0.0)

    def _per_day(self, amount: float | None, key: Hashable, pipeline: str | None) -> float | None:
        if amount is None or not (span := self.end - self.start):
            return None
        settings, with_data = self._gateway.config.pipelines.get(pipeline or ""), span - self.gap_seconds
        if with_data <= 0 or (settings and settings.trigger.type == "schedule"):  # which runs on in a gap
            return amount * DAY / span
        # A long window may only ever close in a gap.
        return max((amount - self._in_gaps[key]) * DAY / with_data, amount * DAY / span)

    def _amounts(self) -> dict[Hashable, float]:
        live, spending = self._gateway.live, self._spending
        return {
            **{("firings", name): pipeline.entrance.sent for name, pipeline in live.items()},
            **{("node", *node): usage.usd or 0 for node, usage in spending.by_node.items()},
            **{("account", name): usage.usd or 0 for name, usage in spending.by_account.items()},
        }
