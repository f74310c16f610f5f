"""Expressions and templates: compiled when the config loads, and never made from data."""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import CodeType
from typing import Annotated, Any, Self, TypeAlias, cast

import jinja2
from jinja2 import meta, nodes
from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from connectors.contract import Json
from connectors.values import as_text
from gateway.core import expression_tree
from gateway.core.clock import Instant
from gateway.core.equality import strictly
from gateway.core.expression_errors import in_plain_words
from gateway.core.expression_function import (
    ExpressionFunction,
    ExpressionScope,
    Operand,
    ValueFunction,
    function_of,
    function_of_values,
)
from gateway.core.failure import Failure
from gateway.core.logic import in_three_values
from gateway.core.message import TRIGGER, Message
from gateway.core.names import check_name
from gateway.core.sandbox import (
    SANDBOX,
    TAGS,
    Scope,
    TagLookup,
    prepared,
    to_json,
)
from gateway.core.stand_ins import DOLLAR, put_back, put_back_in_code, take_out

LOOK_EVERY = 1.0
"""Seconds between evaluations of a standing expression that uses the time, when no sample comes."""

_STRING = r""" "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' """
_AROUND_TAG_NAME = re.compile(r"([^{\r\n]*)\{\{ *trigger\.tag *\}\}([^{\r\n]*)")
_CODE = re.compile(rf"""\{{[{{%] (?: {_STRING} | [^"'] )*? [}}%]\}}""", re.VERBOSE | re.DOTALL)
_DOLLAR_OR_STRING = re.compile(rf"{_STRING} | \$(?=[A-Za-z])", re.VERBOSE | re.DOTALL)


def _without_dollars(code: str) -> str:
    return _DOLLAR_OR_STRING.sub(lambda match: DOLLAR if match[0] == "$" else match[0], code)


def _for_people(error: Exception) -> str:
    return in_plain_words(error).replace(DOLLAR, "$")


class _Compiled:
    """The compiled form of Jinja source, and what it reads. Raises TemplateSyntaxError."""

    def __init__(self, source: str, has_stand_ins: bool) -> None:
        self._source, self._tree, self._has_stand_ins = source, SANDBOX.parse(source), has_stand_ins
        checked = prepared(SANDBOX.parse(source))
        self.code = SANDBOX.compile(checked)
        expression_tree.refuse_slips(self._tree)
        # This works out constants, so it is given the tree in which `10 ** 10**10` is refused.
        self.names = {name.replace(DOLLAR, "$", 1) for name in meta.find_undeclared_variables(checked)}
        single = expression_tree.single_expression(checked)
        self.function = function_of(single, has_stand_ins) if single else None
        self.reads_age = any(map(expression_tree.reads_age, self._tree.find_all(nodes.Expr)))
        self.uses_chance = any(map(expression_tree.picks_at_random, self._tree.find_all(nodes.Filter)))
        self.uses = Counter(node.name.replace(DOLLAR, "$", 1) for node in self._tree.find_all(nodes.Name))
        self.uses_time = self.reads_age or "$now" in self.uses
        self.whole_sample = next(
            expression_tree.whole_samples(expression_tree.single_expression(self._tree)), None
        )
        self.keys = list(self._literal_keys())
        self.tag_keys = list(dict.fromkeys(key for of, key, _ in self.keys if of == "$tags"))

    @cached_property
    def comparisons(self) -> list[tuple[str, tuple[Json, ...]]]:
        by_tag: defaultdict[str, tuple[Json, ...]] = defaultdict(tuple)
        for tag, constants in expression_tree.comparisons(self._tree, "value"):
            by_tag[tag] += constants
        return [*by_tag.items(), *((tag, ()) for tag in expression_tree.taken_for_truth(self._tree))]

    @cached_property
    def truth_despite_errors(self) -> Callable[[ExpressionScope], bool | None] | None:
        single = expression_tree.single_expression(prepared(SANDBOX.parse(self._source)))
        if not isinstance(single, nodes.And | nodes.Or | nodes.Not):
            return None
        return in_three_values(single, partial(function_of, has_stand_ins=self._has_stand_ins))

    @cached_property
    def strict_function(self) -> ExpressionFunction | None:
        single = expression_tree.single_expression(prepared(strictly(SANDBOX.parse(self._source))))
        return function_of(single, self._has_stand_ins) if single else None

    @cached_property
    def of_trigger_value(self) -> ValueFunction | None:
        return self._of_values([(TRIGGER, None)])

    @cached_property
    def of_tag_values(self) -> ValueFunction | None:
        return self._of_values([(TAGS, key) for key in self.tag_keys])

    def _of_values(self, operands: Sequence[Operand]) -> ValueFunction | None:
        single = expression_tree.single_expression(prepared(SANDBOX.parse(self._source)))
        return function_of_values(single, operands) if single else None

    def _literal_keys(self) -> Iterator[tuple[str, str, bool]]:
        """Each as the name that it is read from, the key, and whether it is only looked for."""
        for node in self._tree.find_all((nodes.Getattr, nodes.Getitem, nodes.Compare)):
            match node:
                case (
                    nodes.Getattr(node=nodes.Name(name=name), attr=key)
                    | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=key))
                ):
                    yield name.replace(DOLLAR, "$", 1), str(key), False
                case nodes.Compare(
                    expr=nodes.Const(value=key), ops=[nodes.Operand(op="in" | "notin", expr=source)]
                ):
                    if expression_tree.is_name(source, "$tags"):
                        yield "$tags", str(key), True


