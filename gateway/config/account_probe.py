"""Trying a model account for nothing: counting a prompt's tokens needs the key and the model, and is free."""

import asyncio
from typing import TYPE_CHECKING

from connectors.contract import Finding
from gateway.agent.model import ModelError, Prompt
from gateway.agent.settings import AccountSettings
from gateway.core.failure import Failure

if TYPE_CHECKING:
    from gateway.agent.messages_api import MessagesApi

ACCOUNT_SECONDS = 15.0
_HELLO = [{"role": "user", "content": "."}]
_CHECK_THE_ROUTE = "check baseUrl, proxy and the firewall"


async def try_account(name: str, account: AccountSettings) -> list[Finding]:
    """With the daemon's own client, so that its proxy, authority and key are what is tried."""
    try:
        client = await asyncio.to_thread(_client, name, account)
    except Failure as error:
        return [Finding(name, False, error.message)]
    try:
        return await asyncio.gather(*(_try_model(client, model.name) for model in account.models))
    finally:
        await client.close()


def _client(name: str, account: AccountSettings) -> "MessagesApi":
    """The SDK is slow to import, which must not hold up the connections that are being tried."""
    from gateway.agent.messages_api import MessagesApi

    return MessagesApi(name, account)


async def _try_model(client: "MessagesApi", model: str) -> Finding:
    try:
        async with asyncio.timeout(ACCOUNT_SECONDS):
            has_counted = await client.count_tokens(Prompt(None, None, None, model, "", [], _HELLO, 1))
    except TimeoutError:
        return Finding(model, False, f"no reply in {ACCOUNT_SECONDS:g} s; {_CHECK_THE_ROUTE}")
    except ModelError as error:
        advice = f"; {_CHECK_THE_ROUTE}" if error.code == "MODEL_UNAVAILABLE" else ""
        return Finding(model, False, error.message + advice)
    if has_counted:
        return Finding(model, True, "the server accepts the key and the model")
    return Finding(model, True, "the server answers, but only a real call can try the key and model")
