"""Makes the settings of a tag take a fifth of the memory, since a config may list 100,000 of them."""

from functools import cache, lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

_SPARE_PLACES = 30
"""CPython gives a class's first object room for so many attributes, and each later one less."""


class _Default:
    """Gives a field's default to a model that does not hold the field itself."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __get__(self, model: object, _: type) -> object:
        if model is None:
            raise AttributeError  # or pydantic would take it for a subclass's declaration of the field
        return self._value


class Compactable(BaseModel):
    """A frozen model that can leave its defaults to its class, and still read, compare and dump the same."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        for name, default in _defaults(cls).items():
            setattr(cls, name, _Default(default))

    def compact(self) -> None:
        """Drop the fields that were not given, and share the names of the rest with other models."""
        given, defaults = frozenset(self.model_fields_set), _defaults(type(self))
        own = {name: value for name, value in vars(self).items() if name in given or value != defaults[name]}
        fields = _blank_fields(tuple(own)).copy()
        fields.update(own)
        object.__setattr__(self, "__dict__", fields)
        object.__setattr__(self, "__pydantic_fields_set__", _shared(given))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Compactable) and vars(self).keys() != vars(other).keys():
            return super(Compactable, self.uncompacted()).__eq__(other.uncompacted())
        return super().__eq__(other)

    @model_serializer(mode="wrap")
    def _dump_whole(self, dump: SerializerFunctionWrapHandler) -> Any:
        return dump(self.uncompacted())

    def uncompacted(self) -> "Compactable":
        """This model with every field in its `__dict__`, which is all that pydantic looks at."""
        if vars(self).keys() >= type(self).model_fields.keys():
            return self
        return type(self).model_construct(self.model_fields_set, **vars(self))


@cache
def _defaults(model: type[BaseModel]) -> dict[str, object]:
    fields = model.model_fields.items()
    return {
        name: each.get_default(call_default_factory=True) for name, each in fields if not each.is_required()
    }


@lru_cache(maxsize=256)
def _shared(given: frozenset[str]) -> set[str]:
    return set(given)


@lru_cache(maxsize=256)
def _blank_fields(names: tuple[str, ...]) -> dict[str, object]:
    """The `__dict__` of a plain object. Its copies hold only values, and share its keys (PEP 412)."""
    plain_class = type("Plain", (), {})
    plain = plain_class()
    for name in names:
        setattr(plain, name, None)
    for _ in range(_SPARE_PLACES):
        plain_class()
    fields: dict[str, object] = vars(plain)
    return fields
