"""Learns how far each device's clock lags, so that a backlog can be filed under the times it was taken.

A sample's *delay*, from its own time to its arrival, is its clock's *lag* plus however late it came. Live
samples show the lag, as a delay that stays level. A backlog's times advance faster than its arrivals.
"""

from typing import NamedTuple

import numpy as np

from gateway.history.records import LAST_TIME, Array, Runs

PROMPT = 5_000
"""Milliseconds. A sample that comes within this is on time, and a clock that lags no more is right."""
MOST_BACKLOG = 7 * 86_400_000
_UNSET_CLOCK = 365 * 86_400_000
"""No sample is this old."""
_NOISE = 2_000
"""The network, and times in whole seconds, move a delay by up to this."""
_STEADY = 10_000
"""A delay that stays level for this long is that of live samples."""
_STEADY_IF_DRAINING = 60_000
"""A backlog may drain little faster than it grows."""

CLOCK = np.dtype(
    [
        ("lag", np.int64),  # negative if it is ahead
        ("is_known", bool),  # or else the lag is a guess, from samples that may have been late
        ("latest", np.int64),  # when its newest sample was taken
        ("is_draining", bool),  # whether its last sample was of a backlog
        ("level", np.int64),  # its latest delay, roughly
        ("since", np.int64),  # and when that began
        ("is_own", bool),  # the gateway's, which dates calculated figures and never lags
    ]
)


class Dated(NamedTuple):
    """Samples that say when they were taken, grouped by tag, each tag's in the order of arrival."""

    tags: Runs
    arrival: Array
    delay: Array
    is_replayed: Array

    def is_near(self, lag: Array, within: int = PROMPT) -> Array:
        is_near: Array = np.abs(self.delay - self.tags.spread(lag)) <= within
        return is_near

    def could_lag(self, lag: Array) -> Array:
        late = self.delay - self.tags.spread(lag)
        is_possible: Array = (late >= -PROMPT) & (late <= MOST_BACKLOG)
        return is_possible


def new_clock(lag: int, is_known: bool, is_own: bool) -> tuple[int, ...]:
    """A CLOCK before its first sample. It is known if its tag has been recorded before."""
    return lag, is_known, 0, False, 0, 0, is_own


def is_right(lag: Array) -> Array:
    is_small: Array = (lag >= -_NOISE) & (lag <= PROMPT)
    return is_small


def is_burst(tags: Runs, arrival: Array, delay: Array, counts: Array) -> Array:
    """Whether each tag's times cover more than its arrivals do, which no wrong clock's would."""
    is_wider: Array = tags.span(arrival - delay, counts) - tags.span(arrival, counts) > PROMPT
    return is_wider


def note_right(clocks: Array, slots: Array, taken: Array) -> None:
    """The short way to `follow` right clocks whose samples were all on time."""
    clocks["is_known"][slots], clocks["is_draining"][slots] = True, False
    clocks["latest"][slots], clocks["since"][slots] = taken, 0


def follow(clocks: Array, samples: Dated) -> tuple[Array, Array]:
    """Update each tag's clock. Returns how late each sample came, and whether to believe that."""
    tags, arrival, delay, _ = samples
    before, is_trusted = _lag_before(clocks, samples)
    level, is_steady = _follow_level(clocks, samples)
    is_on_time = samples.is_near(before) & tags.spread(is_trusted)

    # One wild time says nothing. Several are from a wrong clock, and are taken to end as they arrived.
    is_wild, least = (delay < -PROMPT) | (delay > _UNSET_CLOCK), tags.least(delay)
    is_wrong = (tags.count(is_wild) > 1) & ((least < 0) | (least > _UNSET_CLOCK))
    is_list = is_burst(tags, arrival, delay, ~is_on_time & (~is_wild | tags.spread(is_wrong)))
    after = _rounded(np.select([is_steady, is_wrong, is_list], [level, least, 0], level), before)

    # If the clock was set meanwhile, a sample goes by the lag that makes it the less late.
    is_after = tags.spread(is_steady & (after > before)) & samples.could_lag(after)
    is_before = tags.spread(is_trusted) & samples.could_lag(before) & ~is_after
    late = delay - np.where(is_before, tags.spread(before), tags.spread(after))

    is_backlog = is_list | is_steady | is_on_time[tags.lasts]
    is_believed = (late <= PROMPT) | tags.spread(is_backlog)
    is_believed |= is_before & _may_be_backlog(clocks, samples, arrival - late)

    is_kept = is_before[tags.lasts] & ~is_steady
    clocks["lag"] = np.select([is_kept, is_steady | ~is_list], [before, after], 0)
    clocks["is_known"] = is_steady | (is_kept & (clocks["is_known"] | tags.any(is_on_time)))
    clocks["latest"] = np.maximum(clocks["latest"], tags.most(arrival - late.clip(0), is_believed))
    clocks["is_draining"] = (is_believed & (late > PROMPT))[tags.lasts]
    return late, is_believed


def _lag_before(clocks: Array, samples: Dated) -> tuple[Array, Array]:
    """Each clock's lag as these samples began, and whether to go by it.

    A guess may be from a logger's late reading. It counts once the same delay is seen again, or for what a
    broker has kept, unless some sample came sooner than it allows.
    """
    tags, arrival, delay, is_replayed = samples
    is_new = ~clocks["is_known"] & (clocks["lag"] == 0) & ~is_replayed[tags.starts]
    lag = np.where(is_new, _rounded(delay[tags.starts], 0), clocks["lag"])
    since = np.where(is_new, arrival[tags.starts], clocks["since"])
    seen_again = tags.least(arrival, samples.is_near(lag, _NOISE) & (arrival >= tags.spread(since + _STEADY)))
    refuted = tags.least(arrival, delay < tags.spread(lag - PROMPT))
    is_likely = (tags.any(is_replayed) | (is_new & (lag == 0))) & (refuted == LAST_TIME)
    return lag, clocks["is_known"] | is_likely | (seen_again < refuted)


def _follow_level(clocks: Array, samples: Dated) -> tuple[Array, Array]:
    """The delay that each tag's samples end with, and whether that has lasted as only live ones' does."""
    tags, arrival, delay, _ = samples
    last, places = delay[tags.lasts], np.arange(len(delay))
    begins = np.maximum(tags.starts, tags.most(places + 1, ~samples.is_near(last, _NOISE)))
    is_new = (begins > tags.starts) | (np.abs(last - clocks["level"]) > _NOISE) | (clocks["since"] == 0)
    clocks["level"][is_new], clocks["since"][is_new] = last[is_new], arrival[begins[is_new]]
    needed = np.where(clocks["is_draining"], _STEADY_IF_DRAINING, _STEADY)
    return tags.least(delay, places >= tags.spread(begins)), arrival[tags.lasts] - clocks["since"] >= needed


def _may_be_backlog(clocks: Array, samples: Dated, taken: Array) -> Array:
    """Which late samples are not from a clock that has stopped, or been set back or right."""
    tags = samples.tags
    has_stopped = (tags.lengths > 1) & (tags.span(taken) == 0)
    is_set_back = taken <= tags.most_before(taken, clocks["latest"])
    is_set_right = is_right(samples.delay) & ~tags.spread(clocks["is_draining"])
    may_be: Array = ~tags.spread(has_stopped) & (samples.is_replayed | ~(is_set_back | is_set_right))
    return may_be


def _rounded(lag: Array, usual: Array | int) -> Array:
    """No lag for a right clock, and the usual one for a change that is only noise."""
    return np.select([is_right(lag), np.abs(lag - usual) <= _NOISE], [0, usual], lag)
