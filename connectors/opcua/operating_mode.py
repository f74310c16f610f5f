"""The operating mode of a Siemens S7 CPU. No I/O here.

In STOP its server goes on giving the last values as good, and accepts writes and reads them back.
Only this one variable tells.
"""

SIEMENS_NAMESPACE = "http://www.siemens.com/simatic-s7-opcua"
OPERATING_MODE = "OperatingMode"
NOT_SUPPORTED = 0
HIDDEN = (
    "the CPU does not show its operating mode to this login, so a STOP would go unnoticed; "
    "allow it to be read, or give the connection a `liveWhen` and `requireRun: false`"
)
