"""The CPU's refusals in a control engineer's words, each followed after a semicolon by what to do."""

from snap7.error import get_protocol_error_message
from snap7.s7protocol import get_return_code_description

from connectors.registers.device import Area
from connectors.s7.address import block_of
from connectors.s7.messages import ACCESS_DENIED, NO_SUCH_OBJECT, NOT_PERMITTED, OUT_OF_RANGE

MODE_HIDDEN = (
    "the CPU does not give its operating mode, so a STOP would go unnoticed; "
    "give the connection a `liveWhen` and `requireRun: false`"
)
_PUT_GET = (
    "the CPU does not permit PUT/GET; in TIA Portal, under the CPU's Properties > Protection & Security > "
    'Connection mechanisms, tick "Permit access with PUT/GET communication from remote partner", '
    "and download the hardware configuration"
)
_UNTICK = (
    'in TIA Portal, under its Properties > Attributes, untick "Optimized block access", '
    "then compile and download it"
)


def of_request(error: int) -> str:
    if error == NOT_PERMITTED:
        return _PUT_GET
    return f"the CPU refuses the request with error {error:#06x} ({get_protocol_error_message(error)})"


def of_range(code: int, area: Area) -> str:
    """An optimised block has no offsets, and a CPU refuses it as it does a short or a missing one."""
    if block_of(area) and code in (OUT_OF_RANGE, NO_SUCH_OBJECT):
        other = "ends before this address" if code == OUT_OF_RANGE else "is not in the CPU"
        return f"{area} {other}, or is optimised; if it is optimised, {_UNTICK}"
    if code in (OUT_OF_RANGE, NO_SUCH_OBJECT):
        return f"the CPU's {area} area ends before this address"
    if code == ACCESS_DENIED:
        return (
            f"the CPU denies access to {area}; check the CPU's access level, "
            "and that the block is not write-protected"
        )
    return f"the CPU answers code {code:#04x} ({get_return_code_description(code)}) for {area}"
