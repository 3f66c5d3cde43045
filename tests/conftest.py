import os

import pytest
from support.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Also moves this process into the workspace, with an environment built from scratch."""
    project = Project(tmp_path)
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    return project
