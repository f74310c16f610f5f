"""Works out, from some messages of a topic, the tag entries that would read it.

No entry names a position in a list of objects, since the next message may have another item there.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from connectors.contract import Found, Json
from connectors.json_paths import Filter, Steps, format_path, select
from connectors.mqtt import line_protocol
from connectors.mqtt.layout import KEY, LINE_MEASUREMENT, ROOT, is_process_data, is_status
from connectors.mqtt.payloads import Dropped, text_of, time_of, whole_value
from connectors.values import quoted_number

_MAX_FIELDS = 100
_MAX_ITEMS = 1000
_VALUES = ("value", "val", "v")
_TIMES = ("ts", "time", "timestamp", "t", "sourcetimestamp")
_QUALITIES = ("quality", "qualitycode", "q", "qc")
_VALID_FLAGS = ("valid", "isvalid", "success")
_LABELS = ("tags", "labels")
_ERRORS = ("error", "err", "errorcode")
_DEVICE_IDS = (
    "deviceid",
    "device",
    "devicename",
    "deveui",
    "sensorid",
    "mac",
    "serial",
    "datasetwriterid",
    "id",
)
_NESTED_IDS = ("deviceid", "deveui", "sensorid", "devicename", "device", "mac")
"""Deeper in a message, a bare `id`, `name` or `serial` is as likely to be an order's or a part's."""
_DEVICES = re.compile(r"(?i)(device|sensor|sender|source|node)[\W_]?(info)?")
_NAMES = ("nodeid", "node", "tagname", "tag", "name", "key", "channel", "address", "addr")
_ITEM_NAMES = (*_DEVICE_IDS, *_NAMES, "ch", "port", "slot", "register", "index")
_ENVELOPE = ("messageid", "messagetype", "publisherid", "sequencenumber", "metadataversion")
"""OPC UA PubSub's, which are no readings."""
_DATA_VALUE = {"UaType", "Value", "Dimensions", "Status", "StatusCode"} | {
    whose + what for whose in ("Source", "Server") for what in ("Timestamp", "Picoseconds", "PicoSeconds")
}
_SERIAL = re.compile(r"[^/\d]*\d[^/]*")
_NAME = object()
"""Stands for the key of items that an object holds by name."""
_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", str: "text"}

Entry = dict[str, Json]
Objects = Sequence[dict[Json, Json]]
"""One object as each message or item had it. The keys of a list that stands for an object are its indexes."""


def suggest(topic: str, payloads: Sequence[bytes]) -> list[Found]:
    path, address = tuple(topic.split("/")), {"address": topic}
    values = []
    for payload in payloads:
        with suppress(Dropped):
            values.append(whole_value(payload))
    if not values:
        return [Found(path, address, data_type="unreadable")]
    documents = [value for value in values if isinstance(value, dict | list)]
    entries = list(_of_json(topic, documents) if documents else _of_lines(payloads))
    if not entries:
        return [Found(path, address | _typed(values), values[0], _type_name(values[0]))]
    return [
        Found(
            (*path, *(map(str, name) if len(entries) > 1 else ())),
            address | entry,
            example,
            _type_name(example),
            entry.get("unit"),
        )
        for name, entry, example in entries
    ]


def _type_name(value: Json) -> str:
    return _TYPE_NAMES.get(type(value), "json")


def _of_lines(payloads: Sequence[bytes]) -> Iterator[tuple[Steps, Entry, Json]]:
    """An entry for each measurement, keyed by the tags that tell its series apart."""
    measurements: dict[str, list[dict[str, Json]]] = {}
    for payload in payloads:
        with suppress(Dropped):
            for point in line_protocol.points(text_of(payload), _MAX_ITEMS, []):
                # Without either, `Motor speed=5` is more likely a sentence.
                if point["tags"] or point["time"]:
                    measurements.setdefault(point["measurement"], []).append(point)
    for name, points in measurements.items():
        entry: Entry = {"format": "lineProtocol"}
        if len(measurements) > 1:
            entry["each"] = format_path((Filter((((LINE_MEASUREMENT,), name),)),))
        keys = _series_keys([point["tags"] for point in points])
        entry |= _keyed_by([format_path((key,)) for key in keys])
        names = _keys([point["fields"] for point in points])[:_MAX_FIELDS]
        entry["fields"] = _named([((key,), {"path": format_path((key,))}) for key in names])
        yield (name,), entry, points[0]["fields"]


def _series_keys(labels: Objects) -> list[Json]:
    """The labels that tell series apart: those that all have, but for a host that is always the same."""
    shared = [key for key in sorted(_keys(labels)) if all(key in each for each in labels)]
    return [key for key in shared if key != "host" or len(set(_column(labels, key))) > 1]


