"""Finds every secret or template in a settings object."""

from collections.abc import Iterator
from typing import TypeVar

from pydantic import BaseModel

from gateway.config.problems import Key
from gateway.core.shapes import Shape

T = TypeVar("T")


def find(kind: type[T], value: object, key: Key = ()) -> Iterator[tuple[Key, T]]:
    if isinstance(value, kind):
        yield key, value
    elif isinstance(value, Shape):
        yield from ((key, template) for template in value.templates() if isinstance(template, kind))
    elif isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            yield from find(kind, getattr(value, name), (*key, field.alias or name))
    elif isinstance(value, dict | list | tuple):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from find(kind, item, (*key, step))
