"""Works out, for a recording of before version 3, which attempts worked in the workspace itself.

That matters where one failed, since its edits then stayed for the next to build on.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol


class _Attempt(Protocol):
    node: str
    began: int
    ended: int
    in_place: bool


def mark_in_place(attempts: Sequence[_Attempt], failed: set[str]) -> None:
    """An agent worked there if it had the files to itself."""
    tries = Counter(attempt.node for attempt in attempts)
    for attempt in attempts:
        if tries[attempt.node] > 1 or attempt.node in failed:
            others = (other for other in attempts if other is not attempt)
            overlaps = any(o.began < attempt.ended and attempt.began < o.ended for o in others)
            attempt.in_place = not overlaps
