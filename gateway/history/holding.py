"""Works out which value held when. A value holds until its tag's next record, and these rules add gaps.

- Nothing holds beyond the end of a stretch of recording.
- Where stretches overlap, since the clock was set back, the later one is shown.
- Late samples fill a gap only where they follow each other closely or steadily: nobody saw what came between.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gateway.history import flags
from gateway.history.placing import LATE_HOLD
from gateway.history.records import Array, Records, keys_of, ranges
from gateway.history.unwritten import Stretch


class Piece(NamedTuple):
    """The records of one block, row of the log or intake, with the id of the stretch that they came in."""

    stretch: int
    records: Records


def resolve(pieces: Sequence[Piece], stretches: Sequence[Stretch], places: Array, until: int) -> Records:
    """Merge some tags' records, and mark every gap that begins before `until`."""
    by_stretch = {
        stretch: [piece.records for piece in group]
        for stretch, group in groupby(sorted(pieces, key=lambda piece: piece.stretch), lambda p: p.stretch)
    }
    spans = {stretch.id: stretch for stretch in stretches}
    ordered, newest = [Records.gaps(keys_of(places, 0))], 0
    for number in sorted(by_stretch.keys() | spans.keys()):
        own = by_stretch.get(number, [])
        if span := spans.get(number):
            if span.start <= newest:
                ordered = [_outside(Records.joined(ordered), span)]
            ending = [Records.gaps(keys_of(places, span.end))] if span.end < until else []
            own = [Records.gaps(keys_of(places, span.start)), *own, *ending]
            newest = max(newest, span.end + 1)
        ordered += own
    return tidy(with_lapses(_bridged(_caught_up(Records.merged(ordered)))))


def _outside(records: Records, span: Stretch) -> Records:
    time = records.time
    return records[(time <= span.start) | (time > span.end)]


def _caught_up(records: Records) -> Records:
    """Leave out the old values that the gateway held part of the way through a backlog."""
    is_interim = records.has(flags.INTERIM)
    if not is_interim.any():
        return records
    before = np.maximum.accumulate(np.where(is_interim, 0, np.arange(len(records))))[:-1]
    is_real = ~records.has(flags.MADE)
    is_close = records.key[1:] - records.key[before] <= LATE_HOLD
    is_overtaken = is_close & (is_interim[1:] | (is_real[before] & is_real[1:]))
    return records[~(is_interim & np.append(is_overtaken, False))]


def _bridged(records: Records) -> Records:
    """Leave out the gateway's own gaps and old values where a device's log says what held."""
    is_continued = records.has(flags.CONTINUED)
    if not is_continued.any():
        return records
    is_made = records.has(flags.MADE)
    real = np.flatnonzero(~is_made)
    place = records.place[real]
    is_bridge = is_continued[real] & np.append(place[:-1] == place[1:], False)
    return records[~(is_made & np.append(False, is_bridge)[np.cumsum(~is_made)])]


def with_lapses(records: Records) -> Records:
    """End the hold of each late sample that lies in a gap, unless it is known to last until the next."""
    is_late = records.has(flags.LATE)
    if not is_late.any():
        return records
    watched = np.maximum.accumulate(np.where(is_late, 0, np.arange(len(records))))
    holds, place = records.holds, records.place
    is_in_gap = ~(holds & ~is_late)[watched] | (place[watched] != place)
    is_alone = np.append(np.diff(records.key) > LATE_HOLD, True) & ~records.has(flags.CONTINUED)
    lapsing = np.flatnonzero(is_late & holds & is_in_gap & is_alone)
    return records.inserted(lapsing + 1, Records.gaps(records.key[lapsing]))


def tidy(records: Records) -> Records:
    """Leave out messages that came twice, and made records that say nothing new or last no time."""
    doubtful = np.flatnonzero(records.flags & (flags.MADE | flags.REPLAYED | flags.LATE))
    these, before = records[doubtful], records[doubtful - 1]
    after = records[np.minimum(doubtful + 1, len(records) - 1)]
    is_made, holds, repeats = these.has(flags.MADE), these.holds, records.repeats(doubtful)
    follows_gap = ~before.holds & (before.place == these.place) & (doubtful > 0)
    is_idle = np.where(holds, repeats & before.holds, follows_gap | ((after.key == these.key) & after.holds))
    is_needless = np.where(is_made, is_idle, repeats & (these.key == before.key))
    # What repeats a made record is the first real one, and a repeated gap that is dropped ends nothing.
    is_needless &= is_made | ~before.has(flags.MADE)
    if not is_needless.any():
        return records
    kept = np.ones(len(records), bool)
    kept[doubtful[is_needless]] = False
    return records[kept]


def cut(records: Records, places: Array, start: int, end: int) -> Records:
    """Those from `start` up to `end`, after what held at `start`."""
    openings = keys_of(places, start)
    firsts, beyond = records.key.searchsorted(openings), records.key.searchsorted(keys_of(places, end))
    before = records[firsts - 1] if len(records) else Records.gaps(openings)
    before.flags[(firsts == 0) | (before.place != places)] = 0
    held = before.restated(np.arange(len(places)), openings, flags.OPENING)
    inside = records[ranges(firsts, beyond)]
    at = inside.key.searchsorted(openings)
    lacks = at == inside.key.searchsorted(openings, "right")
    return inside.inserted(at[lacks], held[lacks])


def split(records: Records, places: Array, times: Array) -> Records:
    """Give each tag a record at each of these times. Each must have one before them."""
    keys = keys_of(places, times)
    beyond = records.key.searchsorted(keys, "right")
    lacks = records.key[beyond - 1] != keys
    return records.inserted(beyond[lacks], records.restated(beyond[lacks] - 1, keys[lacks]))
