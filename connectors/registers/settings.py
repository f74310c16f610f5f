"""The settings that the connections and tags of all polled protocols have."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import PositiveInt, model_validator

from connectors.contract import Json
from connectors.registers.codecs import Bit, Codec, Number, Text
from connectors.registers.device import Area, Span
from connectors.registers.numbers import Bits, ByteOrder, NumberType, check_number
from connectors.settings import ConnectionSettings, Period, Place, TagSettings
from connectors.values import to_engineering, to_raw


class Address(NamedTuple):
    """The text of an address, parsed into a place in memory and what is there by default."""

    area: Area
    start: int
    """In bytes."""
    encoding: NumberType
    """What is there unless the tag says otherwise."""
    bit: int | None = None


class PolledTag(TagSettings):
    """A value in a device's memory."""

    encoding: Literal[NumberType, "text"] | None = None
    """How the value is stored. By default, as an unsigned number of the size that the address names."""
    byte_order: ByteOrder = "ABCD"
    """`ABCD` is big-endian and `DCBA` little-endian. `CDAB` swaps the words, `BADC` the bytes of each."""
    bits: Bits | None = None
    """Take only `[lowest, highest]` of the number's bits, counted from 0. They are signed if it is."""
    length: PositiveInt | None = None
    """For text, how many characters there is room for."""
    polling: Period | None = None
    """Replaces the connection's `polling` for this tag."""

    @property
    def is_told_on_connecting(self) -> bool:
        return True

    @property
    def holds_text(self) -> bool:
        is_converted = self.data_type or self.scale
        return self.data_type == "text" if is_converted else self.encoding == "text"

    @property
    @abstractmethod
    def parsed(self) -> Address: ...

    @property
    @abstractmethod
    def spelling(self) -> str:
        """Its place in the protocol's terms: the same for the same bits, however the config wrote it."""

    @model_validator(mode="after")
    def _can_be_decoded(self) -> Self:
        codec = self.codec
        if isinstance(codec, Bit) and self.scale:
            raise ValueError("a bit cannot be scaled; remove `scale`")
        if isinstance(codec, Bit) and self.data_type not in (None, "boolean"):
            raise ValueError("a bit is a boolean; remove `dataType`")
        return self

    @property
    def codec(self) -> Codec:
        """Raises ValueError if the settings contradict each other."""
        address = self.parsed
        bit = self.bit if address.bit is None else address.bit
        return _codec(self.encoding or address.encoding, self.byte_order, bit, self.bits, self.length)

    @property
    def span(self) -> Span:
        address = self.parsed
        return Span(address.area, address.start, address.start + self.codec.size)

    def encode(self, value: Json) -> bytes:
        """From an engineering value to the tag's bytes. Raises Unsuitable."""
        raw = to_raw(self, value)
        return self.codec.encode(int(raw) if self.data_type == "boolean" else raw)

    def decoder(self) -> Callable[[bytes], Json]:
        """From the tag's bytes to its engineering value. It raises Unsuitable."""
        codec = self.codec
        decode, convert = codec.decode, None if isinstance(codec, Bit) else to_engineering(self)
        return (lambda data: convert(decode(data))) if convert else decode

    def as_held(self, value: Json) -> Json:
        return self.decoder()(self.encode(value))

    def place(self, entry: str, name: str) -> Place:
        (area, start, stop), codec = self.span, self.codec
        if isinstance(codec, Bit):
            byte, bit = codec.position
            return Place(str(area), span=(first := 8 * (start + byte) + bit, first + 1))
        return Place(str(area), span=(8 * start, 8 * stop))

    @property
    def is_found_on_connecting(self) -> bool:
        return True

    def write_objection(self) -> str | None:
        return (
            "it is only some `bits` of a number; write the number whole, or one `bit`" if self.bits else None
        )


@lru_cache(maxsize=4096)
def _codec(encoding: str, byte_order: str, bit: int | None, bits: Bits | None, length: int | None) -> Codec:
    if encoding != "text":
        if length:
            raise ValueError("`length` is for text; give `encoding: text`, or remove it")
        check_number(encoding, byte_order, bit, bits)
        number = Number(encoding, byte_order, bits)
        return number if bit is None else Bit(number, bit)
    if length is None:
        raise ValueError("text needs a `length`, in characters")
    if bit is not None or bits:
        raise ValueError("text has no bits to take; give an encoding such as uint16")
    if length % 2 and byte_order in ("CDAB", "BADC"):
        raise ValueError(f"byteOrder {byte_order} is for 16-bit words, so it needs an even `length`")
    return Text(length, byte_order)


class PolledConnection(ConnectionSettings):
    """A device that sends nothing unless it is asked."""

    has_reader: ClassVar[bool] = True

    polling: Period = 1.0
    """How often its tags are read."""
    timeout: Period = 1.0
    """How long the device may take to answer."""
