"""Declares the API's routes, each as a function and the checks on who may call it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.api.parameters import Parameters
from gateway.core.identity import Identity, Permission

Check: TypeAlias = Callable[[Identity], None]
"""Raises Failure for someone who may not call a route."""
Handler: TypeAlias = Callable[..., Awaitable[Response]]


def needs(*permissions: Permission) -> Check:
    """A check that refuses anyone who lacks one of these permissions."""

    def check(who: Identity) -> None:
        for permission in permissions:
            who.require(permission)

    return check


@dataclass
class Endpoint:
    """One method on one path."""

    method: str
    path: str
    subject: str
    checks: Sequence[Check]
    handler: Handler

    @property
    def path_names(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @cached_property
    def parameters(self) -> Parameters:
        """Made on first use, since most gateways are asked for few of the routes."""
        return Parameters(self.handler, self.path_names)

    def route(self) -> Route:
        return Route(self.path, self._answer, methods=[self.method])

    async def _answer(self, request: Request) -> Response:
        for check in self.checks:
            check(request.state.identity)
        response: Response = await self.parameters.call(request)
        return response


class Router:
    """Collects the endpoints of one subject, in the order in which their paths are tried."""

    def __init__(self, subject: str, prefix: str = "", *checks: Check) -> None:
        """The `checks` hold for all of them, before any of their own."""
        self.endpoints: list[Endpoint] = []
        self._subject, self._prefix, self._checks = subject, prefix, checks

    def get(self, path: str, *checks: Check) -> Callable[[Handler], Handler]:
        return partial(self._add, "GET", path, checks)

    def post(self, path: str, *checks: Check) -> Callable[[Handler], Handler]:
        return partial(self._add, "POST", path, checks)

    def _add(self, method: str, path: str, checks: Sequence[Check], handler: Handler) -> Handler:
        all_checks = (*self._checks, *checks)
        self.endpoints.append(Endpoint(method, self._prefix + path, self._subject, all_checks, handler))
        return handler
