"""Hashing passwords without holding up the plant."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from gateway.core.failure import Failure

if TYPE_CHECKING:
    from argon2 import PasswordHasher

SHORTEST = 10
LONGEST = 256
MOST_WAITING = 8

_T = TypeVar("_T")


@cache
def _hasher() -> "PasswordHasher":
    from argon2 import PasswordHasher

    # OWASP rates 7 MiB in five passes as it does 19 MiB in two. A stored hash is checked with the parameters
    # that it names, and nine passes do the work of 32 MiB in two, which earlier releases made.
    return PasswordHasher(time_cost=9, memory_cost=7 * 1024, parallelism=1)


def _matches(hashed: str | None, password: str) -> bool:
    from argon2.exceptions import VerificationError

    if hashed is None:
        _hasher().hash(password)
        return False
    try:
        return _hasher().verify(hashed, password)
    except VerificationError:
        return False


class Passwords:
    """Hashes passwords one at a time, in a thread, so a flood of logins costs one core."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def hash(self, password: str) -> str:
        if not SHORTEST <= len(password) <= LONGEST:
            raise Failure("INVALID_INPUT", f"a password needs {SHORTEST} to {LONGEST} characters")
        return await self._in_turn(lambda: _hasher().hash(password))

    async def matches(self, hashed: str | None, password: str) -> bool:
        """Check a password. It takes as long without a hash, so the delay tells nobody which names exist."""
        return await self._in_turn(lambda: _matches(hashed, password))

    async def _in_turn(self, work: Callable[[], _T]) -> _T:
        if self._waiting >= MOST_WAITING:
            raise Failure("THROTTLED", "too many people are signing in at once; try again in a moment")
        self._waiting += 1
        try:
            async with self._turn:
                return await asyncio.to_thread(work)
        finally:
            self._waiting -= 1
