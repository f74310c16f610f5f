"""Turns an entry's paths into layouts, which say where in a payload each value, time and quality is."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from connectors.contract import Json, Quality
from connectors.json_paths import Filter, Steps, format_path, parse_path
from connectors.values import as_text, error_quality, quality_of, status_quality

ROOT = "$root"
"""With `each`, starts a path at the payload and not at the item."""
KEY = "$key"
"""As a `keyPath`, the name under which an object holds the item."""
LINE_MEASUREMENT, LINE_TIME = "_measurement", "_time"

PayloadFormat: TypeAlias = Literal["json", "lineProtocol", "text", "raw"]
GoodCodes: TypeAlias = tuple[tuple[Json, bool], ...]
"""Each with whether it is a boolean, since to Python true is 1."""

_VARIANT_TYPES: dict[int, Quality] = {19: "bad", 23: "uncertain"}
"""PubSub sends a StatusCode in place of a bad value, and a DataValue in place of an uncertain one."""


class AnchoredPath(NamedTuple):
    """A path, and where it starts. One that is `by key` leads from the root to an object of all keys."""

    start: Literal["item", "root", "key", "by key"]
    steps: Steps
    depth: int = 0
    """From the root, how many steps of `each` come first: the path then starts at what holds the item."""
    as_written: bool = False
    """A number there is wanted as its text, so that 1.10 is not 1.1."""


class Paths(NamedTuple):
    """The paths of one value, as the config has them."""

    value: str | None
    time: str | None
    quality: str | None
    error: str | None
    convert: Callable[[Json], Json] | None


class QualityField(NamedTuple):
    """A place in a payload that tells of a value's quality, and how to read it."""

    spot: AnchoredPath
    judge: Callable[[Json], Quality | None]
    if_absent: Quality = "good"
    cause: str | None = None
    """Why the value is not good, where the code that is found would not tell."""


class ValueLayout(NamedTuple):
    """Where one value is, and what goes with it."""

    value: AnchoredPath
    time: AnchoredPath | None
    signs: list[QualityField]
    """The worst of them counts."""
    convert: Callable[[Json], Json] | None


class Layout(NamedTuple):
    """Where the items of a payload are, what names each, and where its values are."""

    each: Steps | None
    """Where the items are. None if the payload is the only item."""
    keys: tuple[AnchoredPath, ...]
    readings: dict[int, ValueLayout]
    """By the position of their field in the entry."""


def spot(path: str, has_items: bool) -> AnchoredPath:
    steps = parse_path(path)
    if has_items and path == KEY:
        return AnchoredPath("key", ())
    if has_items and path.startswith(ROOT) and steps[0] == ROOT:
        return AnchoredPath("root", steps[1:])
    return AnchoredPath("item", steps)


def layouts(
    each: str | None, key_paths: Sequence[str], values: Sequence[Paths], good: GoodCodes | None
) -> list[Layout]:
    """One layout for each list that the values come from.

    A filter in a value's path stands for an `each`, so that every item that passes it gives a sample.
    """
    keys = tuple(spot(path, bool(each)) for path in key_paths)
    groups: dict[Steps | None, dict[int, ValueLayout]] = {}
    for position, paths in enumerate(values):
        own_list = () if each or keys else _through_last_filter(parse_path(paths.value or "$"))
        items = parse_path(each) if each else own_list or None
        value, time, quality, error = (
            _within(own_list, spot(path, bool(each))) if path else None
            for path in (paths.value or "$", paths.time, paths.quality, paths.error)
        )
        assert value
        is_one_object = KEY in key_paths and not _through_last_filter(items or ())
        implied = _errors_beside(AnchoredPath("by key", items or ())) if is_one_object else _error_of(value)
        if error and error.start == "root" and KEY in key_paths:
            error = AnchoredPath("by key", error.steps)
        signs = _signs(items or (), value, quality, error or implied, good)
        signs += _data_set_signs(items or (), value)
        value = value._replace(as_written=paths.convert is as_text)
        groups.setdefault(items, {})[position] = ValueLayout(value, time, signs, paths.convert)
    return [Layout(items, keys, readings) for items, readings in groups.items()]


def has_filter(path: str) -> bool:
    return bool(_through_last_filter(parse_path(path)))


def _through_last_filter(steps: Steps) -> Steps:
    return steps[: max((at + 1 for at, step in enumerate(steps) if isinstance(step, Filter)), default=0)]


def _within(items: Steps, whole: AnchoredPath) -> AnchoredPath:
    """A path of the whole payload, as seen from one of these items."""
    if whole.steps[: len(items)] == items:
        return AnchoredPath(whole.start, whole.steps[len(items) :])
    return AnchoredPath("root", whole.steps)


