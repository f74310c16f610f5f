import pytest

from support.history_rig import HistoryRig


@pytest.fixture
async def rig(tmp_path):
    made = HistoryRig(tmp_path)
    yield made
    await made.stop()
    assert "history" not in made.problems
