"""Names the parts of an `anomaly` trigger's saved state: one for each tag and each block, in each mode."""

from typing import NamedTuple

import msgspec

_MARK = "\x1e"
NO_MODE = "null"


class SavedKey(NamedTuple):
    """Says which tag or block of which mode a stored row is of. Its text is the row's key."""

    mode: str
    """The value of `by`, as JSON."""
    part: str | int
    """A tag's name or a block's number."""

    def __str__(self) -> str:
        if self.mode == NO_MODE and isinstance(self.part, str) and not self.part.startswith(_MARK):
            return self.part  # as in format 1
        return _MARK + msgspec.json.encode(self).decode()

    @classmethod
    def parse(cls, key: str) -> "SavedKey":
        return msgspec.json.decode(key[1:], type=cls) if key.startswith(_MARK) else cls(NO_MODE, key)
