"""Clients of a running gateway's API."""

import httpx2

from gateway.api.tokens import AccessTokens
from gateway.api.users import Users
from gateway.core.local_socket import SOCKET_FILE

PASSWORD = "a password for tests"


def over_tcp(gateway, token=None, **options):
    http = gateway.config.http
    headers = {"authorization": f"Bearer {token}"} if token else {}
    url = f"{'https' if http.tls else 'http'}://127.0.0.1:{http.port}"
    return httpx2.AsyncClient(
        base_url=url, headers=headers, trust_env=False, timeout=30, **{"verify": False} | options
    )


def over_socket(gateway, path=None):
    transport = httpx2.AsyncHTTPTransport(
        uds=path or str(gateway.config.data_dir / SOCKET_FILE), verify=False
    )
    return httpx2.AsyncClient(base_url="http://localhost", transport=transport, trust_env=False, timeout=30)


async def token_for(gateway, name, *roles):
    """The token of a new user who holds these roles."""
    await Users(gateway.store).add(name, None, roles)
    _, secret = await AccessTokens(gateway.store).create(name)
    return secret


async def log_in(client, name, password=PASSWORD):
    """Leaves the client with the session's cookie and CSRF token."""
    reply = await client.post("/api/login", json={"name": name, "password": password})
    if reply.status_code == 200:
        client.headers["x-csrf-token"] = reply.json()["csrfToken"]
    return reply
