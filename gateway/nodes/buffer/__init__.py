"""Gathers many messages into one: the `buffer` node.

`buffering` decides when a window closes, and `window` is what one holds: a `summary` of each tag in each
`pane`, the values that tags hold between samples (`holds`, each with its `device_clock`), and samples that
came too late for an `earlier` window. `figures` turns those into the output. A `streak` saves up one tag's
samples for its window. `kept_windows` and `window_log` carry windows across a restart, and `closing_times`
holds their timers.
"""
