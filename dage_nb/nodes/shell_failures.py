"""Notices the commands that fail within a script, which its exit status doesn't show.

Each is noted in a file, by an ERR trap or by a call that is put after its pipeline. A `strict`
script ends there. Plain `pipefail` wouldn't do: when `grep -q` finds a match in `! git log |
grep -q X`, git dies of SIGPIPE, the pipeline fails, and the check passes.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dage_nb.flow.model import Node
from dage_nb.flow.phrases import one_line
from dage_nb.flow.pipelines import Span, outline

NOTES_VARIABLE = "__dage_failures"  # the file's path
_MOST_NOTES_BYTES = 1 << 16
_MOST_WARNINGS = 3

# Each of these is put on the script's first line, so that line numbers hold.
_COMMON = rf"""
    export -n {NOTES_VARIABLE};
    __dage_note() {{
        [[ ${{4:-$0}} != "$0" && -f $4 ]] ||
        printf '%s %s %s\n' "$1" "$2" "$3" >> "${NOTES_VARIABLE}" || :;
    }};
    __dage_return() {{ return "$1"; }};
    __dage_worst() {{
        local each; __dage_lost=0;
        for each; do case $each in 0 | 141) ;; *) __dage_lost=$each;; esac; done;
    }};
"""
# The fourth argument tells a line of a sourced file from one of the script. The last keeps `$_`.
_TRAP = """
    set -E;
    trap '{ __dage_note "$LINENO" "$?" "$BASH_SUBSHELL" "${BASH_SOURCE-}" "$_"; } 2>/dev/null' ERR;
"""
_STRICT = """
    __dage_before() { set +o pipefail; return "$1"; };
    __dage_after() { set -o pipefail; __dage_worst "$@"; return "$__dage_lost"; };
    set -eo pipefail;
"""
# An ERR trap fires only where the status isn't tested, as by `if` or `||`. So the subshell asks
# bash whether this failure is handled, and leaves the script's own options and traps alone.
_LENIENT = """
    __dage_after() {
        __dage_status=$2; __dage_worst "${@:3}";
        [[ $__dage_lost == 0 ]] ||
        ( set +e; trap "__dage_note $1 $__dage_lost masked" ERR; false; : );
    };
"""
_SEES_TO_PIPELINES = re.compile(r"PIPESTATUS|\+\w*o\s+pipefail")
_TESTS_THE_STATUS = re.compile(r"""PIPESTATUS|(?:=|\[|\(\(|\b(?:test|case))\s*"?\$\?""")
_HAS_OWN_TRAP = re.compile(r"\btrap\b.*\bERR\b", re.DOTALL)
_CONTINUES = ("\\", "|", "&&")


class Failure(NamedTuple):
    line: int
    status: int
    text: str  # of that line, and of those that it is joined with


def watched_script(node: Node, script: str) -> str | None:
    """The script, made to note its failures in the file that NOTES_VARIABLE names, if it must."""
    if node.strict or (node.strict is None and node.role == "gate"):
        return _watched(script, bool(node.strict))
    return None


def read_notes(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(_MOST_NOTES_BYTES)
    except FileNotFoundError:
        return ""


def failures(source: str, notes: str) -> list[Failure]:
    """The lines that failed, in that order and each once, but for those that were heeded."""
    lines = source.split("\n")
    found: dict[str, Failure] = {}
    for line, status, depth in re.findall(r"^(\d+) (\d+) (\w+)$", notes, re.MULTILINE):
        first, last = _extent(lines, min(max(int(line), 1), len(lines)) - 1)
        text = " ".join(one.strip().removesuffix("\\") for one in lines[first : last + 1])
        following = next((one for one in lines[last + 1 :] if one.strip()), "")
        in_substitution = depth != "0" and re.search(r"[$<>]\(|`", text)
        is_tested = _TESTS_THE_STATUS.search(f"{text}\n{following}")
        if depth == "masked" or not (in_substitution or is_tested or status == "141"):
            found.setdefault(text, Failure(first + 1, int(status), one_line(text, 160)))
    return list(found.values())


def warnings(passed_over: list[Failure]) -> Iterator[str]:
    for line, status, text in passed_over[:_MOST_WARNINGS]:
        yield (
            f"the gate passed, though its line {line} failed with status {status}: "
            f"`{text}`. Add `strict: true` to fail on that, or `|| true` if it may fail."
        )


@lru_cache(maxsize=256)
def _watched(script: str, strict: bool) -> str | None:
    spans, is_one_command = outline(script)
    if is_one_command and not strict:
        return None
    if _SEES_TO_PIPELINES.search(script):  # our calls would be in its way
        spans = []
    edits: list[tuple[int, int, str]] = []
    for span in spans:
        if strict or not span.substituted:
            before, after = (_strict_wrapping if strict else _lenient_wrapping)(span)
            edits += (span.start, 1, before), (span.end, -span.start, after)  # the inner ends first
    pieces, done = list[str](), 0
    for place, _, text in sorted(edits):
        pieces += script[done:place], text
        done = place
    trap = "" if _HAS_OWN_TRAP.search(script) else _TRAP
    prelude = " ".join(f"{_COMMON} {_STRICT if strict else _LENIENT} {trap}".split())
    return f"{prelude} {''.join(pieces)}{script[done:]}"


def _strict_wrapping(span: Span) -> tuple[str, str]:
    if span.negation:
        return "{ ", ' ; __dage_return "$?"; }'
    return '{ __dage_before "$?" && :; ', ' ; __dage_after "${PIPESTATUS[@]}"; }'


def _lenient_wrapping(span: Span) -> tuple[str, str]:
    statuses = '"$?"' if span.negation else '"${PIPESTATUS[@]}"'
    after = f'__dage_after "$LINENO" "$?" {statuses}; __dage_return "$__dage_status" && :;'
    return "{ ", f" ; {{ {after} }} 2>/dev/null; }}"


def _extent(lines: list[str], index: int) -> tuple[int, int]:
    first = last = index
    while first and lines[first - 1].rstrip().endswith(_CONTINUES):
        first -= 1
    while last + 1 < len(lines) and lines[last].rstrip().endswith(_CONTINUES):
        last += 1
    return first, last
