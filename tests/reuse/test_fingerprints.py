"""Values that a notebook defines can be compared."""

import pytest

from dage_nb.reuse.fingerprints import fingerprint

CELL = """
import enum, re
from dataclasses import dataclass, field

class Tone(enum.Enum):
    DRY = 1

@dataclass(frozen=True)
class Settings:
    rate: float = 0.5
    tags: list = field(default_factory=list)
    tone: Tone = Tone.DRY
    UNIT = "kg"

    @property
    def double(self): return self.rate * 2

value = [Settings(tags=["a"]), re.compile("a+", re.I)]
"""


def fingerprint_of(cell):
    exec(cell, variables := {"__name__": "__main__"})
    return fingerprint(variables["value"])


def test_the_same_cell_gives_the_same_fingerprint():
    assert fingerprint_of(CELL) == fingerprint_of("\n\n" + CELL)


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.5", "0.6"), ('["a"]', '["b"]'), ("* 2", "* 3"), ("kg", "g"), ("a+", "a*"), (", re.I", "")],
)
def test_an_edit_to_a_dataclass_or_a_pattern_changes_it(old, new):
    assert fingerprint_of(CELL) != fingerprint_of(CELL.replace(old, new))
