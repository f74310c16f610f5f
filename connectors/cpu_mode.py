"""The operating modes of a Siemens CPU, which OPC UA and the S7 protocol number alike."""

from connectors.contract import Json

STOP, STARTUP, RUN, RUN_REDUNDANT = 4, 6, 8, 9
_NAMES = {STOP: "STOP", STARTUP: "STARTUP"}


def standstill(mode: Json) -> str | None:
    """Why the CPU's values say nothing of the plant in this mode, or None if its program runs."""
    if mode in (RUN, RUN_REDUNDANT):
        return None
    if not isinstance(mode, int):
        return "the CPU no longer says whether it is in RUN"
    return f"the CPU is in {_NAMES.get(mode, f'operating mode {mode}, not in RUN')}"
