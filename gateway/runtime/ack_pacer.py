"""Says how long one session's acknowledgements may wait for a commit.

Waiting spares the flash, but a broker sends nothing more while its window of open messages is full, and
no protocol tells how large that is. So it is learned. At the window, a probe waits a little longer than
the usual gap between messages: if more come, it is larger. Below it, a long silence means it is smaller.
"""

import asyncio
from collections import deque
from collections.abc import Callable

PATIENT = 4.0
PROMPT = 0.25
MANY = 9000
"""Enough to be worth a commit. Forwards would queue behind a longer burst of acknowledgements."""
WHEN_MANY = 0.1
USUAL_WINDOW = 20
SMALLEST_WINDOW = 10
RELEASED_WITHIN = 0.02
"""What comes this soon after an acknowledgement proves nothing: Mosquitto then overfills its window."""
SHORTEST_SILENCE = 0.01
LONGEST_SILENCE = 1.5
REST_PER_PROBE = 200
"""A probe's last silence may have held messages up. The next probe waits this many times as long."""
LONGEST_REST = 3600.0


class AckPacer:
    def __init__(self, commit_now: Callable[[], None]) -> None:
        self._commit_now = commit_now
        self._loop = asyncio.get_running_loop()
        self._open = 0
        self._window = USUAL_WINDOW
        self._heard = self._settled = self._loop.time()
        self._gap = 0.0
        self._gaps = deque([0.0], maxlen=3)
        """The longest wait for a message between each of the last few commits and the next."""
        self._silence: asyncio.TimerHandle | None = None
        self._is_probing = False
        self._rest = self._rest_until = 0.0

    def received(self, messages: int) -> float:
        """Count messages as open, and return the seconds within which to commit."""
        now = self._loop.time()
        if self._settled > self._heard:
            self._gaps.append(self._gap)
            self._gap, self._heard = 0.0, self._settled
        self._gap, self._heard = max(self._gap, now - self._heard), now
        self._open += messages
        if self._open > self._window and now - self._settled > RELEASED_WITHIN:
            self._learn_window()
        if self._open >= self._window and not self._is_probing:
            if now < self._rest_until:
                return 0.0
            self._is_probing = True
            self._await_silence(max(1.5 * min(self._gaps), SHORTEST_SILENCE))
        elif self._open >= SMALLEST_WINDOW and self._silence is None:
            self._await_silence(max(3 * min(self._gaps), PROMPT))
        return PATIENT if self._open < MANY else WHEN_MANY

    def settled(self, messages: int) -> None:
        self._open -= messages
        self._settled = now = self._loop.time()
        if self._silence:
            self._silence.cancel()
            self._silence = None
        if self._is_probing:
            self._is_probing = False
            self._rest = min(max(4 * self._rest, REST_PER_PROBE * (now - self._heard)), LONGEST_REST)
            self._rest_until = now + self._rest

    def _learn_window(self) -> None:
        self._window, self._rest, self._rest_until = self._open, 0.0, 0.0

    def _await_silence(self, seconds: float) -> None:
        if self._silence:
            self._silence.cancel()
        due = self._heard + min(seconds, LONGEST_SILENCE)
        self._silence = self._loop.call_at(due, self._review, seconds, self._open)

    def _review(self, seconds: float, were_open: int) -> None:
        if self._open > were_open:
            self._await_silence(seconds)
            return
        if not self._is_probing and self._heard >= self._rest_until:
            self._learn_window()
        self._commit_now()
