"""Makes the settings of a tag take a fifth of the memory, since a config may list 100,000 of them."""

from functools import cache, lru_cache
from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from connectors.settings import TagSettings

_SPARE_PLACES = 30
"""CPython gives a class's first object room for so many attributes, and each later one less."""


def compact(settings: TagSettings) -> None:
    """Leave a tag's defaults to its class, and have it share the names of its other fields with other tags.

    It reads and dumps as before, but equals only settings that have been compacted too.
    """
    model = _with_defaults(type(settings))
    defaults, given = vars(model), frozenset(settings.model_fields_set)
    own = {name: value for name in given if (value := getattr(settings, name)) != defaults.get(name)}
    fields = _blank_fields(frozenset(own)).copy()
    fields.update(own)
    object.__setattr__(settings, "__class__", model)  # it is frozen
    object.__setattr__(settings, "__dict__", fields)
    object.__setattr__(settings, "__pydantic_fields_set__", _shared(given))


@cache
def _with_defaults(model: type[TagSettings]) -> type[TagSettings]:
    """A subclass whose attributes are the defaults, so that Python finds there what an object lacks."""

    class Compacted(model):  # type: ignore[valid-type,misc]
        """A tag's settings, without their defaults in `__dict__`."""

        @model_serializer(mode="wrap")
        def _whole(self, dump: SerializerFunctionWrapHandler) -> Any:
            return dump(self.model_construct(self.model_fields_set, **vars(self)))

    for name, field in model.model_fields.items():
        if not field.is_required():
            setattr(Compacted, name, field.get_default(call_default_factory=True))
    return Compacted


@lru_cache(maxsize=256)
def _shared(given: frozenset[str]) -> set[str]:
    return set(given)


@lru_cache(maxsize=256)
def _blank_fields(names: frozenset[str]) -> dict[str, object]:
    """The `__dict__` of a plain object. Its copies hold only values, and share its keys (PEP 412)."""
    plain_class = type("Plain", (), {})
    plain = plain_class()
    for name in names:
        setattr(plain, name, None)
    for _ in range(_SPARE_PLACES):
        plain_class()
    fields: dict[str, object] = vars(plain)
    return fields
