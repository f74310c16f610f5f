"""Takes the values at some paths out of a payload.

A payload of the expected shape is decoded straight into a struct of only those values, which skips the
rest. Any other is decoded whole and walked. Both give the same result.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec

from connectors.contract import Json
from connectors.json_paths import Filter, Steps, follow, format_path, select
from connectors.mqtt import line_protocol
from connectors.mqtt.layout import AnchoredPath, PayloadFormat
from connectors.mqtt.payloads import (
    MISSING,
    NOT_JSON,
    Dropped,
    Garbled,
    NoFloat,
    Scalar,
    checked,
    document_of,
    text_of,
    written_document_of,
)

Cells: TypeAlias = Sequence[Json]
"""The value at each path, or MISSING."""


def row_extractor(spots: Sequence[AnchoredPath], payload_format: PayloadFormat) -> Callable[[bytes], Cells]:
    """For a payload that is one item. What it gives raises Dropped."""
    if payload_format == "raw":
        return lambda payload: (payload,)
    if payload_format == "text":
        return lambda payload: (document_of(payload) if payload[:1] in (b"[", b'"') else text_of(payload),)

    def row_in(document: Json) -> list[Json]:
        return [checked(_at(document, spot.steps)) for spot in spots]

    texts = [at for at, spot in enumerate(spots) if spot.as_written]

    def walk(payload: bytes) -> Cells:
        row = row_in(document_of(payload))
        if texts:
            _respell([row], texts, lambda: [row_in(written_document_of(payload))])
        return row

    if (shape := _shape(spots)) is None:
        return walk
    decode, pick = msgspec.json.Decoder(shape[0]).decode, shape[1]

    def extract(payload: bytes) -> Cells:
        try:
            return pick(decode(payload))
        except NOT_JSON:
            return walk(payload)

    return extract


def flat_decoder(
    spots: Sequence[AnchoredPath], payload_format: PayloadFormat
) -> Callable[[bytes], Any] | None:
    """For values that are all at the top of a JSON payload, or else None.

    What it gives makes a struct with the fields `f0`, `f1` and so on, or raises NOT_JSON.
    """
    is_flat = payload_format == "json" and all(len(spot.steps) == 1 for spot in spots)
    return msgspec.json.Decoder(shape[0]).decode if is_flat and (shape := _shape(spots)) else None


def rows_extractor(
    each: Steps, spots: Sequence[AnchoredPath], payload_format: PayloadFormat, most: int
) -> Callable[[bytes, list[str]], Sequence[Cells]]:
    """For a payload of many items. What it gives lists the items that it leaves out, and raises Dropped."""

    depth = max(spot.depth for spot in spots)
    lists = each[: next((at for at, step in enumerate(each) if isinstance(step, Filter)), None)]
    texts = [at for at, spot in enumerate(spots) if spot.as_written and payload_format == "json"]

    def rows_in(document: Json, faults: list[str]) -> list[list[Json]]:
        rows: list[list[Json]] = []
        for trail in _trails(document, each[:depth]):
            shared = [
                _value(trail[spot.depth], spot.steps) if spot.start != "item" else None for spot in spots
            ]
            for key, item in _items(trail[-1], each[depth:], spots, shared):
                if len(rows) == most:
                    faults.append(f"only the first {most:,} items of a payload are read")
                    return rows
                rows.append([_cell(spot, key, item, root) for spot, root in zip(spots, shared, strict=True)])
        return rows

    def walk(payload: bytes, faults: list[str]) -> Sequence[Cells]:
        if payload_format == "lineProtocol":
            document = list(map(line_protocol.as_item, line_protocol.points(text_of(payload), most, faults)))
            if faults and not document:
                raise Garbled("undecodable payload", faults[0])
        else:
            document = document_of(payload)
        rows = rows_in(document, faults)
        if not rows and not select(document, lists):
            raise Dropped("path not found", f"it has no {format_path(lists)}")
        if texts:
            _respell(rows, texts, lambda: rows_in(written_document_of(payload), []))
        return rows

    shape = _shape(spots)
    if shape is None or payload_format != "json" or not all(isinstance(step, str) for step in each):
        return walk
    kind: Any = list[shape[0]]  # type: ignore[valid-type]
    for step in reversed(each):
        kind = msgspec.defstruct("Payload", [("inner", kind)], rename={"inner": str(step)}, gc=False)
    decode, pick = msgspec.json.Decoder(kind).decode, shape[1]
    unwrap = attrgetter(".".join(["inner"] * len(each))) if each else list

    def extract(payload: bytes, faults: list[str]) -> Sequence[Cells]:
        try:
            items = unwrap(decode(payload))
        except NOT_JSON:
            return walk(payload, faults)
        return list(map(pick, items)) if len(items) <= most else walk(payload, faults)

    return extract


def _respell(rows: list[list[Json]], columns: Sequence[int], written: Callable[[], Sequence[Cells]]) -> None:
    """Replace the floats in these columns with their text. Only then is the payload read a second time."""
    if any(type(row[at]) is float for row in rows for at in columns):
        for row, twin in zip(rows, written(), strict=True):
            for at in columns:
                if type(row[at]) is float:
                    row[at] = twin[at].text


def _trails(document: Json, steps: Steps) -> list[tuple[Json, ...]]:
    """Every node at a path, after the document and each node on the way there."""
    trails: list[tuple[Json, ...]] = [(document,)]
    for step in steps:
        trails = [(*trail, node) for trail in trails for node in select(trail[-1], (step,))]
    return trails


def _items(
    document: Json, each: Steps, spots: Sequence[AnchoredPath], shared: Cells
) -> Iterator[tuple[Json, Json]]:
    """Each item, after the name under which an object holds it."""
    is_keyed_by_name = any(spot.start == "key" for spot in spots)
    nodes = select(document, each)
    if is_keyed_by_name:
        present = {key for node in nodes if isinstance(node, dict) for key in node}
        for spot, errors in zip(spots, shared, strict=True):
            if spot.start == "by key" and isinstance(errors, dict):
                nodes.append({key: MISSING for key in errors if key not in present})
    wants_objects = any(spot.start == "item" and spot.steps and type(spot.steps[0]) is str for spot in spots)
    for node in nodes:
        if is_keyed_by_name and isinstance(node, dict):
            for key, held in node.items():
                yield from (
                    (key, item) for item in (held if wants_objects and type(held) is list else [held])
                )
        elif isinstance(node, list) and not (each and isinstance(each[-1], Filter)):
            yield from ((MISSING, item) for item in node)
        else:
            yield MISSING, node


def _cell(spot: AnchoredPath, key: Json, item: Json, root: Json) -> Json:
    start, steps, _, _ = spot
    if start == "item":
        return _value(item, steps)
    if start == "key":
        return key
    return root.get(key, MISSING) if start == "by key" and type(root) is dict else root


def _at(node: Json, steps: Steps) -> Json:
    """MISSING if nothing is there, but None if a null stands in place of an object around it."""
    try:
        return follow(node, steps) if steps else node
    except LookupError:
        return None if len(steps) > 1 and _at(node, steps[:-1]) is None else MISSING


def _value(node: Json, steps: Steps) -> Json:
    """None for a value that is nested too deeply, which must not cost the other items."""
    try:
        return checked(_at(node, steps))
    except Dropped:
        return None


def _shape(spots: Sequence[AnchoredPath]) -> tuple[Any, Callable[[Any], Cells]] | None:
    """A struct for an item, and what takes a row from it. None where the paths are not all plain keys."""
    if not all(spot.start == "item" and spot.steps for spot in spots):
        return None
    paths = [spot.steps for spot in spots]
    try:
        struct, attributes = _struct(paths, [spot.steps for spot in spots if spot.as_written])
        msgspec.json.Decoder(struct)
    except ValueError:
        return None
    if all(len(path) == 1 for path in paths) and len(set(paths)) == len(paths):
        return struct, msgspec.structs.astuple
    # With one name, attrgetter would give no tuple.
    return struct, attrgetter(*(attributes[path] for path in paths), attributes[paths[0]])


def _struct(paths: Sequence[Steps], texts: Collection[Steps]) -> tuple[type, dict[Steps, str]]:
    """A type with only these places in it, and the attribute that reaches each. Raises ValueError.

    It takes no float at the places in `texts`, since it would lose the spelling.
    """
    fields: list[tuple[str, Any, object]] = []
    keys: dict[str, str] = {}
    attributes: dict[Steps, str] = {}
    for index, key in enumerate(dict.fromkeys(path[0] for path in paths)):
        name, inner = f"f{index}", [path[1:] for path in paths if path[0] == key]
        if not isinstance(key, str) or (any(inner) and not all(inner)):
            raise ValueError("a list, or a value inside another")
        inner_texts = [path[1:] for path in texts if path[0] == key]
        leaf = NoFloat | None if inner_texts else Scalar | None
        kind, deeper = _struct(inner, inner_texts) if any(inner) else (None, {(): ""})
        fields.append((name, kind, kind()) if kind else (name, leaf, MISSING))
        keys[name] = key
        attributes |= {(key, *rest): f"{name}.{tail}".rstrip(".") for rest, tail in deeper.items()}
    return msgspec.defstruct("Item", fields, rename=keys, frozen=True, gc=False), attributes
