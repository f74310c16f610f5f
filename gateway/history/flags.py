"""Defines the bits that say what a record is. They are stored, so none may change its meaning."""

NUMBER = 1
INTEGER = 2
BOOLEAN = 4
TEXT = 8
"""The value is kept as JSON. An integer too long for a float is both this and a NUMBER."""
UNCERTAIN = 16
INITIAL = 32
REPLAYED = 64
RETAINED = 128
HISTORICAL = 256
LATE = 512
"""It came after its time had passed, so nobody was watching the tag then."""
EVENT = 1024
"""It holds for no time."""
MADE = 2048
"""It is no sample: history made it, to begin a gap or to say which value held."""
OPENING = 4096
"""It was made to begin a window, and repeats what the window before ended with."""
CONTINUED = 8192
"""It is late, and came with its device's next sample. So it holds until that one, watched or not."""
INTERIM = 16384
"""It was made to say which late sample the gateway held, when more of its backlog may have been to come."""

HAS_VALUE = NUMBER | TEXT
"""A record with neither is bad."""
VALUE = NUMBER | INTEGER | BOOLEAN | TEXT | UNCERTAIN
"""All that is said of the value itself."""