_compile = lru_cache(maxsize=1024)(_Compiled)


class _Program:
    """Compiled code with its texts in place, and a scope of its own to run in."""

    def __init__(self, code: CodeType, texts: Sequence[str]) -> None:
        template = jinja2.Template.from_code(SANDBOX, put_back_in_code(code, texts), SANDBOX.globals)
        self.render = template.root_render_func
        self.scope = cast(Scope, template.new_context())


class Template:
    """Text with `{{ expressions }}` in it. One that is a single expression keeps that value's type."""

    __slots__ = ("__dict__", "_function", "_scope")

    def __init__(self, source: str) -> None:
        self.source = source
        shared, texts = take_out(self._jinja(source))
        try:
            self._compiled = compiled = _compile(shared, bool(texts))
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"cannot read {source!r:.120}: {_for_people(error)}") from None
        self._function, self._scope = compiled.function, ExpressionScope(tuple(texts))

    @cached_property
    def _program(self) -> _Program:
        """Made on first use, since most expressions are never wanted as text."""
        return _Program(self._compiled.code, self._scope.texts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and (type(other), other.source) == (type(self), self.source)

    def __hash__(self) -> int:
        return hash(self.source)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.source!r})"

    def value(
        self,
        message: Message | None,
        tags: TagLookup,
        extra: Mapping[str, Json] | None = None,
        now: Instant | None = None,
    ) -> Json:
        """`extra` holds further `$names`, without the dollar. `now` gives `$now` and ages. Raises Failure.

        The stream lane passes `now` by its place, since a keyword adds a tenth to a short expression.
        """
        function, scope = self._function, self._scope
        if function is None:
            return self.text(message, tags, extra, now=now)
        scope.message, scope.tags, scope.extra = message, tags, extra
        scope.now, scope.budget = now, None
        try:
            return to_json(function(scope))
        except Exception as error:
            truth = self._compiled.truth_despite_errors if function is self._compiled.function else None
            if truth and (answer := truth(scope)) is not None:
                return answer
            raise self._failure(error) from None

    def text(
        self,
        message: Message | None,
        tags: TagLookup,
        extra: Mapping[str, Json] | None = None,
        insert: Callable[[Json], str] = as_text,
        now: Instant | None = None,
    ) -> str:
        """`insert` turns each expression's value into text, so it is the place to escape it."""
        scope = self._program.scope
        scope.message, scope.tags, scope.extra = message, tags, extra
        scope.now, scope.insert, scope.budget = now, insert, None
        try:
            return "".join(self._program.render(scope))
        except Exception as error:
            raise self._failure(error) from None
        finally:
            scope.vars.clear()

    @property
    def of_trigger_value(self) -> ValueFunction | None:
        """A quicker way to its value, if that rests only on `trigger.value`. Where it raises, ask `value`."""
        return self._compiled.of_trigger_value

    @property
    def of_tag_values(self) -> ValueFunction | None:
        """The same, if it rests only on the `.value` of each of `keys_of("$tags")`, given in that order."""
        spells_each_one_way = len(self._compiled.tag_keys) == len(self.keys_of("$tags"))
        return self._compiled.of_tag_values if spells_each_one_way else None

    @property
    def is_single_expression(self) -> bool:
        return self._function is not None

    @property
    def whole_sample(self) -> str | None:
        """A tag whose whole sample is, or is part of, its value."""
        name = self._compiled.whole_sample
        return name and put_back(name, self._scope.texts)

    @property
    def comparisons(self) -> list[tuple[str, tuple[Json, ...]]]:
        """Each tag whose value it compares, with the constants. There are none where it is taken for true."""
        return [(put_back(tag, self._scope.texts), each) for tag, each in self._compiled.comparisons]

    @property
    def literal_prefix(self) -> str:
        """The text before the first expression: all of it, if there is none."""
        return re.split(r"\{[{%#]", self.source, maxsplit=1)[0]

    @property
    def names(self) -> set[str]:
        """The names that it reads: `$tags`, `trigger`, a node's."""
        return set(self._compiled.names)

    @property
    def uses_time(self) -> bool:
        """Whether it reads `$now` or an age, so that its value can change with no new sample."""
        return self._compiled.uses_time

    @property
    def reads_age(self) -> bool:
        return self._compiled.reads_age

    @property
    def is_constant(self) -> bool:
        return self._depends_only_on(set())

    @property
    def is_fixed_by_tag(self) -> bool:
        """Whether it gives one value for all the samples of a tag, as `trigger.labels.line` does."""
        is_of_tag = {*self.keys_of(TRIGGER)} <= {"tag", "labels", "unit"}
        return self._depends_only_on({TRIGGER}) and is_of_tag and not self.computes_keys_of(TRIGGER)

    @property
    def around_tag_name(self) -> tuple[str, str] | None:
        """The plain text before and after `{{ trigger.tag }}`, if there is no more to it than that."""
        match = _AROUND_TAG_NAME.fullmatch(self._jinja(self.source))
        return (match[1], match[2]) if match else None

    def _depends_only_on(self, names: set[str]) -> bool:
        return self.names == names and not (self.uses_time or self._compiled.uses_chance)

    def keys_of(self, name: str, *, asked_after: bool = True) -> list[str]:
        """The literal keys read from a name: `keys_of("$tags")` is the tags that it mentions.

        `asked_after` includes those that are only looked for, as in `"x" in $tags`.
        """
        keys = (
            key for of, key, is_asked in self._compiled.keys if of == name and (asked_after or not is_asked)
        )
        return list(dict.fromkeys(put_back(key, self._scope.texts) for key in keys))

    def computes_keys_of(self, name: str) -> bool:
        """Whether `keys_of` may have missed some."""
        return self._compiled.uses[name] > sum(of == name for of, _, _ in self._compiled.keys)

    def _jinja(self, source: str) -> str:
        return _CODE.sub(lambda match: _without_dollars(match[0]), source)

    def _failure(self, error: Exception) -> Failure:
        if isinstance(error, Failure):
            return error
        return Failure("EXPRESSION_ERROR", f"{self.source:.120}: {_for_people(error):.300}")


