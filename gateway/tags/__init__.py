"""The tags' current values."""
