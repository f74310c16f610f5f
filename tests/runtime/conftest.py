import pytest


@pytest.fixture
def hurried(monkeypatch):
    """The gateway's own pauses, cut short."""
    monkeypatch.setattr("gateway.agent.outages.FIRST_PAUSE", 0.02)
    monkeypatch.setattr("gateway.agent.outages.LONGEST_PAUSE", 0.05)
    monkeypatch.setattr("gateway.runtime.runs.TEND_EVERY", 0.02)
    monkeypatch.setattr("gateway.runtime.fault_watch.LOOK_EVERY", 0.02)
