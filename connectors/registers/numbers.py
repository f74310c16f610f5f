"""Numbers that are packed into bytes, as in a Modbus register or an IO-Link device's process data."""

import math
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, Self, TypeAlias

from pydantic import Field, NonNegativeInt, model_validator

from connectors.contract import Unsuitable
from connectors.settings import ValueSettings, is_unset
from connectors.values import shortest_float

NumberType: TypeAlias = Literal[
    "int8", "uint8", "int16", "uint16", "int24", "uint24", "int32", "uint32", "int64", "uint64",
    "float32", "float64",
]  # fmt: skip
ByteOrder: TypeAlias = Literal["ABCD", "DCBA", "CDAB", "BADC"]
Bits: TypeAlias = tuple[NonNegativeInt, NonNegativeInt]
Unpacker = Callable[[bytes], int | float]
"""Raises Unsuitable."""


class RegisterSettings(ValueSettings):
    """How bytes become a raw value."""

    encoding: NumberType | None = Field(default=None, exclude_if=is_unset)
    """The value is sent as bytes, such as the hex text `01E2`, which hold a number of this type."""
    byte_order: ByteOrder | None = Field(default=None, exclude_if=is_unset)
    """`ABCD`, the default, is big-endian and `DCBA` little-endian. `CDAB` swaps words, `BADC` their bytes."""
    byte_offset: NonNegativeInt | None = Field(default=None, exclude_if=is_unset)
    """How many bytes come before the number."""
    bits: Bits | None = Field(default=None, exclude_if=is_unset)
    """Take only `[lowest, highest]` of the number's bits, counted from 0. They are signed if it is."""

    @model_validator(mode="after")
    def _fits_the_encoding(self) -> Self:
        if self.encoding is None:
            if self.byte_order or self.byte_offset is not None or self.bits:
                raise ValueError("byteOrder, byteOffset and bits need an `encoding`, such as uint16")
            return self
        check_number(self.encoding, self.byte_order, self.bit, self.bits)
        return self

    @property
    def unpacker(self) -> Unpacker | None:
        """What takes the number out of the bytes. None without an `encoding`."""
        if self.encoding is None:
            return None
        return unpacker_for(self.encoding, self.byte_order or "ABCD", self.byte_offset or 0, self.bits)


def check_number(encoding: str, byte_order: str | None, bit: int | None, bits: Bits | None) -> None:
    """Raise ValueError unless a number of this type has that byte order and those bits."""
    width, highest = width_of(encoding), bits[1] if bits else bit
    if bits and (bit is not None or bits[0] > bits[1]):
        raise ValueError("give either `bit`, or `bits: [lowest, highest]`")
    if highest is not None and encoding.startswith("float"):
        raise ValueError("a float has no bits to take; give an encoding such as uint32")
    if highest is not None and highest >= width:
        raise ValueError(f"{encoding} has the bits 0 to {width - 1}")
    if byte_order in ("CDAB", "BADC") and width % 16:
        raise ValueError(f"{encoding} is not made of 16-bit words; give byteOrder ABCD or DCBA")


def width_of(encoding: str) -> int:
    return int("".join(filter(str.isdigit, encoding)))


def byte_positions(size: int, byte_order: str) -> list[int]:
    """Where each byte of a value is sent, from the most significant. Applied twice, it undoes itself."""
    # Swapping the words is the same as reversing all bytes and then swapping those of each word.
    order = [index ^ (byte_order in ("BADC", "CDAB")) for index in range(size)]
    return order[::-1] if byte_order in ("DCBA", "CDAB") else order


@lru_cache(maxsize=4096)
def unpacker_for(encoding: str, byte_order: str, offset: int, bits: Bits | None) -> Unpacker:
    width = width_of(encoding)
    size, end = width // 8, offset + width // 8
    is_float, is_signed = encoding.startswith("float"), encoding.startswith("int")
    lowest, count = (bits[0], bits[1] - bits[0] + 1) if bits else (0, width)
    order = [offset + index for index in byte_positions(size, byte_order)]

    def unpack(data: bytes) -> int | float:
        if len(data) < end:
            raise Unsuitable(f"it has {len(data)} bytes, and {encoding} at byteOffset {offset} needs {end}")
        big_endian = data[offset:end] if byte_order == "ABCD" else bytes([data[index] for index in order])
        if is_float:
            return _float(big_endian)
        number = int.from_bytes(big_endian) >> lowest & (1 << count) - 1
        return number - (1 << count) if is_signed and number >> count - 1 else number

    return unpack


def _float(data: bytes) -> float:
    number: float = struct.unpack(">f" if len(data) == 4 else ">d", data)[0]
    if not math.isfinite(number):
        raise Unsuitable(f"{number} is not a finite number")
    return shortest_float(number) if len(data) == 4 else number
