"""Gathers a tag's samples that came too late for the window in which they were taken."""

from dataclasses import dataclass, field

from connectors.contract import Json, Quality
from gateway.core.clock import Instant, iso
from gateway.nodes.buffer.summary import TagSummary

EARLIER_BYTES = 120
"""About what they take in the output."""


@dataclass(slots=True)
class EarlierSamples:
    """The samples, and the wall times at which the first and the last were taken."""

    start: float
    end: float
    samples: TagSummary = field(default_factory=TagSummary)

    def add(self, value: Json, quality: Quality, taken: Instant) -> int:
        """Returns the bytes by which it grew."""
        self.start, self.end = min(self.start, taken.wall), max(self.end, taken.wall)
        return self.samples.add(value, quality, taken.steady, taken.wall)

    def as_json(self) -> dict[str, Json]:
        samples = self.samples
        result = {"count": samples.usable, "start": iso(round(self.start, 3)), "end": iso(round(self.end, 3))}
        if samples.numbers:
            result |= {"min": samples.low, "max": samples.high}
        if samples.values:
            result["values"] = [seen.value for seen in samples.values.values()]
        return result
