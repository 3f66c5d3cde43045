"""Finds secrets outside the environment: in `.env` files, in Python values and in code."""

import contextlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path, PurePath

Named = tuple[str, str]  # a secret's name and its value

_ENV_FILE = re.compile(r"\.env.*|.+\.env", re.IGNORECASE)
_TEMPLATE = re.compile(r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist)(?:\.|$)", re.I)
_LARGEST_ENV_BYTES = 1 << 20
_MOST_ITEMS, _MOST_LEVELS = 200, 4  # settings are small, and data must not slow a run down

# In Python, `key` and `token` are everyday words. With those, the value has to look the part.
_SURE_NAME = re.compile(
    r"(?:api|access|private|secret|auth|bearer|licen[cs]e)[_ -]?(?:key|token)$"
    r"|(?:secret|password|passwd|passphrase|authorization)$",
    re.IGNORECASE,
)
_LIKELY_NAME = re.compile(r"[_ .-]key$|token$|credentials?$|^(?:auth|pwd|cookie)$", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+[0-9])(?=[0-9]*+[A-Za-z])[A-Za-z0-9]{16}")
_SCHEME = re.compile(r"^(?:bearer|basic|token) +", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_PLACEHOLDER = re.compile(r"[A-Z]+(?:_[A-Z]+)+|.*(?:\{.*\}|<.*>).*|\$.*|(?i:passw(?:or)?d)")
_ASSIGNED = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]++)["']?\]?(?:\s*:\s*str)?\s*[:=]\s*"""
    r"""(?P<quote>["'])(?P<value>[^"'\n]+)(?P=quote)"""
    r"|^%(?:set_)?env +(?P<variable>\w+)[= ] *(?P<setting>\S+)",
    re.MULTILINE,
)


def is_env_file(path: str) -> bool:
    """Whether it is a `.env` file of any sort, or lies in such a folder. A template is none."""
    parts = PurePath(path).parts
    return any(_ENV_FILE.fullmatch(part) and not _TEMPLATE.search(part) for part in parts)


def env_files_near(folder: Path) -> list[Path]:
    """Those in the folder, and each plain `.env` one level below it or anywhere above."""
    found = [f"{above}/.env" for above in folder.parents]
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                found.append(f"{entry.path}/.env")
            elif "env" in entry.name.lower() and is_env_file(entry.name):
                found.append(entry.path)
    return [Path(path) for path in sorted(found) if os.path.isfile(path)]


def read_env_file(path: Path) -> list[Named]:
    """Each variable that the file sets. A file or a line that can't be read sets none."""
    from dotenv.parser import parse_stream

    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = parse_stream(io.StringIO(file.read(_LARGEST_ENV_BYTES)))
    except OSError:
        return []
    return [(line.key, line.value) for line in lines if line.key and line.value]


def looks_random(value: str) -> bool:
    """Whether it is one word with a long run of letters and digits, as keys are."""
    return bool(_RANDOM_RUN.search(value)) and len(value.split()) == 1


def url_passwords(text: str) -> list[str]:
    return _URL_PASSWORD.findall(text) if "://" in text else []


def is_placeholder(value: str) -> bool:
    """Such as YOUR_KEY, <password> or a variable's name, which stand where a secret would."""
    return bool(_PLACEHOLDER.fullmatch(value))


def in_variables(variables: Mapping[str, object]) -> Iterator[Named]:
    """The secrets among a notebook's variables, and within its dicts and lists."""
    for name, value in list(variables.items()):
        if name[:1] != "_" and name not in ("In", "Out"):  # IPython's history
            yield from _within(name, value, _MOST_LEVELS)


def in_code(source: str) -> Iterator[Named]:
    """The secrets that are typed into a cell, as in `{"api_key": "…"}` or `%env API_KEY=…`."""
    for match in _ASSIGNED.finditer(source):
        name, value = match["name"] or match["variable"], match["value"] or match["setting"]
        yield from _in_text(name, value)


def _within(name: object, value: object, levels: int) -> Iterator[Named]:
    # By its exact type, since a proxy's `__class__` or a subclass's `items` may do any work.
    kind = type(value)
    items: Iterable[tuple[object, object]] = ()
    if kind is str and isinstance(name, str):
        yield from _in_text(name, str(value))
    elif issubclass(kind, dict) and isinstance(value, dict):
        items = list(islice(dict.items(value), _MOST_ITEMS))
    elif kind in (list, tuple) and isinstance(value, list | tuple):
        items = [(name, item) for item in value[:10]]
    for key, item in items if levels else ():
        yield from _within(key, item, levels - 1)


def _in_text(name: str, text: str) -> Iterator[Named]:
    if len(text) > 10_000:
        return
    found = url_passwords(text)
    is_sure = _SURE_NAME.search(name)
    if is_sure or _LIKELY_NAME.search(name):
        value = _SCHEME.sub("", text.strip())
        is_one_word = len(value.split()) == 1 or value.startswith("-----BEGIN")
        if looks_random(value) or (is_sure and is_one_word and not os.path.isfile(value)):
            found = [value]
    label = re.sub(r"[^\w-]", "_", name)
    yield from ((label, secret) for secret in found if not is_placeholder(secret))
