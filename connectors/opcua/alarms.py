"""Turns a tag's events into samples, and catches up on the alarms of the time offline. No I/O here.

A refresh has the server send every standing alarm again, between two marker events. Of what it brings,
the unknown is announced, as old news; the known is not; and a known alarm that it leaves out has cleared.
"""

from datetime import UTC, datetime

from connectors.contract import Json, Sample
from connectors.opcua.alarm_memory import AlarmMemory, KnownAlarm
from connectors.opcua.events import Event
from connectors.opcua.points import Point

OVERFLOW = "EventQueueOverflowEventType"
_START, _END, _REQUIRED = "RefreshStartEventType", "RefreshEndEventType", "RefreshRequiredEventType"


def memory_key(url: str, point: Point) -> str:
    return f"{point.tag.name} {url} {point.settings.address}"


class AlarmTracker:
    """Decides which of one tag's events are news, on one session, and follows its refreshes."""

    def __init__(self, point: Point, memory: AlarmMemory, key: str, patience: float) -> None:
        """`patience` is how many seconds a refresh may take."""
        self.wants_refresh = True
        self.has_met_alarms = bool(memory.of(key))
        self._point = point
        self._memory = memory
        self._key = key
        self._patience = patience
        self._unconfirmed: set[str] | None = None
        """During a refresh, the known alarms that it has not yet brought."""
        self._has_lost_events = False
        self._deadline: float | None = None

    @property
    def is_confirmed(self) -> bool:
        """Whether no refresh is due or under way. Until then, any known alarm may have cleared."""
        return not self.wants_refresh and self._unconfirmed is None

    def standing(self, now: float) -> list[Sample]:
        """The latest event of each active alarm, as old news."""
        return [
            Sample(self._point.tag, known.event, "good", now, now, replayed=True)
            for known in self._memory.of(self._key).values()
            if known.event["active"] and not known.is_branch
        ]

    def expect_refresh(self) -> None:
        """From the request on, not from the marker, which some servers send only to the Server object."""
        self.wants_refresh = False
        if self._unconfirmed is None:
            self._unconfirmed = set(self._memory.of(self._key))
            self._has_lost_events, self._deadline = False, None

    def take(self, event: Event, now: float) -> list[Sample]:
        kind, is_refreshing = event.value["type"], self._unconfirmed is not None
        if kind == _START:
            self.expect_refresh()
        elif kind == _END:
            return self._end_refresh(now, is_whole=not self._has_lost_events)
        elif kind == OVERFLOW and is_refreshing:
            self._has_lost_events = True
        elif kind in (OVERFLOW, _REQUIRED):
            self.wants_refresh = True
        elif event.alarm is None:
            return [self._point.sample(event.value, 0, event.ticks, now)]
        elif self._is_news(event.alarm, event):
            sample = self._point.sample(event.value, 0, event.ticks, now)
            sample.replayed = is_refreshing
            return [sample]
        return []

    def tick(self, steady: float, now: float) -> list[Sample]:
        """Give up on a refresh whose end does not come."""
        if self._unconfirmed is None:
            return []
        self._deadline = self._deadline or steady + self._patience
        return self.give_up(now) if steady > self._deadline else []

    def give_up(self, now: float) -> list[Sample]:
        return self._end_refresh(now, is_whole=False)

    def _is_news(self, alarm: str, event: Event) -> bool:
        self.has_met_alarms = True
        known, value = self._memory.of(self._key).get(alarm), event.value
        is_known = known is not None and value["id"] is not None and value["id"] == known.event["id"]
        if self._unconfirmed is not None:
            self._unconfirmed.discard(alarm)
            # A restarted server gives a new id to an alarm that has stood all along.
            is_known |= known is not None and bool(value["active"]) and _state(value) == _state(known.event)
        if not is_known:
            state = KnownAlarm(value, event.is_branch) if event.is_retained else None
            self._memory.note(self._key, alarm, state)
        return not is_known

    def _end_refresh(self, now: float, is_whole: bool) -> list[Sample]:
        """Say of each active alarm that did not come again that it has cleared, or that nobody can tell."""
        absent, self._unconfirmed = sorted(self._unconfirmed or ()), None
        samples = []
        for alarm in absent:
            known = self._memory.of(self._key)[alarm]
            self._memory.note(self._key, alarm, None)
            if known.event["active"] and not known.is_branch:
                found = datetime.fromtimestamp(now, UTC).isoformat().replace("+00:00", "Z")
                value = known.event | {"active": False, "acknowledged": None, "id": None, "time": found}
                sample = Sample(self._point.tag, value, "good", now, now, replayed=True)
                if not is_whole:
                    value["active"], sample.quality = None, "uncertain"
                    sample.cause = "the server does not say whether this alarm still stands"
                samples.append(sample)
        return samples


def _state(event: dict[str, Json]) -> tuple[Json, ...]:
    return event["active"], event["acknowledged"], event["severity"]
