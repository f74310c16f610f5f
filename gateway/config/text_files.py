"""Reads a text file that a person wrote or saved."""

from pathlib import Path

from gateway.config.problems import Unreadable

MOST_BYTES = 64 * 2**20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise Unreadable(f"is larger than {MOST_BYTES >> 20} MiB; split it, and `include` the parts")
    advice = "is not UTF-8 text; save it again as UTF-8 (in a spreadsheet, as 'CSV UTF-8')"
    if b"\0" in data:
        raise Unreadable(advice)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Unreadable(advice, error.object.count(b"\n", 0, error.start) + 1) from None
