"""The plant's past: every sample on disk, and the answers that are drawn from it."""
