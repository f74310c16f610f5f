"""Records every tag's samples in history.db, and answers questions about them.

`recorder` collects samples on the event loop. On other threads `unwritten` gives them their times, by
`placing` and `device_clocks`. `placed` holds them, and `writer` appends them to a log. `sealing` moves them
from there to long blocks, `rollups` sums those up, and `retention` deletes. `reader` answers from all of
them, behind `queries`. Only the modules that run on those threads import numpy.

    record    a sample, or a note that history made itself to begin a gap or to say which value held
    shard     256 tags that are stored together; a tag's `place` is its number within its shard
    stretch   a time of unbroken recording, which a stop, a pause or a step of the clock ends
    mark      the milliseconds recorded in all: a clock that stands still while the gateway is stopped
    cell      one tag in one span of time
    outline   the few records of each cell that show its extremes, its last value and its gaps
"""
