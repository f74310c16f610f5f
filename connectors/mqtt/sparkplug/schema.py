"""The Sparkplug B payload, built from the field numbers of Sparkplug 3.0. Unused fields are left out."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_SCALARS = [
    ("int_value", "uint32"),
    ("long_value", "uint64"),
    ("float_value", "float"),
    ("double_value", "double"),
    ("boolean_value", "bool"),
    ("string_value", "string"),
]
_COMPOUNDS = [("bytes_value", "bytes"), ("dataset_value", "DataSet"), ("template_value", "Template")]

# A type in brackets repeats. Fields named *_value are the message's one `value`.
_MESSAGES: dict[str, dict[int, tuple[str, str]]] = {
    "Payload": {
        1: ("timestamp", "uint64"),
        2: ("metrics", "[Metric]"),
        3: ("seq", "uint64"),
        4: ("uuid", "string"),
        5: ("body", "bytes"),
    },
    "Metric": {
        1: ("name", "string"),
        2: ("alias", "uint64"),
        3: ("timestamp", "uint64"),
        4: ("datatype", "uint32"),
        5: ("is_historical", "bool"),
        7: ("is_null", "bool"),
        9: ("properties", "PropertySet"),
        **dict(enumerate(_SCALARS + _COMPOUNDS, start=10)),
    },
    "PropertySet": {1: ("keys", "[string]"), 2: ("values", "[PropertyValue]")},
    "PropertyValue": {1: ("type", "uint32"), **dict(enumerate(_SCALARS, start=3))},
    "DataSet": {2: ("columns", "[string]"), 3: ("types", "[uint32]"), 4: ("rows", "[Row]")},
    "Row": {1: ("elements", "[Cell]")},
    "Cell": dict(enumerate(_SCALARS, start=1)),
    "Template": {
        1: ("version", "string"),
        2: ("metrics", "[Metric]"),
        4: ("template_ref", "string"),
        5: ("is_definition", "bool"),
    },
}


def _payload_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, written) in fields.items():
            kind = written.strip("[]")
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if name.endswith("_value"):
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()
