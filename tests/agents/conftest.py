import os

import pytest
from support.agent_requests import Bench

from dage_nb.agents import asking


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_DELAYS", (0.01,))
    # The built-in loops run in this process, and their clients read its environment.
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Bench(tmp_path.resolve())