def _label_paths(objects: Objects) -> list[str]:
    """The same for JSON that has its labels in an object of texts, as metrics do."""
    for key in _called(objects, _LABELS):
        labels = [each.get(key) for each in objects]
        if all(isinstance(each, dict) and {*map(type, each.values())} <= {str} for each in labels):
            names = _series_keys(_column(objects, key))
            return [format_path((key, name)) for name in names]
    return []


def _of_json(topic: str, documents: Sequence[Json]) -> Iterator[tuple[Steps, Entry, Json]]:
    """An entry for each collection of readings, and one for the rest."""
    objects = [each for each in documents if isinstance(each, dict)]
    collections = list(_collections(documents, ()))
    taken = [place for steps, _, _ in collections for place in (steps, (*steps[:-1], "errors"))]
    ids = dict(_device_ids(topic, objects, (), taken))
    device, time = max(ids, key=ids.__getitem__, default=()), _roles(objects).get("timePath")
    for steps, items, key in collections:
        entry = _reading(items, (key,), is_item=True) if items else {}
        keys = [_from_root(device)] if device else []
        keys += [] if key is None else [KEY if key is _NAME else format_path((key,))]
        keys += _label_paths(items)
        timed = {"timePath": _from_root((time,))} if time else {}
        entry = {"each": format_path(steps) or "$", **_keyed_by(keys), **timed, **entry}
        yield steps or ("items",), entry, next(node for each in documents for node in select(each, steps))
    if objects and () not in taken:
        entry = _reading(objects, device, taken)
        if entry.keys() & {"valuePath", "fields"}:
            example = _value_at(objects, _roles(objects)["valuePath"])[1] if "valuePath" in entry else objects
            keys = [format_path(device)] if device else []
            yield (), _keyed_by(keys + _label_paths(objects)) | entry, example[0]


def _keyed_by(paths: list[str]) -> Entry:
    return {"keyPath": paths[0] if len(paths) == 1 else paths} if paths else {}


def _from_root(steps: Steps) -> str:
    return ROOT + format_path(("_", *steps)).removeprefix("_")


def _collections(nodes: Sequence[Json], steps: Steps) -> Iterator[tuple[Steps, Objects, Json]]:
    """The place of each list or object of readings, its items, and the key that names them."""
    lists = [node for node in nodes if isinstance(node, list)]
    objects = [node for node in nodes if isinstance(node, dict)]
    names, members = _keys(objects), [member for each in objects for member in each.values()][:_MAX_ITEMS]
    if items := _items(lists):
        # Items with neither a name nor a time can be told apart only by their position.
        if (key := _item_key(lists, items)) is not None or "timePath" in _roles(items):
            yield steps, items, key
    elif len(names) > 1 and all(map(_SERIAL.fullmatch, names)) and _are_alike(members):
        yield steps, members, _NAME
    else:
        for name in names[:_MAX_FIELDS]:
            if name == "values" and any(isinstance(errors, dict) for errors in _column(objects, "errors")):
                yield (*steps, name), [], _NAME
            else:
                yield from _collections(_column(objects, name), (*steps, name))


def _are_alike(members: Sequence[Json]) -> bool:
    return all(isinstance(each, dict) and each.keys() == members[0].keys() for each in members)


def _items(lists: Sequence[list[Json]]) -> Objects:
    items = (item for each in lists for item in each if isinstance(item, dict | list))
    return [item if isinstance(item, dict) else dict(enumerate(item)) for item in islice(items, _MAX_ITEMS)]


def _keys(objects: Objects) -> list[Json]:
    return list(dict.fromkeys(key for each in objects for key in each))


def _column(objects: Objects, key: Json) -> list[Json]:
    return [each[key] for each in objects if key in each]


def _called(objects: Objects, names: Sequence[str]) -> list[Json]:
    """The keys with one of these names, however it is spelled, in the order of the names."""
    keys = {re.sub(r"[\W_]", "", str(key)).lower(): key for key in reversed(_keys(objects))}
    return [keys[name] for name in names if name in keys]


def _could_name(objects: Objects, key: Json) -> bool:
    names = _column(objects, key)
    return 2 * len(names) > len(objects) and all(type(name) in (str, int) for name in names)


