"""Keeps secrets out of all that is stored or shown."""

import json
import os
import re
import threading
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_origin, get_type_hints

from msgspec import Struct, structs

from dage_nb.engine.events import VERBATIM
from dage_nb.store import secret_sources as sources

_T = TypeVar("_T")

_SHORTEST = 8  # a shorter value would also match ordinary words
_SHORTEST_CUT = 12  # fewer are little more than the prefix that all of a provider's keys have
_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?:_|$)"
    r"|(?:^|_)(?:PASS|AUTH|AUTHORIZATION|PAT|COOKIE|DSN)(?:_|$)|._PWD$",
    re.IGNORECASE,
)
_MARK = "[redacted:"
# The dict behind os.environ. Comparing it takes a hundredth of the time that reading that does.
_ENVIRONMENT: dict[bytes, bytes] = vars(os.environ)["_data"]


class Secrets:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._marks: dict[str, str] = {}  # a secret, and what stands in its place
        self._cut_marks: dict[str, str] = {}  # the same for the starts of secrets, as they are met
        self._environment: dict[bytes, bytes] | None = None  # as last seen, if it is followed
        self._lock = threading.Lock()
        self.learn(env)

    @classmethod
    def around(cls, folder: Path, variables: Mapping[str, object] | None = None) -> Self:
        """Knows the secrets of the environment as it changes, of `.env` files and of variables."""
        secrets = cls({})
        secrets._environment = {}
        secrets._follow_environment()
        for path in sources.env_files_near(folder):
            secrets.learn_file(path)
        secrets.learn_variables(variables or {})
        return secrets

    def learn(self, env: Mapping[str, str]) -> None:
        self.add((name, one) for name, value in env.items() for one in _secrets_of(name, value))

    def learn_file(self, path: Path) -> None:
        """Reads a `.env` file, where a value that looks like a key counts under any name."""
        for name, value in sources.read_env_file(path):
            is_key = sources.looks_random(value) and not os.path.exists(value)
            self.add((name, one) for one in _secrets_of(name, value) or [value] * is_key)

    def learn_variables(self, variables: Mapping[str, object]) -> None:
        self.add(sources.in_variables(variables))

    def add(self, secrets: Iterable[sources.Named]) -> None:
        # In a patch, the lines of a key don't follow each other.
        parts = [
            (name, part.strip())
            for name, secret in secrets
            if not secret.startswith(_MARK)  # which stands in for the secret in a replay
            for part in (secret, *secret.splitlines())
        ]
        if not parts:
            return
        with self._lock:
            marks = dict(self._marks)  # replaced whole, since other threads read it
            for name, part in parts:
                for form in (part, json.dumps(part)[1:-1]):
                    if len(form) >= _SHORTEST and form not in marks:
                        twins = sum(m.startswith(f"{_MARK}{name}") for m in marks.values())
                        marks[form] = f"{_MARK}{name}{'+' * twins}]"
            self._marks = dict(sorted(marks.items(), key=lambda item: -len(item[0])))

    def hide(self, text: str, hidden: set[str] | None = None) -> str:
        """Puts a mark in the place of each secret, and adds those that it found to `hidden`."""
        if not text:
            return text
        if self._environment is not None and self._environment != _ENVIRONMENT:
            self._follow_environment()
        for secret, mark in self._marks.items():
            if secret[:_SHORTEST_CUT] in text:
                if hidden is not None and secret in text:
                    hidden.add(secret)
                text = self._hide_cut(text.replace(secret, mark), secret, hidden)
        return text

    def _follow_environment(self) -> None:
        seen = _ENVIRONMENT.copy()
        self.learn({os.fsdecode(name): os.fsdecode(value) for name, value in seen.items()})
        self._environment = seen

    def _hide_cut(self, text: str, secret: str, hidden: set[str] | None) -> str:
        """Hides the secret's start where an ellipsis ends it, as in a narrow column of a table."""
        if secret[:_SHORTEST_CUT] not in text:
            return text
        for size in range(len(secret) - 1, _SHORTEST_CUT - 1, -1):
            for piece in (f"{secret[:size]}...", f"{secret[:size]}…"):
                if piece in text:
                    mark = f"{self._marks[secret][:-1]}, {size} characters]{piece[size:]}"
                    text = text.replace(piece, self._cut_marks.setdefault(piece, mark))
                    if hidden is not None:
                        hidden.add(piece)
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

    def names_in(self, env: Iterable[str]) -> tuple[str, ...]:
        """Those of these variables that hold a secret."""
        marks = {mark.rstrip("+]") for mark in self._marks.values()}
        return tuple(name for name in env if f"{_MARK}{name}" in marks)

    def known(self) -> list[sources.Named]:
        """What another `Secrets` has to `add` in order to know the same."""
        return [(mark[len(_MARK) :].rstrip("+]"), secret) for secret, mark in self._marks.items()]

    def hide_bytes(self, data: bytes) -> bytes:
        return self.hide(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def are_in(self, data: bytes) -> bool:
        forms = (data, data.replace(b"\0", b""))  # the latter for UTF-16
        return any(self.hide_bytes(form) != form for form in forms)

    def reveal(self, text: str, hidden: Collection[str]) -> str:
        """Undoes `hide`, for just those secrets: writing a mark must not fetch another."""
        for secret in hidden:
            text = text.replace(self._marks.get(secret) or self._cut_marks[secret], secret)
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


def stand_in(name: str) -> str:
    """What stands in the place of this variable's secret."""
    return f"{_MARK}{name}]"


def _secrets_of(name: str, value: str) -> list[str]:
    """The secrets in an environment variable."""
    if _SECRET_NAME.search(name) and not (value[:1] == "/" and os.path.exists(value)):
        return [value]
    return sources.url_passwords(value)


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