def _errors_beside(values: AnchoredPath) -> AnchoredPath | None:
    """Gateways such as Neuron move a failed tag from `values` to `errors`."""
    return (
        AnchoredPath(values.start, (*values.steps[:-1], "errors"))
        if values.steps[-1:] == ("values",)
        else None
    )


def _error_of(value: AnchoredPath) -> AnchoredPath | None:
    """Where the tag that a value is, or is a part of, goes on failure."""
    steps = value.steps
    for at in reversed(range(1, len(steps))):
        errors = _errors_beside(AnchoredPath(value.start, steps[:at]))
        if errors and (isinstance(steps[at], str) or at == len(steps) - 1):
            return AnchoredPath(errors.start, (*errors.steps, steps[at]))
    return None


def is_process_data(steps: Steps) -> bool:
    """Whether this is where an IO-Link master puts a device's `data`, beside a `code` as HTTP has them."""
    return bool(steps) and str(steps[-1]).endswith("pdin")


def _io_link_quality(code: Json) -> Quality:
    return "good" if code == 200 else "bad"


def _beside(items: Steps, value: AnchoredPath, step: str, name: str) -> Iterator[AnchoredPath]:
    """The place called `name` beside each such step on the way to a value, from the top of the payload."""
    if value.start == "item":
        yield from (AnchoredPath("root", (name,), depth) for depth, each in enumerate(items) if each == step)
    for at, each in enumerate(value.steps):
        if each == step:
            yield AnchoredPath(value.start, (*value.steps[:at], name))


def is_status(node: Json) -> bool:
    """Whether this has the shape of an OPC UA status that is an object."""
    return type(node) is dict and "Code" in node and node.keys() <= {"Code", "Symbol"}


def _data_set_signs(items: Steps, value: AnchoredPath) -> list[QualityField]:
    """What OPC UA PubSub says of a field besides its own status: its data set's, or one in its place."""
    signs = [QualityField(status, status_quality) for status in _beside(items, value, "Payload", "Status")]
    if signs:
        signs.append(QualityField(value, lambda held: status_quality(held) if is_status(held) else None))
    return signs + [
        QualityField(
            kind,
            lambda code: _VARIANT_TYPES.get(code) if type(code) is int else None,
            cause="the device sent a status in place of the value",
        )
        for kind in _beside(items, value, "Body", "Type")
    ]


def _signs(
    items: Steps,
    value: AnchoredPath,
    quality: AnchoredPath | None,
    error: AnchoredPath | None,
    good: GoodCodes | None,
) -> list[QualityField]:
    signs = [QualityField(error, error_quality)] if error else []
    if value.steps[-1:] == ("data",) and quality is None and is_process_data(value.steps[:-1]):
        signs.append(QualityField(AnchoredPath(value.start, (*value.steps[:-1], "code")), _io_link_quality))
    # OPC UA's JSON has a status beside a `Value`, under either name, unless it is good.
    codes = list(_beside(items, value, "Value", "StatusCode"))
    if quality is None:
        statuses = [*codes, *_beside(items, value, "Value", "Status")]
        return signs + [QualityField(status, status_quality) for status in statuses if status != error]

    def listed(code: Json) -> Quality:
        return "good" if (code, type(code) is bool) in (good or ()) else "bad"

    only_on_failure = any(
        each and each == AnchoredPath(quality.start, quality.steps[: len(each.steps)])
        for each in [error, *codes]
    )
    return [
        QualityField(
            quality, quality_of if good is None else listed, "good" if only_on_failure else "uncertain"
        ),
        *signs,
    ]


def part_of(each: str | None, key_paths: Sequence[str], key: str, value_path: str) -> tuple[str, ...]:
    """A value's place in its payload, in one spelling whether a key or a filter picks its item.

    What picks the item comes last, so that the place of a value in any item holds its place in each.
    """
    value = spot(value_path, bool(each))
    items = parse_path(each or "$") if value.start == "item" else ()
    steps = (*items, *([key] if KEY in key_paths else []), *value.steps)
    picks = [
        f"{format_path(path)}={as_text(wanted)}"
        for step in steps
        if isinstance(step, Filter)
        for path, wanted in step.conditions
    ]
    if key_paths and KEY not in key_paths:
        picks.append(f"{'.'.join(format_path(spot(path, bool(each)).steps) for path in key_paths)}={key}")
    return (*(str(step) for step in steps if not isinstance(step, Filter)), *sorted(picks))
