"""A Model on the anthropic SDK. Importing this is slow and large, so only `connect` in service.py does."""

import logging
import math
import ssl
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

import anthropic
import httpx2
import msgspec

from connectors.contract import Json
from connectors.settings import SecretUnavailable
from gateway.agent.model import Fault, ModelError, Prompt, Reply, ToolUse, check_depth
from gateway.agent.prices import Tokens
from gateway.agent.settings import AccountSettings
from gateway.core.failure import Failure

MOST_REPLY_BYTES = 4 << 20
_CONNECT_SECONDS = 10.0
_NO_KEY = "none"
_CACHED = {"cache_control": {"type": "ephemeral"}}
_NEVER_LEFT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)

_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=1_000_000_000)]


class _Usage(msgspec.Struct):
    input_tokens: _Count
    output_tokens: _Count
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None


class _Message(msgspec.Struct):
    """The SDK's own type checks nothing, and a server on site may send anything."""

    content: list[dict[str, Json]]
    stop_reason: str | None = None
    usage: Json = None


class MessagesApi:
    def __init__(self, name: str, account: AccountSettings) -> None:
        self._name = name
        self._account = account
        try:
            trust = ssl.create_default_context(cafile=account.ca_file) if account.ca_file else True
        except OSError as error:
            problem = f"account {name}: cannot use {account.ca_file} as a PEM certificate: {error.strerror}"
            raise Failure("MODEL_ERROR", problem) from None
        # No limit on connections: a call queued here would be charged as if it had been sent.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=8)
        self._client = anthropic.AsyncAnthropic(
            api_key=_NO_KEY,  # any explicit key keeps the SDK out of the environment and the home folder
            base_url=account.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            open_telemetry=False,
            http_client=httpx2.AsyncClient(trust_env=False, proxy=account.proxy, verify=trust, limits=limits),
        )
        # ANTHROPIC_CUSTOM_HEADERS lands here, and there is no switch for it.
        self._client._custom_headers = {}
        # ANTHROPIC_LOG would put every prompt in the log.
        for library in ("anthropic", "httpx2"):
            logging.getLogger(library).setLevel(logging.WARNING)
        self._create = self._client.messages.with_streaming_response.create

    async def reply(self, prompt: Prompt) -> Reply:
        key = self._key()
        body = bytearray()
        try:
            async with self._create(**_parameters(prompt), extra_headers={"X-Api-Key": key}) as response:
                async for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MOST_REPLY_BYTES:
                        raise self._unreadable(f"it is over {MOST_REPLY_BYTES >> 20} MiB")
        except anthropic.APIStatusError as error:
            raise self._refusal(error, key) from None
        except anthropic.APIConnectionError as error:
            raise self._unreachable(error.__cause__ or error) from None
        except (httpx2.HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        try:
            return _decode(body)
        except (ValueError, KeyError, RecursionError) as error:
            raise self._unreadable(str(error)) from None

    async def count_tokens(self, model: str) -> bool:
        """Try the key and the model for free. False if the server answers, but does not count tokens."""
        key = self._key()
        try:
            await self._client.messages.with_raw_response.count_tokens(
                model=model, messages=[{"role": "user", "content": "."}], extra_headers={"X-Api-Key": key}
            )
        except anthropic.APIStatusError as error:
            if error.status_code in (404, 405, 501) and model not in str(error.body):
                return False
            raise self._refusal(error, key) from None
        except anthropic.APIConnectionError as error:
            raise self._unreachable(error.__cause__ or error) from None
        return True

    async def close(self) -> None:
        await self._client.close()

    def _key(self) -> str:
        """Read for each call, so that a key file can be replaced while the gateway runs."""
        try:
            key = self._account.api_key.reveal().strip() if self._account.api_key else _NO_KEY
            if not (key.isascii() and key.isprintable()):
                raise SecretUnavailable("it has a line break or another character that no key has")
        except SecretUnavailable as error:
            problem = f"account {self._name} has no usable key: {error}"
            raise ModelError("MODEL_AUTH", problem, is_free=True, fault=Fault.ACCOUNT) from None
        return key

    def _refusal(self, error: anthropic.APIStatusError, key: str) -> ModelError:
        status, said = error.status_code, str(error.api_message or error.message)
        if self._account.api_key:
            said = said.replace(key, "[the key]")
        problem = f"account {self._name} answered {status}: {said:.500}"
        if status in (401, 403):
            return ModelError("MODEL_AUTH", f"{problem}; check its apiKey", is_free=True, fault=Fault.ACCOUNT)
        if error.error_code == "enforced_spend_limit_reached":
            return ModelError("BUDGET_EXCEEDED", problem, is_free=True, fault=Fault.ACCOUNT)
        if status in (408, 409, 429) or (status >= 500 and status != 501):
            wait = _retry_after(error.response)
            return ModelError("MODEL_UNAVAILABLE", problem, is_free=True, fault=Fault.OUTAGE, wait=wait)
        return ModelError("MODEL_ERROR", problem, is_free=True)

    def _unreachable(self, cause: BaseException) -> ModelError:
        why = str(cause) or type(cause).__name__
        problem = f"no reply from account {self._name} at {self._account.base_url}: {why:.300}"
        return ModelError(
            "MODEL_UNAVAILABLE", problem, is_free=isinstance(cause, _NEVER_LEFT), fault=Fault.OUTAGE
        )

    def _unreadable(self, why: str) -> ModelError:
        problem = f"cannot read the reply from account {self._name} ({why:.200}); check its baseUrl"
        return ModelError("MODEL_ERROR", problem, is_free=False)


def _parameters(prompt: Prompt) -> dict[str, Any]:
    """No forced `tool_choice` and no strict schema: current models refuse the one and narrow the other."""
    *tools, last_tool = prompt.tools
    parameters = {
        "model": prompt.model,
        "max_tokens": prompt.max_tokens,
        # The tools are cached apart from the system prompt, which a template may change with each run.
        "tools": [*tools, {**last_tool, **_CACHED}],
        "messages": prompt.messages,
    }
    if prompt.system.strip():
        parameters["system"] = [{"type": "text", "text": prompt.system, **_CACHED}]
    if len(prompt.messages) > 1:
        parameters |= _CACHED
    if prompt.effort:
        parameters["output_config"] = {"effort": prompt.effort}
    return parameters


def _decode(body: bytearray) -> Reply:
    message = msgspec.json.decode(body, type=_Message)
    check_depth(message.content)
    for block in message.content:
        if block["type"] == "tool_use":
            msgspec.convert(block, ToolUse)
        elif block["type"] == "text":
            msgspec.convert(block["text"], str)
    return Reply(message.content, message.stop_reason, _tokens(message.usage))


def _tokens(reported: Json) -> Tokens | None:
    try:
        usage = msgspec.convert(reported, _Usage)
    except msgspec.ValidationError:
        return None
    cached = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    tokens = Tokens(usage.input_tokens, usage.output_tokens, *cached)
    # No call is free of tokens, so a server that reports none is not counting.
    return tokens if tokens.total else None


def _retry_after(response: httpx2.Response) -> float | None:
    with suppress(KeyError, ValueError):
        if math.isfinite(seconds := float(response.headers["retry-after"])):
            return max(0.0, seconds)
    return None
