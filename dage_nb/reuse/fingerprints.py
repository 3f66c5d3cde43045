"""Digests that change when a value or a file does. Nothing is pickled."""

import datetime as dt
import hashlib
import math
import os
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any
from uuid import UUID

from dage_nb.data.contents import content_digest
from dage_nb.data.shapes import library_of, shape_of
from dage_nb.flow.names_read import globals_read

_MOST_VALUES = 200_000
_SCALARS = (str, int, float, bool, bytes, range, complex, type(None), type(...))
# The repr of each of these says all that there is to it.
_CELLS = (dt.date, dt.time, dt.datetime, dt.timedelta, Decimal, UUID)
_PANDAS_CELLS = ("Timestamp", "Timedelta", "Period", "Interval", "NAType", "NaTType")


class Opaque(Exception):
    """There is no telling whether a value of this type has changed."""


def digest(text: str | bytes) -> str:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def fingerprint(value: object) -> str:
    """Digests plain data, tables, arrays, and the user's functions with all that they read.

    Raises Opaque.
    """
    if type(value) is str:
        return digest(value)
    if type(value) is FunctionType and _reads_nothing(value):
        return _of_code(value.__code__)
    words: list[str] = []
    stack, seen = [value], set[int]()
    while stack:
        item = stack.pop()
        if len(words) + len(stack) > _MOST_VALUES:
            raise Opaque("too large to compare")
        if type(item) in _SCALARS or isinstance(item, os.PathLike):
            words.append(hex(item) if type(item) is int else repr(item))
        elif isinstance(item, dict | list | tuple | set | frozenset):
            words.append(f"{type(item).__name__} of {len(item)}")
            if isinstance(item, dict):
                stack += [*item, *item.values()]
            else:
                stack += item if isinstance(item, list | tuple) else sorted(item, key=repr)
        elif isinstance(item, FunctionType) and (item is value or item.__module__ == "__main__"):
            words.append("function")
            stack += _what_it_reads(item) if id(item) not in seen else ()
            seen.add(id(item))
        elif isinstance(item, CodeType):
            words.append(_of_code(item))
        else:
            words.append(_of_data(item) or _imported_name(item))
    return digest("\0".join(words))


def _of_data(item: Any) -> str | None:
    """Digests a table, a series, an array or one of their cells. None for anything else."""
    cls, library = type(item), library_of(type(item))
    if shape_of(item):
        return content_digest(item, fingerprint)
    if cls in _CELLS or (library == "pandas" and cls.__name__ in _PANDAS_CELLS):
        return f"{item!r} {getattr(item, 'unit', '')}"
    if library == "numpy" and getattr(item, "ndim", None) == 0:
        return "scalar " + content_digest(item.__array__(), fingerprint)
    return None


def _reads_nothing(function: FunctionType) -> bool:
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return False
    return function.__globals__.keys().isdisjoint(globals_read(function.__code__))


@lru_cache(maxsize=1024)
def _of_code(code: CodeType) -> str:
    return fingerprint((code.co_code, code.co_consts, code.co_names, code.co_varnames))


def _what_it_reads(function: FunctionType) -> list[object]:
    names = sorted(function.__globals__.keys() & globals_read(function.__code__))
    try:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        raise Opaque("a function whose variables aren't all set") from None
    used = {name: function.__globals__[name] for name in names}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used]


def _imported_name(item: object) -> str:
    if isinstance(item, ModuleType):
        return item.__name__
    is_bound = not isinstance(getattr(item, "__self__", None), ModuleType | None)
    if isinstance(item, type | FunctionType | BuiltinFunctionType) and not is_bound:
        if item.__module__ != "__main__" and "<locals>" not in item.__qualname__:
            return f"{item.__module__}.{item.__qualname__}"
    raise Opaque(f"of type {type(item).__name__}")


def is_json(value: object) -> bool:
    """Whether JSON gives back an equal value, of the very same types."""
    stack, count = [(value, 0)], 0
    while stack:
        item, depth = stack.pop()
        if (count := count + 1) > _MOST_VALUES or depth > 100:
            return False
        if type(item) is list:
            stack += [(inner, depth + 1) for inner in item]
        elif type(item) is dict and all(type(key) is str for key in item):
            stack += [(inner, depth + 1) for inner in item.values()]
        elif not (
            item is None
            or type(item) in (str, bool)
            or (type(item) is int and abs(item) < 1 << 63)
            or (type(item) is float and math.isfinite(item))
        ):
            return False
    return True
