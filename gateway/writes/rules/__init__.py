"""Every reason to refuse, hold, void or expire a write. No clock, socket or disk is in reach of this."""
