"""Says what a tag's own times are good for, also where it is calculated from others."""

from collections.abc import Callable, Iterable

from connectors.settings import TagSettings
from gateway.core.device_clock import Dating
from gateway.tags.calculated.settings import CalculatedSettings


def entries_behind(
    names: Iterable[str], settings_of: Callable[[str], TagSettings | None]
) -> list[TagSettings]:
    """The entries of the devices' tags that these tags rest on. A member's is known once it speaks."""
    entries: list[TagSettings] = []
    found = list(names)
    for name in found:  # it grows
        if isinstance(entry := settings_of(name), CalculatedSettings):
            found += [each for each in entry.inputs if each not in found]
        elif entry:
            entries.append(entry)
    return entries


def dating_of(name: str, settings_of: Callable[[str], TagSettings | None]) -> Dating:
    """A tag that is only an expression has the times of its inputs."""
    names, sources = [name], []
    for each in names:  # it grows
        entry = settings_of(each)
        if isinstance(entry, CalculatedSettings) and entry.inputs and not entry.is_over_time:
            names += [source for source in entry.inputs if source not in names]
        else:
            sources.append(entry)
    return Dating(
        all(each and each.is_dated for each in sources),
        all(each and each.comes_in_batches for each in sources),
        all(isinstance(each, CalculatedSettings) and each.is_over_time for each in sources),
    )
