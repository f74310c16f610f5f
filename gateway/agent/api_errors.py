"""Turns an error from a server of the Messages API into the manual's code, and says whose fault it is."""

import math
import re
from contextlib import suppress

import anthropic
import httpx2

from gateway.agent.model import Fault

# These come as a plain 400 with no code of their own, so their wording is all there is to go by.
_TOO_LONG = re.compile(r"prompt is too long|input is too long|exceed context limit", re.IGNORECASE)
_OUT_OF_MONEY = re.compile(r"credit balance is too low|reached your specified .*usage limits", re.IGNORECASE)
_DISABLED = re.compile(r"organization has been disabled", re.IGNORECASE)
_LLAMA_CPP_TOO_LONG = "exceed_context_size_error"
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
}
"""An error within a stream has a type and no status. Any type but these is the server's own trouble."""


def classify(error: anthropic.APIStatusError) -> tuple[str, Fault]:
    kind, code, said = str(error.type), error.error_code or "", str(error.api_message)
    status = _STATUS_OF_TYPE.get(kind, 500) if error.response.is_success else error.status_code
    if (
        status == 402
        or code.endswith("spend_limit_reached")
        or (status == 400 and _OUT_OF_MONEY.search(said))
    ):
        return "BUDGET_EXCEEDED", Fault.ACCOUNT
    if status in (401, 403) or code == "organization_on_hold" or (status == 400 and _DISABLED.search(said)):
        return "MODEL_AUTH", Fault.ACCOUNT
    if status == 413 or kind == _LLAMA_CPP_TOO_LONG or (status == 400 and _TOO_LONG.search(said)):
        return "PROMPT_TOO_LARGE", Fault.REQUEST
    if status in (408, 409, 429) or (status >= 500 and status != 501):
        return "MODEL_UNAVAILABLE", Fault.OUTAGE
    return "MODEL_ERROR", Fault.REQUEST


def retry_after(response: httpx2.Response) -> float | None:
    with suppress(KeyError, ValueError):
        if math.isfinite(seconds := float(response.headers["retry-after"])):
            return max(0.0, seconds)
    return None
