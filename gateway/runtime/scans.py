"""Puts the values that a device has scanned together into one group, as the fields of a payload are.

A server's reply lists its tags one after another. Taken so, a difference of two tags that stepped in the
same scan would jump for one sample, to a value that the plant never had.
"""

from collections.abc import Container
from itertools import groupby
from operator import itemgetter

from connectors.contract import Batch, Sample, Tag


def in_scans(batch: Batch, joined: Container[str]) -> Batch:
    """The batch, with the samples of `joined` tags first, in as few groups as keep every value of each."""
    chosen = [item for item in batch if isinstance(item, Sample) and item.tag.name in joined]
    if len(chosen) < 2:
        return batch
    scans = [chosen] if len({sample.tag for sample in chosen}) == len(chosen) else _by_time(chosen)
    return [*scans, *(item for item in batch if not (isinstance(item, Sample) and item.tag.name in joined))]


def _by_time(samples: list[Sample]) -> list[list[Sample]]:
    """A new scan begins where a tag comes again. Each tag keeps its own order, whatever its times say."""
    latest: dict[Tag, float] = {}
    timed = []
    for sample in samples:
        latest[sample.tag] = max(sample.time, latest.get(sample.tag, sample.time))
        timed.append((latest[sample.tag], sample))
    scans: list[dict[Tag, Sample]] = [{}]
    for _, together in groupby(sorted(timed, key=itemgetter(0)), key=itemgetter(0)):
        group = [sample for _, sample in together]
        if any(sample.tag in scans[-1] for sample in group):
            scans.append({})
        for sample in group:
            if sample.tag in scans[-1]:
                scans.append({})
            scans[-1][sample.tag] = sample
    return [list(scan.values()) for scan in scans]
