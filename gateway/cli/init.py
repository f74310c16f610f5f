"""`plantgate init`: writes a config to start from."""

import json
import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.shared import fail

_Target = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help="The file to write. Default: $PLANTGATE_CONFIG, or ./plantgate.yaml.",
    ),
]


def init(config: _Target = None) -> None:
    """Write a small config to start from. It works against `plantgate sim`."""
    from gateway.config.schema import SCHEMA_FILE, json_schema

    path = config or Path(os.environ.get("PLANTGATE_CONFIG") or "plantgate.yaml")
    if os.path.lexists(path):
        fail(f"{path} already exists, and was left as it is. Name a new file with -c.")
    schema = json.dumps(json_schema(), indent=2, ensure_ascii=False) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _create(path, files("gateway.config").joinpath("starter.yaml").read_text(encoding="utf-8"))
        with suppress(FileExistsError):
            _create(path.with_name(SCHEMA_FILE), schema)
    except OSError as error:
        fail(f"Cannot write {error.filename or path}: {error.strerror}")
    option = f" -c {path}" if config else ""
    print(
        f"Wrote {path}. To try it, start `plantgate sim` in another terminal, then:\n"
        f"  plantgate check --connect{option}\n"
        f"  plantgate run{option}"
    )


def _create(path: Path, text: str) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
