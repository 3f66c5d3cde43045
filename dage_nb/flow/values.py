"""Between values and text."""

import json
import re
from collections.abc import Mapping, Sequence

_WORDS = {"true": True, "false": False, "null": None}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")


def scalar(text: str) -> object:
    """An unquoted word's value. It has a type only if that type is spelt the same way back.

    So `3` and `true` are typed, while `3.10`, `010`, `no` and dates stay text.
    """
    if text in _WORDS:
        return _WORDS[text]
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        if str(number) == text:
            return number
    return text


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool | list | tuple | dict):
        try:
            return json.dumps(value, ensure_ascii=False, default=_plain)
        except (TypeError, ValueError):  # keys that JSON lacks, or a value that holds itself
            pass
    return str(value)


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's numbers and arrays


def follow(value: object, path: Sequence[str]) -> object:
    """Walks keys, list indexes and public attributes. Raises LookupError, which names the step."""
    for step in path:
        if isinstance(value, Mapping):
            if step not in value:
                known = ", ".join(map(str, list(value)[:10]))
                raise LookupError(f'there is no key "{step}" (it has: {known})')
            value = value[step]
        elif isinstance(value, list | tuple) and re.fullmatch(r"-?[0-9]{1,18}", step):
            if not -len(value) <= int(step) < len(value):
                raise LookupError(f"there is no item {step} in a list of {len(value)}")
            value = value[int(step)]
        elif type(value).__module__ != "builtins" and step[:1] != "_" and hasattr(value, step):
            value = getattr(value, step)
        else:
            raise LookupError(f'a value of type {type(value).__name__} has no "{step}"')
    return value
