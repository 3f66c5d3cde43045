"""An edit is found by where its lines stand, and what can't be told is never present."""

import random

import pytest

from dage_nb.changes.hunks import merge_lines
from dage_nb.changes.text_fate import Fate, fate_in_text

VIEWS = "def delete():|  drop()||def a():|  pass||def b():|  pass"
GUARDED = VIEWS.replace("def a", "@guard|def a")


def text(lines):
    return lines.replace("|", "\n").encode() + b"\n"


@pytest.mark.parametrize(
    ("before", "after", "now", "fate"),
    [
        (VIEWS, GUARDED, f"import x|{GUARDED}|end", Fate.PRESENT),
        (VIEWS, GUARDED, GUARDED.replace("a()", "a(x)"), Fate.PRESENT),
        (VIEWS, GUARDED, GUARDED.replace("|", "\r|"), Fate.PRESENT),
        (VIEWS, GUARDED, GUARDED.replace("@guard", "@guard(1)"), Fate.BUILT_ON),
        (VIEWS, GUARDED, f"{VIEWS}||@guard|def mine():|  pass", Fate.REVERTED),
        (VIEWS, GUARDED, VIEWS.replace("def b", "@guard|def b"), Fate.REVERTED),
        (VIEWS, GUARDED, VIEWS.replace("a()", "a(x)"), Fate.UNKNOWN),
        (VIEWS, GUARDED, GUARDED.replace("def a", "def mine():|  pass||def a"), Fate.UNKNOWN),
        ("1|2|3|4|5", "A|2|3|4|B", "1|2|3|4|B", Fate.UNKNOWN),
        ("1|2|3", "1|3", "0|1|3", Fate.PRESENT),
        ("1|2|3", "1|3", "1|2|new|3", Fate.REVERTED),
        ("1|2|3", "1|3", "1|3|4|2", Fate.PRESENT),
        ("1|x", "1|x|x", "0|1|x", Fate.REVERTED),
        ("1|2|3", "1|B|3", "1|2|mine", Fate.REVERTED),
        ("1|2", "1\r|2\r", "1|2|3", Fate.UNKNOWN),
    ],
)
def test_the_fate_of_an_edit(before, after, now, fate):
    found = fate_in_text(text(before), text(after), text(after), text(now))
    assert found is fate or (fate, found) == (Fate.UNKNOWN, Fate.REVERTED)


def test_edits_to_other_lines_never_hide_an_edit_or_keep_it_from_being_taken_back():
    chance = random.Random(1)
    for _ in range(300):
        before = [f"line {number}\n".encode() for number in range(8)]
        theirs, mine = chance.sample(range(8), 2)
        after, without = before.copy(), before.copy()
        after[theirs] = chance.choice([b"", b"new\n", b"new\nnewer\n"])
        now = after.copy()
        now[mine] = without[mine] = b"mine\n"
        before, after, now, without = map(b"".join, (before, after, now, without))
        assert fate_in_text(before, after, after, now) is Fate.PRESENT
        assert fate_in_text(before, after, after, without) is Fate.REVERTED
        assert merge_lines(after, now, before) == without


def test_edits_to_the_same_place_do_not_merge():
    assert merge_lines(b"1\n", b"1\nours\n", b"1\ntheirs\n") is None
    assert merge_lines(b"1\n2\n", b"ours\n2\n", b"theirs\n2\n") is None
