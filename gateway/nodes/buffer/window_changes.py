"""Defines all that can happen to a window, other than a message. The classes' names are stored in its log."""

from typing import TypeAlias

import msgspec

from connectors.contract import Json
from gateway.core.clock import Instant


class ProductionBatch(msgspec.Struct, array_like=True, gc=False):
    """The production batch that a window is open for."""

    id: Json
    is_whole: bool
    """Whether the window has it from its start."""


class Begin(msgspec.Struct, array_like=True, gc=False, tag=True):
    """Starts a group. It is the first change to the group's window."""

    key: Json
    follows_tags: bool


class NextPane(msgspec.Struct, array_like=True, gc=False, tag=True):
    """Opens the window, or moves it on."""

    opened: Instant
    downtime: float
    due: float | None
    kept: int = 0
    """How many of the newest panes stay."""
    batch: ProductionBatch | None = None
    reaches_back: bool = False
    """Whether it opens with a message, which may bring samples from since the last window closed."""
    has_fixed_start: bool = False
    """Whether it is a shift or a batch, so that a sample from before it opened is in none of its figures."""


class Close(msgspec.Struct, array_like=True, gc=False, tag=True):
    """Drops every pane. The held values stay for the next window."""

    ago: float = 0.0
    """How long before it was told so the window ended, as it does when a backlog closes it."""


class Release(msgspec.Struct, array_like=True, gc=False, tag=True):
    """Ends the value that a tag held, since it is no longer known."""

    source: str
    steady: float
    is_gone: bool
    is_by_outage: bool = False
    """Whether only an outage ended it, so that a backlog may carry it on."""


class Running(msgspec.Struct, array_like=True, gc=False, tag=True):
    """Says only that the gateway still ran, so that a crash does not put a quiet time in doubt."""


WindowChange: TypeAlias = Begin | NextPane | Close | Release | Running
