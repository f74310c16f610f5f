"""Where on the time axis each sample goes.

A sample goes at its device's time if that can be believed, and otherwise at its arrival. Whatever the
times say, the last record of a tag is the value that the gateway holds for it.
"""

from typing import NamedTuple

import numpy as np

from gateway.history import flags
from gateway.history.records import LAST_TIME, TIME_BITS, Array, Records, run_lengths

PROMPT = 5_000
"""Milliseconds. A clock that dates a sample no further back than this is right."""
MOST_DELAY = 60_000
"""For a time that says when the value last changed, which a server reports only when it publishes."""
MOST_BACKLOG = 7 * 86_400_000
"""For a time that says when the sample was taken."""


class Arrivals(NamedTuple):
    """Samples grouped by tag, each tag's in the order of arrival."""

    records: Records
    """Their keys hold the tag's rank among these, and the time of arrival."""
    starts: Array
    """Where each tag's begin."""
    newest: Array
    """For each tag, the time of its newest record so far."""


def at_arrival(arrivals: Arrivals) -> Records:
    """For samples with no time of their own. The clock may have been nudged back, but their order stands."""
    records = arrivals.records
    return Records(_in_order(records.key, arrivals), records.value, records.flags, records.text)


def at_own_times(arrivals: Arrivals, delay: Array, is_stamped: Array, is_dated: Array) -> Records:
    """`delay` is from the device's time to the arrival, for those that it has stamped."""
    records = arrivals.records
    is_archived = records.has(flags.HISTORICAL)
    is_possible = (delay >= -PROMPT) & (delay <= np.where(is_dated | is_archived, MOST_BACKLOG, MOST_DELAY))
    is_possible &= delay < records.time
    # The state found on connecting may be of any age, and is known to hold only from now.
    is_usable = is_possible & is_stamped & ~records.has(flags.INITIAL | flags.RETAINED | flags.HISTORICAL)
    is_believed = (is_usable & _has_right_clock(arrivals, delay, is_usable)) | (is_archived & is_possible)
    key = records.key - np.where(is_believed, np.maximum(delay, 0), 0)

    may_go_back = is_believed & is_dated
    is_late = is_archived | (may_go_back & (delay > PROMPT))
    in_order = _in_order(np.where(is_late, key & ~LAST_TIME, key), arrivals)
    is_late |= may_go_back & (key < in_order)
    bits = records.flags | (is_late * flags.LATE).astype(np.uint16)
    placed = Records(np.where(is_late, key, in_order), records.value, bits, records.text)
    if not is_late.any():
        return placed

    current = np.maximum.reduceat(np.where(is_archived, -1, np.arange(len(key))), arrivals.starts)
    current = current[(current >= 0) & is_late[current] & ~records.has(flags.EVENT)[current]]
    held = placed.restated(current, np.maximum(records.key, in_order)[current])
    return Records.merged([placed[is_possible | ~is_archived], held])


def _has_right_clock(arrivals: Arrivals, delay: Array, is_usable: Array) -> Array:
    """A backlog catches up, with times that advance faster than its arrivals. A wrong clock never does."""

    def least(column: Array) -> Array:
        smallest: Array = np.minimum.reduceat(np.where(is_usable, column, LAST_TIME), arrivals.starts)
        return smallest

    def span(column: Array) -> Array:
        width: Array = -least(-column) - least(column)
        return width

    arrival = arrivals.records.time
    is_right = (least(delay) <= PROMPT) | (span(arrival - delay) - span(arrival) > PROMPT)
    return np.repeat(is_right, run_lengths(arrivals.starts, len(delay)))


def _in_order(key: Array, arrivals: Arrivals) -> Array:
    key, starts = key.copy(), arrivals.starts
    key[starts] = np.maximum(key[starts], (np.arange(len(starts)) << TIME_BITS) + arrivals.newest)
    return np.maximum.accumulate(key, out=key)
