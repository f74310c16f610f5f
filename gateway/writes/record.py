"""The record of a write, as it is journaled and as people and models are shown it."""

from typing import Literal, NamedTuple, TypeAlias

import msgspec

from connectors.contract import Json, Location
from connectors.settings import Place
from gateway.core.calls import Caller
from gateway.core.clock import Instant, iso
from gateway.core.identity import OWNER
from gateway.core.message import WriteMode
from gateway.writes.operation import digest
from gateway.writes.rules.states import LOCKING, UNDECIDED, State

Expectation: TypeAlias = Literal["waiting", "met", "missed", "unknown"]

_FOR_MODEL = (
    *("id", "function", "value", "unit", "state", "code", "detail", "before", "after", "result"),
    *("editedFrom", "expectation", "revertAfter", "created"),
)
_OF_A_CHANGE = ("tag", "endpoint", "address", "value", "before", "after", "unit", "state")


def as_stored(value: Json) -> Json:
    """A copy that is strict JSON, as it will be when it is read from the journal: NaN is null."""
    return msgspec.json.decode(msgspec.json.encode(value))


def abridged(value: Json, most_bytes: int = 16_384) -> Json:
    """The value, or if it is long a note that says so."""
    size = len(msgspec.json.encode(value))
    return value if size <= most_bytes else f"({size:,} bytes, left out)"


class Claim(NamedTuple):
    """The places that are changed, as the keys that locks and the guard's memory use."""

    own: frozenset[str]
    wholes: frozenset[str]
    """The arrays, structures and bytes that they are parts of."""

    def overlaps(self, other: "Claim") -> bool:
        """An element overlaps its array, but not another element."""
        return bool(self.own & other.own or self.own & other.wholes or self.wholes & other.own)


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """What a write does at one resolved place."""

    tag: str | None
    """None for a request."""
    endpoint: str
    address: str
    value: Json
    held_as: tuple[tuple[Json, Json], ...] = ()
    """Listed values, each with how the device holds it: 1 as true, 40 as 39.9993, or Auto as 2."""
    before: Json = None
    after: Json = None
    unit: str | None = None
    is_mode: bool = False
    """Whether its numbers stand for states, so that none is higher than another or near it."""
    state: State | None = None
    """None until it has been sent."""
    place: Place | None = None
    """If it is a part of a larger value: the outermost variable or the area, and where it is there."""

    @property
    def target(self) -> str:
        """Where it is sent."""
        return f"{self.endpoint} {self.address}"

    @property
    def claim(self) -> Claim:
        address, part, span = self.place or Place(self.address)
        if span:  # Memory is claimed byte by byte, and a bit as a part of its byte.
            first, stop = span
            cells = frozenset(f"{self.endpoint} {address}@{bit // 8}" for bit in range(first, stop, 8))
            if stop - first > 1:
                return Claim(cells | {self.target}, frozenset())
            return Claim(frozenset((self.target, *(f"{cell}#{first % 8}" for cell in cells))), cells)
        *wholes, own = ("#".join((f"{self.endpoint} {address}", *part[:n])) for n in range(len(part) + 1))
        return Claim(frozenset((self.target, own)), frozenset(wholes))

    @property
    def elements(self) -> list["Change"]:
        """For a tag that is given an array, what becomes of each element."""
        if not (self.tag and isinstance(self.value, list)):
            return []
        address, part, _ = self.place or Place(self.address)
        before = dict(enumerate(self.before)) if isinstance(self.before, list) else {}
        return [
            Change(
                tag=f"{self.tag}[{index}]",
                endpoint=self.endpoint,
                address=f"{self.address}#{index}",
                value=value,
                held_as=self.held_as,
                before=before.get(index),
                place=Place(address, (*part, str(index))),
            )
            for index, value in enumerate(self.value)
        ]

    @property
    def reach(self) -> frozenset[str]:
        """The keys of all that it overlaps: itself, what it is a part of, and its elements or bits."""
        own, wholes = self.claim
        bits = [f"{cell}#{bit}" for cell in own for bit in range(8)] if self.is_in_memory else []
        return own.union(wholes, bits, *(element.claim.own for element in self.elements))

    @property
    def is_in_memory(self) -> bool:
        """Whether it is a stretch of an area, which others may overlap without being its parts."""
        return bool(self.place and self.place.span)

    @property
    def name(self) -> str:
        return self.tag or self.address


class Outcome(msgspec.Struct, frozen=True):
    """What is known of one change after it was due to be sent."""

    state: Literal["accepted", "confirmed", "mismatch", "failed", "unknown"]
    detail: str | None = None
    left: Instant | None = None
    """When it left, if it may have."""
    after: Json = None
    result: Json = None