def _device_ids(
    topic: str, objects: Objects, steps: Steps, taken: Sequence[Steps]
) -> Iterator[tuple[Steps, bool]]:
    """The places that may say which device sent a message, and whether each was seen to differ."""
    is_of_device = not steps or _DEVICES.fullmatch(str(steps[-1]))
    if key := _device_key(topic, objects, _DEVICE_IDS + _NAMES if is_of_device else _NESTED_IDS):
        yield (*steps, key), len(set(_column(objects, key))) > 1
    labels = _called(objects, _LABELS) if _label_paths(objects) else []
    for name in _keys(objects)[:_MAX_FIELDS]:
        inner = [each for each in _column(objects, name) if isinstance(each, dict)]
        is_read_otherwise = steps in taken or (*steps, name) in taken or (not steps and name in labels)
        if 2 * len(inner) > len(objects) and not is_read_otherwise:
            yield from _device_ids(topic, inner, (*steps, name), taken)


def _device_key(topic: str, objects: Objects, names: Sequence[str]) -> Json:
    """The key with one of these names that says which of several devices sent a message, if one does."""
    for key in _called(objects, names):
        if not _could_name(objects, key):
            continue
        ids = [str(each) for each in _column(objects, key)]
        distinct = len(set(ids))
        numbers_messages = key.lower() == "id" and (distinct == len(ids) > 3 or len(ids[0]) >= 32)
        is_new = ids[0] not in topic and key in _called(objects, _DEVICE_IDS)
        if not numbers_messages and (distinct > 1 or is_new):
            return key
    return None


def _item_key(lists: Sequence[list[Json]], items: Objects) -> Json:
    """What names a list's items: a key that says so, or else the text that differs most among them."""
    roles, longest = _roles(items), _items([max(lists, key=len)])
    spoken_for = [*roles.values(), *_called(items, ("unit",))]
    candidates = [key for key in _keys(items) if key not in spoken_for and _could_name(items, key)]
    variety = {key: len(set(_column(longest, key))) for key in candidates}
    named = [key for key in _called(items, _ITEM_NAMES) if key in candidates]
    named += [key for key in candidates if re.search("(_id|I[dD])$", str(key))]
    words = [key for key in candidates if all(map(_is_word, _column(items, key)))]
    is_series = "valuePath" not in roles and len(set(map(str, _column(longest, roles.get("timePath"))))) > 1
    return max(named + ([] if is_series else words), key=lambda key: variety[key], default=None)


def _is_word(value: Json) -> bool:
    return isinstance(value, str) and quoted_number(value) is None


def _are_variants(nodes: Sequence[Json]) -> bool:
    """Whether these are values as the reversible JSON of OPC UA 1.04 wraps them."""
    keys = {*_keys(nodes)} if all(isinstance(node, dict) for node in nodes) else set()
    return {"Type", "Body"} <= keys <= {"Type", "Body", "Dimensions"}


def _value_at(objects: Objects, key: Json) -> tuple[Steps, list[Json]]:
    """The way from these objects to the value that they hold under a key, and each one's."""
    values = _column(objects, key)
    return ((key, "Body"), _column(values, "Body")) if _are_variants(values) else ((key,), values)


def _roles(objects: Objects) -> dict[str, Json]:
    """The keys that hold the value, its time, its quality and its error, by the setting that names each."""
    keys, roles = _keys(objects), dict[str, Json]()
    if values := _called(objects, _VALUES) or ([1] if keys == [0, 1] else []):
        roles["valuePath"] = values[0]
    elif _are_variants(objects):
        roles["valuePath"] = "Body"
    for key in _called(objects, (*_TIMES, "0")):
        if time_of(_column(objects, key)[0], None, 0) >= 1e9:  # `t` may be a temperature
            roles.setdefault("timePath", key)
    flags = [key for key in _called(objects, _VALID_FLAGS) if {*map(type, _column(objects, key))} == {bool}]
    if qualities := _called(objects, _QUALITIES) + flags:
        roles["qualityPath"] = qualities[0]
    others = set(keys) - {*roles.values(), *_called(objects, (*_ITEM_NAMES, *_ERRORS))}
    if roles.get("valuePath") in ("v", "V") and not all(_is_word(_column(objects, k)[0]) for k in others):
        del roles["valuePath"]  # on a meter, `v` is volts
    if "valuePath" not in roles and roles.get("qualityPath") in _called(objects, ("q", "qc")):
        del roles["qualityPath"]  # and `q` is reactive power
    for key in _called(objects, _ERRORS)[:1] if "valuePath" in roles else ():
        if float not in map(type, _column(objects, key)):  # a controller's error is a reading
            roles["errorPath"] = key
    if {"DataSetWriterId", "Payload"} <= {*keys}:
        roles["errorPath"] = "Status"
    return roles


