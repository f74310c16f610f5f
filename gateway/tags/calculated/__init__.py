"""Calculated tags: their settings, and how they are worked out from other tags."""
