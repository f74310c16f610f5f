"""Finds a config's secrets, and those that cannot be had on this machine."""

import re
from collections.abc import Iterator

from connectors.settings import Secret, SecretUnavailable
from gateway.config.model import Config
from gateway.config.problems import Key
from gateway.config.walk import find


def secrets_of(config: Config) -> Iterator[tuple[Key, Secret]]:
    """Every secret, with its key. Sections that hold none are skipped, since they may be very large."""
    return find(Secret, config.model_copy(update={"tags": {}, "roles": {}, "pipelines": {}, "assets": {}}))


def unavailable_secrets(config: Config) -> dict[Key, str]:
    """Why each cannot be had. That takes in a connection's url, if it is kept as a secret is."""
    unavailable: dict[Key, str] = {
        ("connections", name, "url"): why for name, why in config.unset_urls.items()
    }
    for key, secret in secrets_of(config):
        try:
            secret.reveal()
        except SecretUnavailable as error:
            unavailable[key] = why_unavailable(secret, error)
    return unavailable


def why_unavailable(secret: Secret, error: SecretUnavailable) -> str:
    """What stands after `env:` is shown only if it looks like a name, and so not like a pasted key."""
    is_name = secret.env is None or re.fullmatch(r"[A-Z_][A-Z0-9_]*", secret.env)
    return str(error) if is_name else "no such environment variable; `env` takes its name"