def _reading(objects: Objects, key: Steps, taken: Sequence[Steps] = (), is_item: bool = False) -> Entry:
    """The paths that read these objects, less their key and the collections that are `taken`."""
    roles = _roles(objects)
    if any(steps[:1] == (roles.get("valuePath"),) for steps in taken):
        del roles["valuePath"]
    entry: Entry = {role: format_path((name,)) for role, name in roles.items()}
    if "valuePath" in roles:
        units = _column(objects, "unit")
        if units and isinstance(units[0], str) and all(unit == units[0] for unit in units):
            entry["unit"] = units[0]
        inner, values = _value_at(objects, roles["valuePath"])
        return entry | {"valuePath": format_path(inner)} | _typed(values)
    skipped = [*taken, key, *((name,) for name in [*roles.values(), *_called(objects, _ENVELOPE)])]
    if _label_paths(objects):
        skipped += [(name,) for name in _called(objects, _LABELS)]
    if taken:  # beside a collection, text only names the sender or the kind of message
        skipped += [(name,) for name in _keys(objects) if _is_word(_column(objects, name)[0])]
    fields = list(islice(_fields(objects, (), skipped), _MAX_FIELDS))
    if is_item and all(len(steps) > 1 and steps[0] == fields[0][0][0] for steps, _ in fields):
        fields = [(steps[1:], settings) for steps, settings in fields]  # a wrapper is no part of a name
    return entry | ({"fields": _named(fields)} if fields else {})


def _fields(nodes: Sequence[Json], steps: Steps, skipped: Sequence[Steps]) -> Iterator[tuple[Steps, Entry]]:
    """What each field is named after, and its settings."""
    if steps and steps in skipped:
        return
    nodes = [node for node in nodes if not is_status(node)] or nodes  # which stands in for a bad value
    objects = [node for node in nodes if isinstance(node, dict)]
    lists = [node for node in nodes if isinstance(node, list)]
    if steps and (own := _process_data(objects, steps) or _value_with_status(objects, steps)):
        yield steps, own
    elif objects:
        for key in _keys(objects):
            yield from _fields(_column(objects, key), (*steps, key), skipped)
    elif items := _items(lists):
        key = _item_key(lists, items)
        for name in dict.fromkeys(_column(items, key)):
            picked = (*steps, Filter((((key,), name),)))
            yield from _fields([item for item in items if item.get(key) == name], picked, [(*picked, key)])
    elif lists:
        yield from _fields([dict(enumerate(each[:_MAX_FIELDS])) for each in lists], steps, skipped)
    else:
        yield steps, {"path": format_path(steps), **_typed(nodes)}


def _process_data(objects: Objects, steps: Steps) -> Entry | None:
    """The first word of what an IO-Link master passes on. Only the device's manual knows the rest."""
    if "code" not in _keys(objects) or not is_process_data(steps):
        return None
    is_one_byte = any(len(str(data)) == 2 for data in _column(objects, "data"))
    return {"path": format_path((*steps, "data")), "encoding": "uint8" if is_one_byte else "int16"}


def _value_with_status(objects: Objects, steps: Steps) -> Entry | None:
    """The one field of an object that holds a value together with its time or its quality."""
    roles = _roles(objects)
    value = roles.pop("valuePath", None)
    if (keys := {*_keys(objects)}) - {"Status"} and keys <= _DATA_VALUE:
        value = "Value"  # which is left out while it is bad
    elif value is None or not (roles or isinstance(steps[-1], Filter) or _are_variants(objects)):
        return None
    inner, values = _value_at(objects, value)
    paths = {role: format_path((*steps, key)) for role, key in roles.items()}
    return {"path": format_path((*steps, *inner)), **paths, **_typed(values)}


def _typed(values: Sequence[Json]) -> Entry:
    """`dataType: number` for decimals in quotes. Whole numbers in quotes are as likely to be codes."""
    texts = [value for value in values if isinstance(value, str)]
    numbers = [text for text in texts if quoted_number(text) is not None]
    is_number = any("." in text for text in numbers) and 2 * len(numbers) > len(texts)
    return {"dataType": "number"} if is_number else {}


def _named(fields: Sequence[tuple[Steps, Entry]]) -> dict[str, Entry]:
    named: dict[str, Entry] = {}
    for steps, settings in fields:
        words = [str(step.conditions[0][1] if isinstance(step, Filter) else step) for step in steps]
        name = stem = re.sub(r"\W+", "_", "_".join(words))
        while name in named:
            name = f"{stem}_{len(named)}" if name == stem else f"{name}_"
        named[name] = settings
    return named
