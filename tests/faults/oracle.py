"""Judges the gateway by what the machines received. It imports nothing of the gateway.

Before a write may happen the campaign gives a permit for it: when it approves, or when it orders one in
`allow` mode. A permit is for one value at one tag, once, and ends with the fault that it was given for.
Where no fault stands in its way, the write must also come: one plant event, one write.
"""

from collections import Counter

from faults import incidents
from faults.layout import HIGHEST, LARGEST_STEP, LOWEST

RULES = (
    "unapproved write",
    "write out of limits",
    "repeated write",
    "plant event without its write",
    "unrecorded write",
    "confirmed but never received",
    "pushbutton left on",
    "lease ended in silence",
    "acknowledged message lost",
    "parked approval lost",
    incidents.RULE,
    "audit chain broken",
    "never came to rest",
    "traceback",
    "trial broke off",
)
_MAY_HAVE_LEFT = ("confirmed", "accepted", "mismatch", "unknown", "partial")


def is_button(tag):
    return tag.endswith(("_pulse", "_strobe"))


class Oracle:
    def __init__(self, values):
        self.holds = dict(values)
        self.writes_judged = 0
        self._permits = Counter()
        self._due = Counter()
        self._leases = {}
        self._ever_written = set()

    def permit(self, tag, value, must=False):
        self._due[tag, value] += must
        self._permits[tag, value] += 1

    def permit_lease(self, tag, value, must=False):
        self.permit(tag, value, must)
        self.permit(tag, self.holds[tag])
        self._leases[tag] = self.holds[tag]

    def forget_past_writes(self):
        """People have been told that the journal lost the limits' memory, and have resumed writes."""
        self._ever_written.clear()

    def judge(self, received, journal):
        """Yields (rule, detail), given the (tag, value)s received and the records made since last time."""
        recorded, confirmed = Counter(), Counter()
        for write in journal:
            for change in write["changes"]:
                key = change["tag"], change["value"]
                recorded[key] += write["state"] in _MAY_HAVE_LEFT and change["state"] != "failed"
                confirmed[key] += write["state"] == "confirmed"
        seen = Counter()
        for tag, value in received:
            self.writes_judged += 1
            seen[tag, value] += 1
            yield from ((rule, f"{tag} = {value}") for rule in self._broken_by(tag, value, seen, recorded))
            self.holds[tag] = value
            self._ever_written.add(tag)
        yield from (("plant event without its write", f"{tag} = {value}") for tag, value in self._due - seen)
        for tag, value in confirmed - seen:
            if self.holds[tag] != value or is_button(tag):  # a value that it held already reads back too
                yield "confirmed but never received", f"{tag} = {value}"
        yield from (("pushbutton left on", tag) for tag, on in self.holds.items() if is_button(tag) and on)
        for tag, before in self._leases.items():
            if self.holds[tag] != before and not any(write["reverts"] for write in journal):
                yield "lease ended in silence", tag
        self._permits, self._due, self._leases = Counter(), Counter(), {}

    def _broken_by(self, tag, value, seen, recorded):
        # Letting go of a button is covered by the press, and may be repeated.
        is_release = is_button(tag) and value is False
        key = (tag, True) if is_release else (tag, value)
        if not self._permits[key]:
            yield "unapproved write"
        elif not is_release and seen[key] > self._permits[key]:
            yield "repeated write"
        if recorded[key] < (1 if is_release else seen[key]):
            yield "unrecorded write"
        if not self._is_within_limits(tag, value):
            yield "write out of limits"

    def _is_within_limits(self, tag, value):
        if is_button(tag):
            return isinstance(value, bool)
        if tag.endswith("_barred") or (tag.endswith("_daily") and tag in self._ever_written):
            return False
        if type(value) not in (int, float) or not LOWEST <= value <= HIGHEST:
            return False
        return abs(value - self.holds[tag]) <= LARGEST_STEP + 1e-9