class Expression(Template):
    """One expression, with or without its braces."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        if not self.is_single_expression:
            raise ValueError(f"{source!r:.120} is not one expression")

    @cached_property
    def strict(self) -> Self:
        """The same, but a comparison or a test that can only be a slip is an error: see equality.py."""
        twin = copy.copy(self)
        twin._function = self._compiled.strict_function  # noqa: SLF001
        return twin

    def _jinja(self, source: str) -> str:
        code = _without_dollars(source.strip())
        return code if code.startswith("{{") else f"{{{{ {code} }}}}"


@dataclass(frozen=True)
class Sees:
    """Marks a settings field as a Template or an Expression, and says what names it may use."""

    message: bool = True
    """Whether there is a message: `trigger`, node names, `$input`, `$node` and `$vars`."""
    extra: tuple[str, ...] = ()
    """Further names, with their dollar."""

    def __get_pydantic_core_schema__(self, kind: type[Template], _: GetCoreSchemaHandler) -> CoreSchema:
        def validate(source: Any, info: ValidationInfo) -> Template:
            if not isinstance(source, str | int | float):
                raise ValueError("expected text; a value that starts with {{ needs quotes around it")
            template = kind(as_text(source))
            self._check_names(template, info)
            return template

        return core_schema.with_info_plain_validator_function(
            validate,
            serialization=core_schema.plain_serializer_function_ser_schema(lambda t: t.source),
            metadata={"format": "expression" if issubclass(kind, Expression) else "template"},
        )

    def __get_pydantic_json_schema__(self, core: CoreSchema, _: GetJsonSchemaHandler) -> dict[str, Any]:
        while core["type"] == "function-after":  # further validators of the field
            core = core["schema"]
        return {"type": "string", "format": core["metadata"]["format"]}

    def _check_names(self, template: Template, info: ValidationInfo) -> None:
        known = [
            "$tags",
            "$now",
            *(("$input", "$node", "$vars", TRIGGER) if self.message else ()),
            *self.extra,
        ]
        for name in sorted(template.names.difference(known)):
            if name.startswith("$") or not self.message:
                raise ValueError(f"{name} means nothing here; use {', '.join(known)}")
            check_name(info, "node", name)
        for node in template.keys_of("$node"):
            if node != TRIGGER:
                check_name(info, "node", node)
        for tag in template.keys_of("$tags", asked_after=False):
            check_name(info, "tag", tag)
        for variable in template.keys_of("$vars"):
            check_name(info, "variable", variable)


MessageTemplate: TypeAlias = Annotated[Template, Sees()]
MessageExpression: TypeAlias = Annotated[Expression, Sees()]
