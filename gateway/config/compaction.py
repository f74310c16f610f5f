"""Makes the settings of a tag take a third of the memory, since a config may list 100,000 of them."""

from functools import cache, lru_cache

from connectors.settings import TagSettings


def compact(settings: TagSettings) -> None:
    """Have a tag's settings share their field names, empty mappings and set of given fields with others."""
    fields = _blank_fields(type(settings)).copy()
    fields.update(vars(settings))
    for name, empty in _empty_mappings(type(settings)).items():
        fields[name] = fields[name] or empty
    object.__setattr__(settings, "__dict__", fields)  # it is frozen, and stays equal
    object.__setattr__(settings, "__pydantic_fields_set__", _shared(frozenset(settings.model_fields_set)))


@lru_cache(maxsize=256)
def _shared(given: frozenset[str]) -> set[str]:
    return set(given)


@cache
def _blank_fields(model: type[TagSettings]) -> dict[str, object]:
    """The `__dict__` of a plain object. Its copies hold only values, and share its keys (PEP 412)."""
    plain = type(model.__name__, (), {})()
    for name in model.model_fields:
        setattr(plain, name, None)
    fields: dict[str, object] = vars(plain)
    return fields


@cache
def _empty_mappings(model: type[TagSettings]) -> dict[str, object]:
    return {name: {} for name, field in model.model_fields.items() if field.default_factory is dict}
