"""Who is asking. Every path needs credentials unless it is named here, so a new route starts closed."""

import secrets
from collections.abc import Callable, Mapping
from typing import Annotated, TypeAlias

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api.parameters import Supplied
from gateway.api.replies import refusal
from gateway.api.sessions import Sessions, csrf_token
from gateway.api.tokens import AccessTokens, TokenScope
from gateway.api.users import User, Users
from gateway.config.model import Config
from gateway.core.failure import Failure
from gateway.core.identity import OWNER, Identity
from gateway.store.store import Store
from gateway.writes.record import Write

PUBLIC = frozenset({"/", "/healthz", "/readyz", "/api/login", "/api/session"})
PUBLIC_FOLDER = "/console/"
MCP_PATH = "/mcp"


class Access:
    """Tells who a request is from, by its token, its session or the socket that it came by."""

    def __init__(self, store: Store, config: Callable[[], Config]) -> None:
        self._config = config
        self._tokens = AccessTokens(store)
        self._users = Users(store)
        self.sessions = Sessions(store)
        http = config().http
        self.is_secure = bool(http.tls or http.behind_tls_proxy)
        # Browsers share cookies between ports, and the demo may run beside a real gateway.
        self.cookie = f"{'__Host-' if self.is_secure else ''}plantgate-{http.port}"
        self.sign_out_cookie = f"plantgate-{http.port}-ended"
        """The console sets it to the session's CSRF token, which signs out even with the network down."""

    async def identify(self, request: HTTPConnection) -> Identity:
        """Find who sent a request, or raise Failure. Nothing is cached, so a change takes effect at once."""
        if (authorization := request.headers.get("authorization")) is not None:
            return await self._by_token(authorization, request)
        if request.state.is_local:
            return OWNER
        secret = request.cookies.get(self.cookie)
        if secret and request.cookies.get(self.sign_out_cookie) == csrf_token(secret):
            await self.sessions.close(secret)
        user = await self.sessions.user_of(secret) if secret else None
        if not (secret and user):
            raise Failure("UNAUTHENTICATED", "sign in, or send a token as `Authorization: Bearer TOKEN`")
        if request.scope["method"] not in ("GET", "HEAD"):
            _check_csrf(request.headers, secret)
        return self.identity_of(user)

    def identity_of(self, user: User) -> Identity:
        return Identity.holding(user.name, user.roles, self._config().roles)

    async def find_user(self, name: str, write: Write) -> Identity | None:
        if await self._users.was_removed_since(name, write.id):  # a namesake is someone else
            return None
        user = next((each for each in await self._users.list() if each.name == name), None)
        return self.identity_of(user) if user and not user.suspended else None

    def address_of(self, request: HTTPConnection) -> str:
        """The client's address. Behind a proxy it is the last one listed: the client could forge the rest."""
        forwarded = ",".join(request.headers.getlist("x-forwarded-for"))
        if forwarded and self._config().http.behind_tls_proxy:
            return forwarded.rpartition(",")[2].strip()[:64]
        return request.client.host if request.client else "local"

    async def _by_token(self, authorization: str, request: HTTPConnection) -> Identity:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Failure("UNAUTHENTICATED", "send a token as `Authorization: Bearer TOKEN`")
        path = request.scope["path"]
        scope: TokenScope = "mcp" if path == MCP_PATH else "api"
        is_harmless = request.scope["method"] in ("GET", "HEAD") or path == "/api/writes/stop"
        return self.identity_of(await self._tokens.holder(secret.strip(), scope, is_harmless))


def _check_csrf(headers: Mapping[str, str], secret: str) -> None:
    if not secrets.compare_digest(headers.get("x-csrf-token", "").encode(), csrf_token(secret).encode()):
        raise Failure("FORBIDDEN", "this request lacks the session's X-CSRF-Token header; reload the page")


class Authentication:
    """Middleware that refuses a stranger before any of the request's body is read."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"] not in PUBLIC and not scope["path"].startswith(PUBLIC_FOLDER):
            try:
                scope["state"]["identity"] = await self._access.identify(HTTPConnection(scope))
            except Failure as failure:
                app = refusal(failure)
        await app(scope, receive, send)


Who: TypeAlias = Annotated[Identity, Supplied(lambda request: request.state.identity)]
