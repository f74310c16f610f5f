"""The console in real browsers, judged by the simulated PLC's own record."""
