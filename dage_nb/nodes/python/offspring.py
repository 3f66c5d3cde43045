"""Stand-ins that make the threads and subprocesses which a node starts its own."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from dage_nb.nodes.python.owner import OWNER, Owner, current_owner
from dage_nb.nodes.python.threads import Stopped

# Popen's first parameters, in their order.
_POPEN = "args bufsize executable stdin stdout stderr preexec_fn close_fds shell cwd env".split()  # noqa: SIM905
_placed: list[tuple[object, str, Any]] = []


def place_stand_ins() -> None:
    _place(threading.Thread, "start", _start)
    _place(ThreadPoolExecutor, "submit", _submit)
    _place(subprocess.Popen, "__init__", _popen)
    _place(os, "system", _system)


def remove_stand_ins() -> None:
    while _placed:
        holder, name, ours = _placed.pop()
        if getattr(holder, name) is ours:  # else another library has wrapped it since
            setattr(holder, name, ours.__wrapped__)


def _place(holder: object, name: str, stand_in: Callable[..., Any]) -> None:
    original = getattr(holder, name)

    @wraps(original)
    def placed(*args: Any, **options: Any) -> Any:
        return stand_in(original, *args, **options)

    setattr(holder, name, placed)
    _placed.append((holder, name, placed))


def _start(start: Callable[..., None], thread: threading.Thread) -> None:
    if owner := current_owner():
        run = thread.run

        def run_owned() -> None:
            vars(thread).pop("run", None)
            OWNER.set(owner)
            with suppress(Stopped):
                run()

        vars(thread)["run"] = run_owned
    start(thread)


def _submit(
    submit: Callable[..., Any], pool: object, task: Any, /, *args: Any, **options: Any
) -> Any:
    """A pool may serve several nodes, so a task goes by who submits it, not by its thread."""
    return submit(pool, _run_task, current_owner(), partial(task, *args, **options))


def _run_task(owner: Owner | None, task: Callable[[], Any]) -> Any:
    if owner and owner.subprocesses.stopped:
        raise Stopped
    token = OWNER.set(owner)
    try:
        return task()
    finally:
        OWNER.reset(token)


def _popen(init: Callable[..., None], popen: object, /, *args: Any, **options: Any) -> None:
    owner = OWNER.get()
    if owner is None or len(args) > len(_POPEN):
        return init(popen, *args, **options)
    options |= dict(zip(_POPEN[1:], args[1:], strict=False))
    with owner.subprocesses.starting() as inherited:
        pipes = {id(getattr(sys, name)): pipe for name, pipe in inherited.outputs.items()}
        for name, pipe in inherited.outputs.items():
            asked = options.get(name)
            options[name] = pipe if asked is None else pipes.get(id(asked), asked)
        env = os.environ if options.get("env") is None else options["env"]
        init(popen, *args[:1], **{**options, "env": {**env, **inherited.env}})


def _system(system: Callable[..., int], command: Any) -> int:
    if current_owner() is None:
        return system(command)
    code = subprocess.call(os.fspath(command), shell=True)
    return code << 8 if code >= 0 else -code  # as `wait` encodes it
