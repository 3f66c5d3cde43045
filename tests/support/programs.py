"""Programs that tests need and that `.ci/run` installs."""

import os
import shutil
from pathlib import Path

import pytest

OLDEST_GIT = Path(__file__).parents[2] / ".tools" / "git2.34" / "bin" / "git"
_IN_CI = os.environ.get("CI") == "true"  # read now, since a test's environment is emptied


def require(program):
    if not shutil.which(program):
        (pytest.fail if _IN_CI else pytest.skip)(f"This test needs {program}.")
