"""Defines the settings classes of a whole config, and of its general sections."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from connectors.contract import ConnectorError
from connectors.settings import ConfigPath, ConnectionSettings, Period, Settings, TagSettings, is_loopback
from gateway.agent.settings import AccountSettings, BudgetSettings, FilesSettings
from gateway.config.document import COPIED_SECTIONS, CopiedSection
from gateway.config.graph import Graph
from gateway.core.identity import RoleSettings
from gateway.core.pipelines import PipelineHeader
from gateway.functions.base import FunctionSettings
from gateway.functions.invoke import InvokeSettings
from gateway.history.settings import HistorySettings
from gateway.nodes.base import NodeSettings
from gateway.notify.settings import NotificationSettings
from gateway.triggers.base import TriggerSettings

_DAY = 86_400.0


class HttpTls(Settings):
    """The certificate that the console shows to browsers."""

    certificate: ConfigPath
    """The certificate and its chain, as PEM."""
    key: ConfigPath
    """Its private key, as PEM without a passphrase."""


class WebServerSettings(Settings):
    """Where the console, the API and MCP are served."""

    listen: str = "127.0.0.1:8080"
    """The address and port. Any address but loopback needs `tls` or `behindTlsProxy`."""
    tls: HttpTls | None = None
    """Serve HTTPS with this certificate."""
    behind_tls_proxy: bool = False
    """A proxy in front of the gateway serves HTTPS, and nothing else can reach `listen`."""
    public_url: str | None = None
    """The address that people open, such as `https://gate.plant.example`. Links in notifications use it."""
    hosts: list[str] = Field(default_factory=list)
    """Further host names that the console answers to."""

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        try:
            parts = urlsplit(f"//{listen}")
            if parts.hostname and parts.port is not None and parts.netloc == listen and "@" not in listen:
                return listen
        except ValueError:
            pass
        raise ValueError('give an address and a port, such as "127.0.0.1:8080" or "[::1]:8080"')

    @field_validator("public_url")
    @classmethod
    def _a_web_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in url or parts.query:
            raise ValueError("give it as https://HOST or https://HOST:PORT")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _private_or_encrypted(self) -> Self:
        if not (is_loopback(self.host) or self.tls or self.behind_tls_proxy):
            raise ValueError(
                f"listening on {self.host} would send passwords over the network in clear; add `tls`, "
                "set `behindTlsProxy: true` if a proxy encrypts for it, or listen on 127.0.0.1"
            )
        return self

    @property
    def host(self) -> str:
        return urlsplit(f"//{self.listen}").hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(f"//{self.listen}").port or 0

    @property
    def console_url(self) -> str:
        """Where people open the console."""
        return self.public_url or f"{'https' if self.tls else 'http'}://{self.listen}"


class RetentionSettings(Settings):
    """How long records are kept."""

    runs: Period = 30 * _DAY
    """How long a finished run is kept, with its transcript."""
    most_runs: int = Field(default=200_000, ge=1)
    """The most finished runs kept. Past it the oldest go first."""
    audit: Period = 1825 * _DAY
    """How long finished writes and the audit log are kept."""
    max_mb: float = Field(default=4096, ge=100)
    """The size of the data directory without history. Half is the journal's. The oldest records go first."""


class PipelineSettings(PipelineHeader):
    """A trigger, and the nodes that its messages pass through."""

    trigger: TriggerSettings
    """What starts it."""
    nodes: dict[str, NodeSettings]
    """Its steps, by name. The first gets the trigger's message."""

    def graph(self) -> Graph:
        return Graph({name: node.successors() for name, node in self.nodes.items()})


class GeneralSettings(Settings):
    """The sections that are set once, in any one file."""

    version: Literal[1] = 1
    """The version of this format."""
    data_dir: ConfigPath = Path("data")
    """The folder for databases, certificates and the command line's socket."""
    http: WebServerSettings = Field(default_factory=WebServerSettings)
    """The address of the console, the API and MCP."""
    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    """A ceiling on model spend across all accounts."""
    files: FilesSettings | None = None
    """The folder of manuals and shift notes that an agent's file tools are confined to."""
    notifications: NotificationSettings = Field(default_factory=NotificationSettings)
    """How people are told that they are needed."""
    retention: RetentionSettings = Field(default_factory=RetentionSettings)
    """When old runs and audit records are deleted."""
    history: HistorySettings = Field(default_factory=HistorySettings)
    """How long the tags' samples are kept, and in how much room."""


@dataclass(frozen=True)
class Asset:
    """One machine, with the names of the entries that its copy of a template gave."""

    template: str
    connections: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    pipelines: tuple[str, ...] = ()


class Config(GeneralSettings):
    """A plantgate configuration."""

    path: SkipJsonSchema[Path]
    """The main file."""
    digest: SkipJsonSchema[str]
    """SHA-256 over every file that was read."""
    connections: dict[str, ConnectionSettings] = Field(default_factory=dict)
    """Brokers and servers, by name."""
    tags: dict[str, TagSettings] = Field(default_factory=dict)
    """The values to watch, by name."""
    accounts: dict[str, AccountSettings] = Field(default_factory=dict)
    """Model providers, by name."""
    functions: dict[str, FunctionSettings] = Field(default_factory=dict)
    """What agents, tool nodes and MCP clients can call, by name."""
    roles: dict[str, RoleSettings] = Field(default_factory=dict)
    """What people and pipelines may do, by name."""
    pipelines: dict[str, PipelineSettings] = Field(default_factory=dict)
    """What happens to samples, by name."""
    assets: SkipJsonSchema[dict[str, Asset]] = Field(default_factory=dict)
    """By name. Their entries are in the sections above, like any others."""
    unset_urls: SkipJsonSchema[dict[str, str]] = Field(default_factory=dict)
    """For each connection whose url is in a variable or a file that this process lacks, which that is."""
    unattended: SkipJsonSchema[frozenset[str]] = frozenset()
    """In a backtest, which puts every write in shadow: the functions that would write without approval."""

    def to_dial(self, connection: str) -> ConnectionSettings:
        """A connection's settings, for connecting with. Raises ConnectorError if its url is not known."""
        if why := self.unset_urls.get(connection):
            raise ConnectorError(f"the url of {connection} is not known here: {why}")
        return self.connections[connection]

    def asset_of(self, section: CopiedSection, name: str) -> str | None:
        """The asset that an entry belongs to, if any. For a tag, give its `entry`."""
        return self._owners.get((section, name))

    @cached_property
    def _owners(self) -> dict[tuple[str, str], str]:
        return {
            (section, entry): name
            for name, asset in self.assets.items()
            for section in COPIED_SECTIONS
            for entry in getattr(asset, section)
        }

    def tags_of(self, connection: str) -> dict[str, TagSettings]:
        return {entry: tag for entry, tag in self.tags.items() if tag.connection == connection}

    def family_limits(self, families: Iterable[str]) -> dict[str, int]:
        """The most members that each of these entries may have."""
        limits = ((entry, self.connections[self.tags[entry].connection].family_limit) for entry in families)
        return {entry: limit for entry, limit in limits if limit}

    def methods_of(self, connection: str) -> list[str]:
        """The addresses of the methods that functions call on this connection."""
        calls = (each for each in self.functions.values() if isinstance(each, InvokeSettings))
        return list(dict.fromkeys(call.method for call in calls if call.connection == connection))
