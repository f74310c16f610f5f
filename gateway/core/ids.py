"""Ids that people can read off one screen and type into another."""

import secrets

_LETTERS = "23456789abcdefghjkmnpqrstuvwxyz"  # no 0, 1, i, l or o
_LENGTH = 12
_ALL = len(_LETTERS) ** _LENGTH
_LONGEST_STEP = len(_LETTERS) ** 4
_last = 0


def new_id(prefix: str) -> str:
    return _spell(prefix, secrets.randbelow(_ALL))


def rising_id(prefix: str) -> str:
    """An id that sorts after the last, so that many share a page of their index. It can be guessed."""
    global _last
    _last = number = (_last or secrets.randbelow(_ALL)) + 1 + secrets.randbelow(_LONGEST_STEP)
    return _spell(prefix, number)


def _spell(prefix: str, number: int) -> str:
    base = len(_LETTERS)
    return f"{prefix}-" + "".join(_LETTERS[number // base**place % base] for place in range(_LENGTH)[::-1])
