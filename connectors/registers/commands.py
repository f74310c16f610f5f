"""Converts and sends a write to a device's memory, in one request."""

from dataclasses import dataclass

from connectors.contract import Json, LastCheck, LinkDown, NotSent, Unsuitable
from connectors.registers.codecs import Bit
from connectors.registers.device import Refused, Span
from connectors.registers.polling import Poller
from connectors.registers.settings import PolledTag


@dataclass(frozen=True)
class MemoryTarget:
    """The `Target` for a value or a bit in a polled device's memory."""

    is_enumeration = False

    endpoint: str
    poller: Poller
    settings: PolledTag

    @property
    def address(self) -> str:
        return self.settings.spelling

    def convert(self, value: Json) -> Json:
        return self.settings.as_held(value)

    async def write(self, value: Json, last_check: LastCheck) -> None:
        try:
            data = self.settings.encode(value)
        except Unsuitable as error:
            raise NotSent(str(error)) from None
        (area, start, stop), codec, device = self.settings.span, self.settings.codec, self.poller.device
        try:
            if isinstance(codec, Bit):
                byte, bit = codec.position
                await device.write_bit(Span(area, start + byte, start + byte + 1), bit, any(data), last_check)
            else:
                await device.write(Span(area, start + codec.header, stop), data[codec.header :], last_check)
        finally:
            self.poller.note_write(self.settings.span)


async def resolve_target(endpoint: str, poller: Poller, settings: PolledTag) -> MemoryTarget:
    """Read the place first, so that nothing is sent to a unit that is silent or stopped, or into a hole."""
    if objection := settings.write_objection():
        raise Unsuitable(f"{settings.address} cannot be written: {objection}")
    span = settings.span
    if cause := poller.silent.get(span.area.unit):
        raise LinkDown(cause)
    await poller.device.require_running()
    [reply] = await poller.device.read([span])
    if isinstance(reply, Refused):
        raise Unsuitable(str(reply))
    settings.codec.require_fit(reply)
    return MemoryTarget(endpoint, poller, settings)
