"""Times a wait by the samples' own times, for when a batch or a backlog brings them all at once."""

from collections.abc import Callable
from typing import NamedTuple

from connectors.contract import Sample
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.tags.calculated.settings import CalculatedSettings

_COARSEST_STAMP = 1.0
"""Seconds. Live samples that are stamped in whole seconds can seem this much further apart than they are."""
_LONGEST_BACKLOG = 7 * 86_400.0
"""A longer step in a device's time is its clock being set, as after a reboot."""


class Dating(NamedTuple):
    """What a tag's own times are good for. `TagSettings` says what each of these means."""

    is_dated: bool
    comes_in_batches: bool


def dating_of(name: str, settings_of: Callable[[str], TagSettings | None]) -> Dating:
    """A tag that is only an expression has the times of its inputs."""
    names, is_dated, comes_in_batches = [name], True, True
    for each in names:  # it grows
        entry = settings_of(each)
        if isinstance(entry, CalculatedSettings) and entry.inputs and not entry.is_over_time:
            names += [source for source in entry.inputs if source not in names]
        else:
            is_dated &= entry is not None and entry.is_dated
            comes_in_batches &= entry is not None and entry.comes_in_batches
    return Dating(is_dated, comes_in_batches)


class _Start(NamedTuple):
    """A sample's own time, the steady time at which it came, and whether it was old news."""

    time: float
    came: float
    is_replayed: bool


class DeviceStopwatch:
    """Says when a wait is over by the devices' clocks, though not yet by the gateway's.

    It compares a tag's times with its own earlier ones, so that a clock need not be right. Only a tag that
    has none in the wait, in a broker's backlog, is compared with another: it may send only changes.
    """

    __slots__ = ("_ends", "_first")

    def __init__(self, ends: float) -> None:
        """`ends` is the steady time at which the wait is over anyway."""
        self._ends = ends
        self._first: dict[str, _Start] = {}
        """By tag, its first sample in the wait."""

    def note(self, sample: Sample, now: Instant, dating: Dating) -> None:
        if sample.tag.name not in self._first and _is_timed(sample, dating):
            self._first[sample.tag.name] = _Start(sample.time, now.steady, sample.replayed)

    def is_over_by(self, sample: Sample, now: Instant, dating: Dating) -> bool:
        first = self._first.get(sample.tag.name)
        # A calculated figure that has caught up with its backlog is dated by its arrival again.
        has_caught_up = first and first.is_replayed and dating.comes_in_batches and sample.value is not None
        if first is None and sample.replayed:
            first = next(iter(self._first.values()), None)
        if first is None or not (_is_timed(sample, dating) or (has_caught_up and not sample.retained)):
            return False
        by_device, by_gateway = sample.time - first.time, now.steady - first.came
        if first.came + by_device < self._ends or by_device > _LONGEST_BACKLOG:
            return False
        # A bridge's backlog has no mark. It catches up with the present, which a clock that is set passes.
        is_catching_up = by_device - by_gateway > _COARSEST_STAMP > sample.time - sample.received
        return dating.comes_in_batches or sample.replayed or (dating.is_dated and is_catching_up)


def _is_timed(sample: Sample, dating: Dating) -> bool:
    """A state that a server tells on connecting may be of any age. A figure that is found has its time."""
    is_of_any_age = sample.retained or (sample.initial and not dating.comes_in_batches)
    return sample.time != sample.received and not is_of_any_age
