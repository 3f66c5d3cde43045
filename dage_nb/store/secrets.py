"""Keeps the environment's secrets out of all that is stored or shown."""

import json
import os
import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, Literal, TypeVar, get_origin, get_type_hints

from msgspec import Struct, structs

from dage_nb.engine.events import VERBATIM

_T = TypeVar("_T")

_SHORTEST = 8  # a shorter value would also match ordinary words
_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?:_|$)"
    r"|(?:^|_)(?:PASS|AUTH|AUTHORIZATION|PAT|COOKIE|DSN)(?:_|$)|._PWD$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


class Secrets:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._marks: dict[str, str] = {}  # a secret, and what stands in its place
        self.learn(env)

    def learn(self, env: Mapping[str, str]) -> None:
        marks = dict(self._marks)  # replaced whole, since other threads read it
        for name, value in env.items():
            found = _URL_PASSWORD.findall(value)
            if _SECRET_NAME.search(name) and not (value[:1] == "/" and os.path.exists(value)):
                # In a patch, the lines of a key don't follow each other.
                found = [value.strip(), *map(str.strip, value.splitlines())]
            for secret in found:
                for form in (secret, json.dumps(secret)[1:-1]):
                    if len(form) >= _SHORTEST and form not in marks:
                        twins = sum(m.startswith(f"[redacted:{name}") for m in marks.values())
                        marks[form] = f"[redacted:{name}{'+' * twins}]"
        self._marks = dict(sorted(marks.items(), key=lambda item: -len(item[0])))

    def hide(self, text: str, hidden: set[str] | None = None) -> str:
        """Puts a mark in the place of each secret, and adds those that it found to `hidden`."""
        for secret, mark in self._marks.items():
            if secret in text:
                text = text.replace(secret, mark)
                if hidden is not None:
                    hidden.add(secret)
        return text

    def hide_pieces(self, text: str) -> str:
        """Hides secrets, and also either end of one, which cutting a message short can leave."""
        text = self.hide(text)
        for secret, mark in self._marks.items():
            for size in range(len(secret) - 1, _SHORTEST - 1, -1):
                text = text.replace(f"{secret[:size]}...", f"{mark}...")
                if text.startswith(secret[-size:]):
                    text = mark + text[size:]
        return text

    def names_in(self, env: Mapping[str, str]) -> tuple[str, ...]:
        """The variables that hold a secret."""
        marks = {mark.rstrip("+]") for mark in self._marks.values()}
        return tuple(name for name in env if f"[redacted:{name}" in marks)

    def hide_bytes(self, data: bytes) -> bytes:
        return self.hide(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def are_in(self, data: bytes) -> bool:
        forms = (data, data.replace(b"\0", b""))  # the latter for UTF-16
        return any(self.hide_bytes(form) != form for form in forms)

    def reveal(self, text: str, hidden: Collection[str]) -> str:
        """Undoes `hide`, for just those secrets: writing a mark must not fetch another."""
        for secret in hidden:
            text = text.replace(self._marks[secret], secret)
        return text

    def unfinished(self, text: str) -> int:
        """How much of the text's end could be the start of a secret."""
        longest = 0
        for secret in self._marks:
            start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
            while start != -1 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if start != -1:
                longest = max(longest, len(text) - start)
        return longest

    def scrub(self, value: _T) -> _T:
        """An event, or any part of one, as it may be stored."""
        result: Any = value
        if isinstance(value, str):
            # A lone surrogate, as from an undecodable file name, can't be written as JSON.
            result = self.hide(
                value if value.isascii() else value.encode(errors="replace").decode()
            )
        elif isinstance(value, Struct):
            for name in _text_fields(type(value)):
                if (old := getattr(value, name)) and (new := self.scrub(old)) is not old:
                    result = structs.replace(result, **{name: new})
        elif isinstance(value, dict):
            result = {self.scrub(key): self.scrub(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            result = type(value)(map(self.scrub, value))
        return result  # type: ignore[no-any-return]


@cache
def _text_fields(event: type[Struct]) -> tuple[str, ...]:
    """The fields that may hold a secret: all but numbers, fixed words and `Verbatim` ones."""
    hints = get_type_hints(event, include_extras=True)
    return tuple(
        name
        for name in event.__struct_fields__
        if hints[name] not in (bool, int, float, int | None, float | None)
        and get_origin(hints[name]) is not Literal
        and VERBATIM not in getattr(hints[name], "__metadata__", ())
    )
