"""Imports the workspace's modules again once they change, so that a gate judges today's files."""

import os
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import NamedTuple

_LIBRARIES = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (os.path.dirname(os.__file__), Path(__file__).parents[2])
)


class _Loaded(NamedTuple):
    spec: ModuleSpec
    path: str
    stamp: tuple[int, int] | None  # None if the file may have changed since it was imported


class Imports:
    """The modules of this process that came from a workspace."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._roots: set[str] = set()
        self._seen: set[str] = set()
        self._loaded: dict[str, _Loaded] = {}
        self._forgotten: set[str] = set()
        # A module that wasn't seen yet was imported after this time.
        self._looked: int | None = None
        self._count = 0  # of all modules, when they were last compared

    def look(self) -> None:
        """Notes new modules. Between cells, this shows that a file is older than its import."""
        with self._lock:
            self._note_new()

    def forget_outdated(self, root: Path) -> None:
        """Drops the workspace's modules if one has changed: any may hold what another defined."""
        here = f"{root}{os.sep}"
        with self._lock:
            self._roots.add(here)
            self._note_new()
            if not self._loaded:
                return
            roots = tuple(self._roots)
            ours = {name: one for name, one in self._loaded.items() if one.path.startswith(roots)}
            if not ours:
                return
            changed = [one for one in ours.values() if one.stamp != _stamp(one.path)]
            if not changed and all(one.path.startswith(here) for one in ours.values()):
                return
            for one in changed:
                # Bytecode is trusted if the source has the same size and second.
                with suppress(OSError):
                    os.unlink(one.spec.cached or "")
            for name, one in ours.items():
                if not getattr(one.spec, "_initializing", False):  # another node is importing it
                    self._forget(name)

    def current(self, value: object, names: Collection[str]) -> object:
        """Gives today's version of what a cell imported. `names` are those that the code uses."""
        if isinstance(value, ModuleType) and value.__name__ in self._forgotten:
            for name in tuple(self._forgotten):
                if name.startswith(f"{value.__name__}.") and name.rpartition(".")[2] in names:
                    import_module(name)
            return import_module(value.__name__)
        if isinstance(value, FunctionType | type) and value.__module__ in self._forgotten:
            is_top_level = value.__qualname__.isidentifier()
            return (
                getattr(import_module(value.__module__), value.__name__) if is_top_level else value
            )
        return value

    def _note_new(self) -> None:
        since, self._looked = self._looked or _process_start(), time.time_ns()
        if len(sys.modules) == self._count:  # comparing them all takes longer than a short node
            return
        modules = sys.modules.copy()
        self._count = len(modules)
        for name in modules.keys() - self._seen:
            self._seen.add(name)
            if name != "__main__" and (spec := _source_spec(modules[name])):
                path = os.path.realpath(spec.origin or "")
                stamp = _stamp(path)
                self._loaded[name] = _Loaded(spec, path, stamp if stamp[0] < since else None)

    def _forget(self, name: str) -> None:
        del self._loaded[name]
        self._count = 0
        while name:  # its packages hold it as an attribute
            sys.modules.pop(name, None)
            self._seen.discard(name)
            self._forgotten.add(name)
            name = name.rpartition(".")[0]


def _source_spec(module: object) -> ModuleSpec | None:
    """The spec of a source module. None if it is installed, also in the workspace's virtualenv."""
    try:
        spec: ModuleSpec = object.__getattribute__(module, "__spec__")  # wakes no lazy module
        origin = spec.origin or ""
    except AttributeError:
        return None
    installed = "/site-packages/" in origin or "/dist-packages/" in origin
    if installed or not origin.endswith(".py") or os.path.realpath(origin).startswith(_LIBRARIES):
        return None
    return spec


def _process_start() -> int:
    import psutil

    return int(psutil.Process().create_time() * 1e9)


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, -1
    return status.st_ctime_ns, status.st_size


IMPORTS = Imports()
