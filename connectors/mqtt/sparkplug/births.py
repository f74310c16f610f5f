"""What a node or a device declared in its birth, and the samples that its metrics give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from connectors.contract import Json, Quality, Sample, Tag, Unsuitable
from connectors.mqtt.payloads import quality_cause, sample_of, time_of
from connectors.mqtt.sparkplug import codec
from connectors.mqtt.sparkplug.codec import Protobuf
from connectors.settings import ValueSettings
from connectors.values import bit_objection, quality_of, to_engineering


@dataclass(slots=True)
class Metric:
    """One metric that a birth declared: its type, the tags that read it, and its latest value."""

    datatype: int
    labels: tuple[codec.Label, ...]
    """Those of the templates that hold it, and last its own."""
    tags: list[tuple[Tag, Callable[[Json], Json] | None]]
    carrier: str | None = None
    """The protobuf field that the node puts the value in."""
    value: Json = None
    quality: Quality = "good"

    def update(
        self, reported: Protobuf, payload: Protobuf, now: float, historical: bool = False
    ) -> list[Sample]:
        """The samples for a reported value. A historical one does not become the metric's value."""
        if not self.tags:
            return []
        self.carrier = reported.WhichOneof("value") or self.carrier
        value = codec.value_of(reported, self.datatype)
        code = codec.property_of(reported, "Quality") if reported.HasField("properties") else None
        quality = "good" if code is None else quality_of(code)
        cause = None if quality == "good" else quality_cause(code)
        stamp = time_of(reported.timestamp or payload.timestamp or None, "ms", now)
        samples = [sample_of(tag, value, convert, quality, stamp, now, cause) for tag, convert in self.tags]
        if historical or reported.is_historical:
            for sample in samples:
                sample.replayed = sample.historical = True
            return samples
        if self.value is None or self.quality == "bad":  # when it changed to this value is not known
            for sample in samples:
                sample.initial = sample.quality != "bad"
        self.value, self.quality = value, quality
        return samples

    def mark(self, quality: Quality, cause: str, now: float) -> list[Sample]:
        self.quality = quality
        return [sample_of(tag, self.value, convert, quality, now, now, cause) for tag, convert in self.tags]


@dataclass(slots=True)
class Birth:
    """The metrics of a node or a device. Each birth replaces the last one whole."""

    metrics: dict[str, Metric] = field(default_factory=dict)
    aliases: dict[int, str] = field(default_factory=dict)
    member_aliases: dict[tuple[str, int], str] = field(default_factory=dict)
    """The names of members, by their template's full name and their alias."""

    def add(self, name: str, metric: Metric) -> None:
        self.metrics[name] = metric
        for depth, label in enumerate(metric.labels):
            if depth and label.alias is not None:
                self.member_aliases[codec.full_name(metric.labels[:depth]), label.alias] = label.name


def conversion_of(settings: ValueSettings, datatype: int) -> Callable[[Json], Json] | None:
    """`to_engineering` for a metric of this type. It refuses every value if the type lacks the tag's bit."""
    objection = bit_objection(settings.bit, codec.type_name(datatype))

    def refuse(raw: Json) -> Json:
        raise Unsuitable(objection)

    return refuse if objection else to_engineering(settings)


def lower_quality(births: Iterable[Birth], quality: Quality, cause: str, now: float) -> list[Sample]:
    """Mark every metric that is better than this, and return the samples that say so."""
    metrics = (metric for birth in births for metric in birth.metrics.values())
    lowered = [metric for metric in metrics if metric.quality not in ("bad", quality)]
    return [sample for metric in lowered for sample in metric.mark(quality, cause, now)]
