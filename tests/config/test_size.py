"""The memory that a long list of tags takes."""

import gc
import tracemalloc

from gateway.config.load import load

TAGS = 1000
HEAD = "connections:\n  broker: {type: mqtt, url: 'mqtt://127.0.0.1'}\ntags:\n"


def listing(path, unit_of_first="bar"):
    units = [unit_of_first, *["bar"] * (TAGS - 1)]
    entries = (f"  t{n}: {{connection: broker, address: p/{n}, unit: {u}}}\n" for n, u in enumerate(units))
    path.write_text(HEAD + "".join(entries))
    return path


def test_a_listed_tag_takes_under_half_a_kilobyte(tmp_path):
    path = listing(tmp_path / "plantgate.yaml")
    load(path)  # the first builds the validators
    tracemalloc.start()
    try:
        config = load(path)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept / len(config.tags) < 500


def test_a_reload_shares_the_settings_of_unchanged_tags(tmp_path):
    first = load(listing(tmp_path / "plantgate.yaml"))
    second = load(listing(tmp_path / "plantgate.yaml", "kPa"), first)
    assert [name for name, tag in second.tags.items() if tag is not first.tags[name]] == ["t0"]
    assert (first.tags["t0"].unit, second.tags["t0"].unit) == ("bar", "kPa")
