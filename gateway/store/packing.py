"""Compression for columns that hold JSON. Small values stay as they are."""

import zlib

import msgspec

_WORTH_IT = 1024
_ZLIB = b"\x78"
"""How a zlib stream begins, and no JSON does."""


def pack(json: bytes) -> bytes:
    return zlib.compress(json, 4) if len(json) > _WORTH_IT else json


def unpack(stored: bytes) -> bytes:
    """Raises DecodeError if it is damaged."""
    try:
        return zlib.decompress(stored) if stored[:1] == _ZLIB else stored
    except zlib.error as error:
        raise msgspec.DecodeError(str(error)) from None
