"""Decides at which time each sample is recorded.

A sample goes at its device's time, corrected for that clock, if that can be believed, and otherwise at its
arrival. Whatever the times say, the last record of a tag is the value that the gateway holds for it.
"""

from typing import NamedTuple

import numpy as np

from gateway.history import device_clocks, flags
from gateway.history.device_clocks import MOST_BACKLOG, PROMPT
from gateway.history.records import LAST_TIME, TIME_BITS, Array, Records, Runs, run_starts

MOST_DELAY = 60_000
"""For a time that says when the value last changed, which a server reports only when it publishes."""
LATE_HOLD = 120_000
"""Late samples that lie no further apart have none missing between them."""
_JITTER = 1.5
"""Two intervals that differ by no larger a factor are of one pace."""


class Arrivals(NamedTuple):
    """Samples grouped by tag, each tag's in the order of arrival."""

    records: Records
    """Their keys hold the tag's rank among these, and the time of arrival."""
    tags: Runs
    newest: Array
    """For each tag, the time of its newest record so far."""
    slots: Array
    """For each tag, where its device's clock is in `clocks`."""
    clocks: Array
    """`at_own_times` updates them."""


def at_arrival(arrivals: Arrivals) -> Records:
    """For samples with no time of their own. The clock may have been nudged back, but their order stands."""
    records = arrivals.records
    return Records(_in_order(records.key, arrivals), records.value, records.flags, records.text)


def at_own_times(arrivals: Arrivals, delay: Array, is_stamped: Array, is_dated: Array) -> Records:
    """`delay` is from the device's time to the arrival, for those that it has stamped."""
    records, tags = arrivals.records, arrivals.tags
    is_archived = records.has(flags.HISTORICAL)
    # The state found on connecting may be of any age, and is known to hold only from now.
    is_news = is_stamped & ~records.has(flags.INITIAL | flags.RETAINED | flags.HISTORICAL)
    delay, is_believed = _corrected(arrivals, delay, is_news & is_dated)
    is_possible = (delay >= -PROMPT) & (delay <= np.where(is_dated | is_archived, MOST_BACKLOG, MOST_DELAY))
    is_possible &= delay < records.time
    if (is_change := is_news & is_possible & ~is_dated).any():
        is_right = tags.least(delay, is_change) <= PROMPT
        is_right |= device_clocks.is_burst(tags, records.time, delay, is_change)
        is_believed |= is_change & tags.spread(is_right)
    is_believed = (is_believed | is_archived) & is_possible
    key = records.key - np.where(is_believed, np.maximum(delay, 0), 0)

    may_go_back = is_believed & is_dated
    is_late = is_archived | (may_go_back & (delay > PROMPT))
    in_order = _in_order(np.where(is_late, key & ~LAST_TIME, key), arrivals)
    is_late |= may_go_back & (key < in_order)
    bits = records.flags | (is_late * flags.LATE).astype(np.uint16)
    placed = Records(np.where(is_late, key, in_order), records.value, bits, records.text)
    if not is_late.any():
        return placed

    is_continued = _is_continued(placed.key, is_believed)
    placed.flags[is_late & is_continued] |= flags.CONTINUED
    current = np.maximum.reduceat(np.where(is_archived, -1, np.arange(len(key))), tags.starts)
    current = current[(current >= 0) & is_late[current] & ~records.has(flags.EVENT)[current]]
    held = placed.restated(current, np.maximum(records.key, in_order)[current], flags.INTERIM)
    # The newest of a log is as good as prompt while its next is not due.
    newest = current[is_continued[current - 1]]
    is_recent = delay[newest] <= _JITTER * (key[newest] - key[newest - 1])
    placed.flags[newest[is_recent]] ^= flags.LATE
    return Records.merged([placed[is_possible | ~is_archived], held])


def _corrected(arrivals: Arrivals, delay: Array, is_dated: Array) -> tuple[Array, Array]:
    """Each delay less its clock's lag, and which of the dated samples are believed to be that late."""
    records, tags, _, slots, clocks = arrivals
    if not is_dated.any():
        return delay, is_dated
    has_dated = tags.any(is_dated)
    is_usual = (clocks["lag"][slots] == 0) & ~tags.any(is_dated & ~device_clocks.is_right(delay))
    is_usual |= clocks["is_own"][slots]
    usual, others = has_dated & is_usual, slots[has_dated & ~is_usual]
    device_clocks.note_right(clocks, slots[usual], tags.most(records.time - delay, is_dated)[usual])
    if not len(others):
        return delay, is_dated
    which = np.flatnonzero(is_dated & ~tags.spread(is_usual))
    own, delay, is_believed, followed = records[which], delay.copy(), is_dated.copy(), clocks[others]
    runs = Runs(run_starts(own.place), len(own))
    samples = device_clocks.Dated(runs, own.time, delay[which], own.has(flags.REPLAYED))
    delay[which], is_believed[which] = device_clocks.follow(followed, samples)
    clocks[others] = followed
    return delay, is_believed


def _is_continued(key: Array, is_believed: Array) -> Array:
    """Whether each sample is followed by its tag's next: soon, or at the same pace as a neighbour."""
    is_pair = is_believed[:-1] & is_believed[1:] & (np.diff(key >> TIME_BITS) == 0)
    step = np.where(is_pair, np.diff(key), 0)
    is_alike = np.maximum(step[:-1], step[1:]) <= _JITTER * np.minimum(step[:-1], step[1:])
    is_steady = np.append(is_alike, False) | np.append(False, is_alike)
    return np.append((step > 0) & (is_steady | (step <= LATE_HOLD)), False)


def _in_order(key: Array, arrivals: Arrivals) -> Array:
    key, starts = key.copy(), arrivals.tags.starts
    key[starts] = np.maximum(key[starts], (np.arange(len(starts)) << TIME_BITS) + arrivals.newest)
    return np.maximum.accumulate(key, out=key)
