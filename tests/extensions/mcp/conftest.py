import pytest

from acp_agent.extensions.mcp import manager


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(manager, "READY_SECONDS", 60)
