"""Puts a check's own part of a file back as it was, and leaves the rest as it is now.

A manifest also lists dependencies, and a Rust source also holds the code under test.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

_ABSENT = object()
_RUST_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|b?r(\#*)".*?"\1|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.[^']*)'"""
    r"""|(?P<item>(?P<attributes>(?:\#\[[^\]]*+\]\s*+)*+)(?:pub(?:\([^)]*\))?\s+)?(?:async\s+)?"""
    r"""\b(?P<kind>mod|fn)\s+(?P<name>\w+))|(?P<mark>[{};])""",
    re.DOTALL,
)
_MARKS_A_TEST = re.compile(r"cfg\((?:all\()?test\b|\#\[(?:\w+::)?test\b")


def with_old_sections(
    path: str, old: bytes | None, new: bytes, keys: Iterable[str]
) -> bytes | None:
    """The JSON or TOML file with these dotted keys as they were. Whole, if it can't be read."""
    is_json = path.endswith(".json")
    loads = json.loads if is_json else tomllib.loads
    try:
        before = loads(old.decode("utf-8-sig")) if old else {}
        now, restored = loads(new.decode("utf-8-sig")), loads(new.decode("utf-8-sig"))
    except ValueError:
        return old
    for key in keys:
        _put_back(before, restored, key.split(".", 1))
    if restored == now:
        return new
    if is_json:
        return json.dumps(restored, indent=2).encode()
    import tomlkit

    return tomlkit.dumps(restored).encode()


def _put_back(before: Any, now: Any, steps: list[str]) -> None:
    first, *rest = steps
    if isinstance(now, list):  # such as Cargo's [[bin]]
        olds = before if isinstance(before, list) else []
        for index, table in enumerate(now):
            _put_back(olds[index] if index < len(olds) else {}, table, steps)
    elif isinstance(now, dict):
        was = before.get(first, _ABSENT) if isinstance(before, dict) else _ABSENT
        if rest and first in now:
            _put_back(was, now[first], rest)
        elif rest and isinstance(was, dict) and rest[0] in was:
            now[first] = {rest[0]: was[rest[0]]}
        elif not rest and was is _ABSENT:
            now.pop(first, None)
        elif not rest:
            now[first] = was


def with_old_rust_tests(old: bytes | None, new: bytes) -> bytes:
    """The source with the test modules and test functions that it had, and no others."""
    before, now = (text.decode(errors="surrogateescape") for text in (old or b"", new))
    tests = {name: before[start:end] for name, start, end, is_test in _items(before) if is_test}
    spans = [item for item in _items(now) if item[3] or item[0] in tests]
    if {name: now[start:end] for name, start, end, _ in spans} == tests:
        return new
    for _, start, end, _ in reversed(spans):
        now = now[:start] + now[end:]
    now = re.sub(r"(?:\s*///[^\n]*)+\s*\Z", "", now)  # a comment that documents nothing is an error
    return "\n".join((now, *tests.values(), "")).encode(errors="surrogateescape")


def has_rust_tests(source: bytes) -> bool:
    return any(is_test for *_, is_test in _items(source.decode(errors="replace")))


def _items(source: str) -> Iterator[tuple[str, int, int, bool]]:
    """Each module and function at the top level: its name, its extent, and whether it is a test."""
    depth, opened = 0, None
    for token in _RUST_TOKEN.finditer(source):
        if token["item"] and not depth and not opened:
            opened = token
        elif mark := token["mark"]:
            depth += {"{": 1, "}": -1, ";": 0}[mark]
            if opened and not depth:
                is_test = bool(_MARKS_A_TEST.search(opened["attributes"]))
                yield f"{opened['kind']} {opened['name']}", opened.start(), token.end(), is_test
                opened = None
