"""Decides when to read next. A busy link may collect for a moment: waking costs more than decoding."""

import time

GATHER_SECONDS = 0.004
_FULL_READ_BYTES = 60_000
_PROMPT_SECONDS = 0.001
_SMALLEST_WINDOW = 10
_SMALL_WINDOW_SECONDS = 1.0


class Pacer:
    def __init__(self) -> None:
        self._last_read = self._hurry_until = 0.0
        self._most_in_a_read = _SMALLEST_WINDOW

    def broker_made_room(self) -> None:
        """Forwards are waiting on a broker that is keeping up, so its next answer is worth waking for."""
        self._hurry(_PROMPT_SECONDS)

    def read_at_qos_1(self, count: int) -> None:
        """A broker that stops at the same count each time has a small window, which a pause would choke."""
        if count == self._most_in_a_read:
            self._hurry(_SMALL_WINDOW_SECONDS)
        self._most_in_a_read = max(self._most_in_a_read, count)

    def pause_after(self, size: int) -> float | None:
        """Seconds to leave the socket alone after reading this many bytes, or None to carry on."""
        previous, self._last_read = self._last_read, time.monotonic()
        if size >= _FULL_READ_BYTES:
            return 0.0  # uvloop would read 8 MB on end, and keep everything else waiting
        is_busy = self._last_read - previous < 2 * GATHER_SECONDS
        return GATHER_SECONDS if is_busy and self._last_read > self._hurry_until else None

    def _hurry(self, seconds: float) -> None:
        self._hurry_until = max(self._hurry_until, time.monotonic() + seconds)
