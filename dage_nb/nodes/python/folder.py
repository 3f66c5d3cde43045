"""Keeps one Python node's `os.chdir` from moving the others, which share the process's folder."""

import contextlib
import os
from collections.abc import Callable
from typing import Self

from dage_nb.flow.programs import Program
from dage_nb.nodes.python.owner import ipython


class Stay:
    """One attempt's time in the folder, as a context manager."""

    moved_to: str | None = None  # where it found itself, through no doing of its own
    had_company = False

    def __init__(self, leave: "Callable[[Stay], None]", program: Program) -> None:
        self._leave, self.program = leave, program

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._leave(self)


class SharedFolder:
    """The folder that the process was in when this was made."""

    def __init__(self) -> None:
        self._home = _current()
        self._stays: set[Stay] = set()
        self._newest: Stay | None = None

    def kept(self, program: Program) -> Stay:
        stay = Stay(self._leave, program)
        if (folder := _current()) != self._home:
            stay.moved_to = folder
        self._stays.add(stay)
        self._newest, stay.had_company = stay, len(self._stays) > 1
        return stay

    def _leave(self, stay: Stay) -> None:
        self._stays.remove(stay)
        stay.had_company |= self._newest is not stay
        if (folder := _current()) != self._home:
            code = stay.program.code or getattr(stay.program.function, "__code__", None)
            self._come_back(stay, folder, bool(code and "chdir" in code.co_names))

    def _come_back(self, stay: Stay, folder: str, names_chdir: bool) -> None:
        shell = ipython()
        by_the_user = shell and folder in map(str, shell.user_ns.get("_dh", ())[-1:])  # by %cd
        if by_the_user or (stay.had_company and not names_chdir):
            stay.moved_to = folder
        # One that is still at work may have moved it, and count on that.
        if not by_the_user and (names_chdir or not self._stays):
            with contextlib.suppress(OSError):
                os.chdir(self._home)


def _current() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "a deleted folder"
