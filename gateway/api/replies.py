"""How answers and errors go out."""

from pathlib import Path
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gateway.core.failure import Failure
from gateway.store.store import ask_for_repairs

_STATUS = {
    "UNKNOWN_HOST": 400,
    "UNAUTHENTICATED": 401,
    "FORBIDDEN": 403,
    "NOT_FOUND": 404,
    "WRONG_METHOD": 405,
    "TOO_LARGE": 413,
    "INVALID_INPUT": 422,
    "THROTTLED": 429,
    "NOT_INSTALLED": 501,
    "STORE_ERROR": 503,
}
_CODE = {status: code for code, status in _STATUS.items() if status != 400}
_REFUSED = 409
"""For every other code: the request was understood, and the state of things forbids it."""


class JsonReply(Response):
    """JSON by msgspec, which knows the gateway's structs and is many times faster than `json`."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def refusal(failure: Failure) -> JsonReply:
    status = _STATUS.get(failure.code, _REFUSED)
    return JsonReply(
        {"error": failure.as_json()}, status, {"www-authenticate": "Bearer"} if status == 401 else None
    )


def error_handlers(data_dir: Path) -> dict[type[Exception], Any]:
    """For Starlette, so that every error leaves as `{"error": {code, message}}`."""

    async def refused(_: Request, failure: Failure) -> JsonReply:
        return refusal(failure)

    async def undecodable(_: Request, error: msgspec.DecodeError) -> JsonReply:
        if not await ask_for_repairs(data_dir):
            raise error
        return refusal(Failure("STORE_ERROR", "a database is damaged. The gateway repairs it now"))

    async def not_routed(_: Request, error: HTTPException) -> JsonReply:
        return refusal(Failure(_CODE.get(error.status_code, "INVALID_INPUT"), error.detail))

    return {Failure: refused, msgspec.DecodeError: undecodable, HTTPException: not_routed}
