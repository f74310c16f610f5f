"""Calls a route's function with what its signature asks for. A parameter is the first of these that fits:

    Annotated[T, Supplied(f)]   what `f` returns, when it is called in this same way
    request                     the request itself
    body                        the request's JSON
    a {name} in the path        that part of the path
    any other                   the query's value of that name, or all of its values for a list

pydantic checks the body and the query against the annotations.
"""

import inspect
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError, create_model
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request

from gateway.core.failure import Failure

_JSON_TYPE = re.compile(r"application/([^;]*\+)?json\s*(;|$)", re.IGNORECASE)
_MOST_PROBLEMS = 5


@dataclass(frozen=True)
class Supplied:
    """Marks a parameter whose value comes from a function, which may be async, or from a class."""

    supplier: Callable[..., object]


class Parameters:
    """One function's parameters, sorted by where their values come from."""

    def __init__(self, function: Callable[..., object], path_names: Collection[str]) -> None:
        self._function = function
        self._supplied: dict[str, Parameters] = {}
        self._from_path: list[str] = []
        self._takes_request = False
        from_query: dict[str, Any] = {}
        from_body: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if supplier := _supplier_in(parameter.annotation):
                self._supplied[name] = Parameters(supplier, path_names)
            elif name == "request":
                self._takes_request = True
            elif name in path_names:
                self._from_path.append(name)
            else:
                default = ... if parameter.default is parameter.empty else parameter.default
                (from_body if name == "body" else from_query)[name] = parameter.annotation, default
        self._query: type[BaseModel] | None = create_model("Query", **from_query) if from_query else None
        self.body: type[BaseModel] | None = create_model("Request", **from_body) if from_body else None
        """A model with the one field `body`."""

    def queries(self) -> Iterator[type[BaseModel]]:
        """The models of all that it and its suppliers take from the query."""
        if self._query:
            yield self._query
        for supplied in self._supplied.values():
            yield from supplied.queries()

    async def call(self, request: Request) -> Any:
        """Raises Failure for a malformed request."""
        arguments: dict[str, object] = {name: request.path_params[name] for name in self._from_path}
        if self._takes_request:
            arguments["request"] = request
        if self._query:
            arguments |= _checked(self._query, _given(self._query, request.query_params), "query")
        if self.body:  # before anything is supplied, which could go stale while a slow body comes
            arguments |= _checked(self.body, await _body(request))
        for name, supplied in self._supplied.items():
            arguments[name] = await supplied.call(request)
        result = self._function(**arguments)
        return await result if inspect.isawaitable(result) else result


def _supplier_in(annotation: object) -> Callable[..., object] | None:
    return next((mark.supplier for mark in get_args(annotation) if isinstance(mark, Supplied)), None)


def _given(model: type[BaseModel], query: QueryParams) -> dict[str, object]:
    return {
        name: query.getlist(name) if get_origin(field.annotation) is list else query[name]
        for name, field in model.model_fields.items()
        if name in query
    }


async def _body(request: Request) -> dict[str, object]:
    """The request's JSON under the key `body`, if it has any."""
    try:
        if not (sent := await request.body()):
            return {}
        # Another site's page can send any other type without the browser asking first.
        if not _JSON_TYPE.match(request.headers.get("content-type", "")):
            raise Failure("INVALID_INPUT", "send the body as Content-Type: application/json")
        return {"body": json.loads(sent)}
    except (ValueError, RecursionError, ClientDisconnect):
        raise Failure("INVALID_INPUT", "the body is not valid JSON") from None


def _checked(model: type[BaseModel], given: Mapping[str, object], *within: str) -> dict[str, object]:
    try:
        return dict(model.model_validate(given))
    except ValidationError as error:
        # The input is left out, since it may be a password.
        problems = [
            f"{'.'.join(map(str, (*within, *each['loc']))):.80}: {each['msg']}"
            for each in error.errors()[:_MOST_PROBLEMS]
        ]
        raise Failure("INVALID_INPUT", "; ".join(problems)) from None
