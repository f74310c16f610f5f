"""Defines and checks the settings of the `buffer` node, and says how often it can send."""

import math
from typing import TYPE_CHECKING, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from connectors.settings import Period
from gateway.core.cron import CronText, most_times_an_hour
from gateway.core.expressions import MessageExpression
from gateway.core.steps import StepHost
from gateway.nodes.base import NodeSettings, StreamNode, most_groups
from gateway.nodes.buffer.boundaries import AlignedTimetable, CronTimetable, Timetable

if TYPE_CHECKING:
    from gateway.nodes.services import Services

MOST_PANES = 120
_USUAL_STEADY = 100


def _divides(part: float, whole: float) -> bool:
    return round(whole / part) >= 1 and abs(whole / part - round(whole / part)) < 1e-6


class BufferSettings(NodeSettings):
    """Gathers messages and sends one for all of them."""

    type: Literal["buffer"]
    window: Period | None = None
    """Close this long after the first message."""
    cron: CronText | None = None
    """Instead of `window`: close at these times, such as `0 6,14,22 * * *` for three shifts."""
    batch: MessageExpression | None = None
    """Instead of `window`: close when this changes. It gives a batch's id or true, and false between them."""
    max_count: int | None = Field(default=None, ge=1)
    """Close at this many messages. Where it leads to a run, only events in the plant count."""
    max_bytes: int | None = Field(default=None, ge=1, le=16_000_000)
    """Close when the output reaches about this size. Default: 1.5 MB for a summary, 1 MB for samples."""
    by: MessageExpression | None = None
    """Keep one buffer for each value of this expression, such as `trigger.labels.line`."""
    emit: Literal["summary", "samples"] = "summary"
    """Send a summary of each tag, or the messages themselves."""
    slide: Period | None = None
    """Send the last `window` this often, so that windows overlap. It must divide the window."""
    slide_count: int | None = Field(default=None, ge=1)
    """Send the last `maxCount` messages after every so many. It must divide `maxCount`."""
    align: bool = False
    """Close by the clock: a 15m window at :00, :15, :30 and :45."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone of `cron`, and whose midnight `align` counts from, such as `Europe/Berlin`."""
    emit_empty: bool | None = None
    """Send a window in which nothing came. Default: only with `cron`."""
    max_steady: int | None = Field(default=None, ge=0)
    """The most tags to list that sent nothing. Default: all for a shift or batch, else 100; 0 by count."""
    max_groups: int = Field(default=100_000, ge=1, le=1_000_000)
    """The most values of `by` that may be open at once. Messages for further ones are dropped and counted."""

    @property
    def step(self) -> float | None:
        return self.slide or self.window

    @property
    def timetable(self) -> Timetable | None:
        if self.cron:
            return CronTimetable(self.cron, self.timezone)
        return AlignedTimetable(self.step, self.timezone) if self.align and self.step else None

    @property
    def sends_empty(self) -> bool:
        return bool(self.cron) if self.emit_empty is None else self.emit_empty

    @property
    def most_bytes(self) -> int:
        return self.max_bytes or (1_500_000 if self.emit == "summary" else 1_000_000)

    @property
    def most_steady(self) -> float:
        if self.max_steady is not None:
            return self.max_steady
        return math.inf if self.cron or self.batch else 0 if self.max_count else _USUAL_STEADY

    @property
    def keeps_retained(self) -> bool:
        """Whether a retained value counts in later windows too, which makes old news of them all."""
        return bool(self.cron or self.batch or self.max_steady)

    @model_validator(mode="after")
    def _closes_one_way(self) -> Self:
        ways = [f"`{name}`" for name in ("window", "cron", "batch") if getattr(self, name)]
        if len(ways) > 1:
            raise ValueError(f"give only one of {' and '.join(ways)}")
        if not (ways or self.max_count or self.max_bytes):
            raise ValueError(
                "say when the buffer closes: give `window`, `cron`, `batch`, `maxCount` or `maxBytes`"
            )
        if not self.window and (self.slide or self.align):
            raise ValueError("`slide` and `align` need a `window`; to slide by messages, give `slideCount`")
        if self.emit_empty and not (self.window or self.cron):
            raise ValueError("`emitEmpty` needs a `window` or a `cron`")
        if self.slide_count and (ways or not self.max_count):
            raise ValueError("`slideCount` needs `maxCount`, and no `window`, `cron` or `batch`")
        if self.batch and self.batch.uses_time:
            raise ValueError("`batch` is judged only when a message comes; put the time in a calculated tag")
        return self

    @model_validator(mode="after")
    def _steps_fit(self) -> Self:
        for part, whole, names in (
            (self.slide, self.window, "`slide` must go into `window`"),
            (self.slide_count, self.max_count, "`slideCount` must go into `maxCount`"),
        ):
            if part and whole and not (_divides(part, whole) and whole <= MOST_PANES * part):
                raise ValueError(f"{names} a whole number of times, {MOST_PANES} at most")
        if self.align and self.step and not _divides(self.step, 86_400):
            raise ValueError(
                "to align with the clock, the window or its slide must divide a day, as 15m does"
            )
        return self

    def most_per_hour(self, incoming: float | None, tags: float = math.inf) -> float | None:
        arriving = math.inf if incoming is None else incoming
        per_group = most_times_an_hour(self.cron) if self.cron else 3600 / self.step if self.step else 0.0
        if self.batch or self.emit == "samples" or not (per_group or self.max_count):
            early = arriving
        else:
            early = arriving / count if (count := self.slide_count or self.max_count) else 0.0
        most = (per_group * most_groups(self.by, tags) if per_group else 0.0) + early
        if not (self.sends_empty and (self.cron or not self.by)):  # each output needs a message
            repeats = round(self.window / self.slide) if self.window and self.slide else 1
            most = min(most, arriving * (repeats + self.sends_empty))
        return most if most < math.inf else None

    def build(self, host: StepHost, services: "Services") -> StreamNode:
        from gateway.nodes.buffer.batches import BatchBuffer
        from gateway.nodes.buffer.buffering import Buffer

        return (BatchBuffer if self.batch else Buffer)(self, host, lambda: services.clock.now())
