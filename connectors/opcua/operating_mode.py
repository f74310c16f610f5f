"""The operating mode of a Siemens S7 CPU. No I/O here.

In STOP its server goes on giving the last values as good, and accepts writes and reads them back.
Only this one variable tells.
"""

from connectors.contract import Json

SIEMENS_NAMESPACE = "http://www.siemens.com/simatic-s7-opcua"
OPERATING_MODE = "OperatingMode"
NOT_SUPPORTED, STOP, STARTUP, RUN, RUN_REDUNDANT = 0, 4, 6, 8, 9
HIDDEN = (
    "the CPU does not show its operating mode to this login, so a STOP would go unnoticed; "
    "allow it to be read, or give the connection a `liveWhen` and `requireRun: false`"
)
_NAMES = {STOP: "STOP", STARTUP: "STARTUP"}


def standstill(mode: Json) -> str | None:
    """Why the CPU's values say nothing of the plant in this mode, or None if its program runs."""
    if mode in (RUN, RUN_REDUNDANT):
        return None
    if not isinstance(mode, int):
        return "the CPU no longer says whether it is in RUN"
    return f"the CPU is in {_NAMES.get(mode, f'operating mode {mode}, not in RUN')}"
