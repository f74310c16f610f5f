"""The `buffer` node. `buffering` decides when a window closes, and `window` is what one holds."""
