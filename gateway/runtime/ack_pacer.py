"""Says how long one session's acknowledgements may wait for a commit.

Waiting spares the flash, but a broker sends nothing more while its window of open messages is full, and
no protocol tells how large that is. So it is learned: when as many are open as ever were, a probe waits a
little longer than the usual gap between messages. If more come, the window is larger.
"""

import asyncio
from collections import deque
from collections.abc import Callable

PATIENT = 3.0
PROMPT = 0.25
MANY = 4000
"""Enough to be worth a commit. Forwards would queue behind a longer burst of acknowledgements."""
SMALLEST_WINDOW = 10
SHORTEST_PROBE = 0.01
LONGEST_PROBE = 1.5
REST_PER_PROBE = 100
"""A probe's last silence may have held messages up. The next probe waits this many times as long."""


class AckPacer:
    def __init__(self, commit_now: Callable[[], None]) -> None:
        self._commit_now = commit_now
        self._loop = asyncio.get_running_loop()
        self._open = 0
        self._window = SMALLEST_WINDOW
        """The most messages that the far end has yet left open."""
        self._heard = self._loop.time()
        self._gap = 0.0
        self._gaps = deque([0.0], maxlen=3)
        """The longest silence in each of the last fillings of the window."""
        self._probe: asyncio.TimerHandle | None = None
        self._rest = self._rest_until = 0.0

    def received(self, messages: int) -> float:
        """Count messages as open, and return the seconds within which to commit."""
        now = self._loop.time()
        self._gap, self._heard = max(self._gap, now - self._heard), now
        self._open += messages
        if self._open > self._window:
            self._window, self._rest, self._rest_until = self._open, 0.0, 0.0
        if self._open == self._window and self._probe is None:
            self._gaps.append(self._gap)
            self._gap = 0.0
            if now < self._rest_until:
                return 0.0
            length = min(max(1.5 * min(self._gaps), SHORTEST_PROBE), LONGEST_PROBE)
            self._probe = self._loop.call_later(length, self._review, length, now)
        return PATIENT if self._open < MANY else PROMPT

    def settled(self, messages: int) -> None:
        self._open -= messages
        if self._probe:
            self._probe.cancel()
            self._probe, now = None, self._loop.time()
            self._rest = max(4 * self._rest, REST_PER_PROBE * (now - self._heard))
            self._rest_until = now + self._rest

    def _review(self, length: float, heard: float) -> None:
        if self._heard > heard:
            self._probe = self._loop.call_at(self._heard + length, self._review, length, self._heard)
        else:
            self._commit_now()
