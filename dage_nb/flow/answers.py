"""The parts of a model's answer: its reasoning, its code fences, and its word that it is done."""

import re
from collections.abc import Iterator
from typing import NamedTuple

COMPLETE = "NODE_COMPLETE"

_FENCE = re.compile(r"^([ \t]*+)(`{3,}+)([^\n`]*+)$", re.MULTILINE)
_TAGS = "think|thinking|thought|reasoning|scratchpad|seed:think"
_REASONING_TAG = re.compile(
    rf"(?P<opens><(?:{_TAGS})>|\[THINK\]|◁think▷|<\|channel\|>analysis)"
    rf"|</(?:{_TAGS})>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
_NEARBY = 500  # characters of a line that are looked at, which keeps the search linear
_COMPLETE_LINE = re.compile(rf"^(?:[^\w\n\[]|_|\[(?! \]))*+{COMPLETE}(?:[^\w\n?]|_)*+$", re.M)
_COMPLETE_AT_END = re.compile(rf"(?<![A-Za-z0-9]){COMPLETE}(?:[^\w?]|_)*+\Z")
_WITHHELD = re.compile(r"(?:\b(?:not|no|never|cannot|before|without|will)|n['’]t|['’]ll)\b", re.I)


class Fence(NamedTuple):
    language: str  # in lower case
    content: str
    start: int  # of the opening line
    end: int  # of the closing line


def fences(text: str) -> Iterator[Fence]:
    """The text's Markdown code fences. One that never closes is none."""
    opening = None
    for line in _FENCE.finditer(text):
        if opening is None:
            opening = line
        # One that is shorter or indented further belongs to the content, as in a prompt in YAML.
        elif not line[3].strip() and line[2] >= opening[2] and len(line[1]) <= len(opening[1]):
            language = opening[3].strip().partition(" ")[0].lower()
            yield Fence(
                language, text[opening.end() + 1 : line.start()], opening.start(), line.end()
            )
            opening = None


def without_reasoning(answer: str) -> str:
    """The answer less what a model thought aloud, as between `<think>` and `</think>`.

    A tag that the answer only talks about, in a sentence or a string, stays.
    """
    kept: list[str] = []
    position, opened, is_first = 0, None, True
    for tag in _REASONING_TAG.finditer(answer):
        before = answer[max(position, tag.start() - _NEARBY) : tag.start()].rpartition("\n")[2]
        after = answer[tag.end() : tag.end() + _NEARBY].partition("\n")[0]
        if tag["opens"]:
            if opened is None and not before.strip():
                opened = tag.start()
        elif opened is not None:
            if not (before.endswith("`") and after.startswith("`")):
                kept.append(answer[position:opened])
                position, opened = tag.end(), None
        # Some chat templates put the opening tag in the prompt, so only this one is seen.
        elif is_first and not _is_mentioned(before, after):
            position = tag.end()
        is_first = False
    if opened is not None and not "".join([*kept, answer[position:opened]]).strip():
        return ""  # it was cut off before it had finished thinking
    return "\n".join([*kept, answer[position:]]).strip() if position else answer


def _is_mentioned(before: str, after: str) -> bool:
    """Whether what stands between these is a word of a sentence, or is in quotes."""
    if not before.strip() or not after.strip():
        return False
    quotes = re.sub(r"\\.", "", before).count('"')
    return before.endswith(" ") or bool(quotes % 2 or before.count("`") % 2)


def says_complete(answer: str) -> bool:
    """Whether NODE_COMPLETE stands on a line of its own, or is the answer's last word."""
    if COMPLETE not in answer:
        return False
    text = without_reasoning(answer)
    if _COMPLETE_LINE.search(text):
        return True
    tail = text.rstrip()[-_NEARBY:]
    last = _COMPLETE_AT_END.search(tail)
    return bool(
        last and not _WITHHELD.search(re.split(r"[\n.,;:!–—]| - ", tail[: last.start()])[-1])
    )