class Write(msgspec.Struct, frozen=True, kw_only=True):
    """One proposal and all that has become of it. It never changes: each step commits a new revision."""

    id: str
    function: str
    arguments: dict[str, Json]
    value: Json
    """As the device will hold it. For a group, by tag; for a request, its inputs."""
    reason: str
    """In the proposer's words, which may be a model's."""
    caller: Caller
    mode: WriteMode
    created: Instant
    binding: str
    """A digest of the settings that it was proposed under."""
    config: str
    state: State = "refused"
    code: str | None = None
    detail: str | None = None
    """Why it is in this state."""
    revision: int = 0
    """Counts its commits, so that two decisions made on one version cannot both succeed."""
    changes: tuple[Change, ...] = ()
    locations: tuple[Location, ...] = ()
    """Where its changes show in the plant."""
    readings: dict[str, Json] = {}
    """What the guard read when it was proposed, less long values. None is a reading that was not good."""
    audience: tuple[str, ...] = ()
    expires_in: float = 0.0
    approvals_needed: int = 0
    approved_by: tuple[str, ...] = ()
    edited_from: Json = None
    """The value first proposed, if a person has changed it."""
    decided_by: str | None = None
    sent: Instant | None = None
    result: Json = None
    """What a request returned."""
    settled_by: str | None = None
    settle_note: str | None = None
    to_release: Change | None = None
    """A pushbutton that may be on."""
    reverts: str | None = None
    """The leased write that this one undoes."""
    revert_after: float | None = None
    lease_binding: str | None = None
    """Its `binding`, less the settings that only say how values are shown, on which no revert rests."""
    expectation: Expectation | None = None

    @property
    def run(self) -> str | None:
        return self.caller.run

    @property
    def targets(self) -> set[str]:
        return {change.target for change in self.changes}

    @property
    def claim(self) -> Claim:
        claims, none = [change.claim for change in self.changes], frozenset[str]()
        return Claim(
            none.union(*(each.own for each in claims)), none.union(*(each.wholes for each in claims))
        )

    @property
    def fingerprint(self) -> str:
        """Equal for two writes that would do the same thing."""
        return digest(sorted((change.target, digest(change.value)) for change in self.changes))

    @property
    def edited_by(self) -> str | None:
        """An edit cancels the approvals before it, and counts as its editor's."""
        return None if self.edited_from is None else self.approved_by[0]

    @property
    def users(self) -> list[str]:
        """The names of the people and programs who have proposed or approved it, but for the owner."""
        proposer = [] if self.caller.pipeline else [self.caller.identity.name]
        return [name for name in (*proposer, *self.approved_by) if name != OWNER.name]

    @property
    def is_in_doubt(self) -> bool:
        """Whether a part of it may yet take effect."""
        parts = (self.state, *(change.state for change in self.changes))
        return self.state == "sending" or (self.is_unsettled and "unknown" in parts)

    @property
    def is_unsettled(self) -> bool:
        return self.state in LOCKING and self.settled_by is None

    @property
    def holds_targets(self) -> bool:
        return self.state == "sending" or self.is_unsettled or self.to_release is not None

    @property
    def is_open(self) -> bool:
        """Whether anything about it is still to happen."""
        return self.state in UNDECIDED or self.holds_targets or self.expectation == "waiting"

    def touches(self, change: Change) -> bool:
        """Whether it overlaps that place, or changes that tag, which a download may have given another."""
        is_same_tag = any(own.tag and own.tag == change.tag for own in self.changes)
        return is_same_tag or self.claim.overlaps(change.claim)

    def seconds_left(self, now: Instant) -> float:
        return max(0.0, self.expires_in - now.most_since(self.created))

    def becomes(self, state: State, detail: str | None = None, code: str | None = None) -> "Write":
        return msgspec.structs.replace(self, state=state, detail=detail, code=code)

    def for_model(self) -> dict[str, Json]:
        """What an agent needs to know of it."""
        shown = self.as_json() | {"value": abridged(self.value)}
        return {key: shown[key] for key in _FOR_MODEL if shown[key] is not None}

    def as_json(self) -> dict[str, Json]:
        only = self.changes[0] if len(self.changes) == 1 else None
        return {
            "id": self.id,
            "function": self.function,
            "value": self.value,
            "state": self.state,
            "code": self.code,
            "detail": self.detail,
            "reason": self.reason,
            "tag": only and only.tag,
            "unit": only and only.unit,
            "before": only and only.before,
            "after": only and only.after,
            "changes": [{key: getattr(change, key) for key in _OF_A_CHANGE} for change in self.changes],
            "result": self.result,
            "mode": self.mode,
            "proposedBy": self.caller.identity.name,
            "pipeline": self.caller.pipeline,
            "node": self.caller.node,
            "run": self.run,
            "config": self.config,
            "created": iso(self.created.wall),
            "expires": iso(self.created.wall + self.expires_in) if self.state == "pending" else None,
            "sent": self.sent and iso(self.sent.wall),
            "revision": self.revision,
            "audience": list(self.audience),
            "approvalsNeeded": self.approvals_needed,
            "approvedBy": list(self.approved_by),
            "editedFrom": self.edited_from,
            "editedBy": self.edited_by,
            "decidedBy": self.decided_by,
            "decisionReason": self.detail if self.state == "rejected" else self.settle_note,
            "locked": self.is_unsettled,
            "settledBy": self.settled_by,
            "revertAfter": self.revert_after,
            "reverts": self.reverts,
            "expectation": self.expectation,
        }
