"""Puts a request to a back end: the notes file, and retries."""

import asyncio
import random
import shutil
from pathlib import Path

from dage_nb.agents.protocol import AgentError, Backend, Request

RETRY_DELAYS = (2.0, 10.0, 30.0)
_LARGEST_NOTES_BYTES = 64 << 20


async def ask(backend: Backend, request: Request) -> str:
    """The agent's notes if it wrote any, else its last message. Raises AgentError.

    When it is cancelled after a try has failed, that fault is the last line that it logs.
    """
    delays = iter(RETRY_DELAYS)
    fault = None
    while True:
        _clear(request.notes)  # a failed try's notes are not the answer
        try:
            message = await backend.run(request)
        except asyncio.CancelledError:
            if fault:
                request.reporter.log(f"\nan earlier try ended with: {fault}\n")
            raise
        except AgentError as error:
            fault, delay = error, next(delays, None)
            if not error.passing or delay is None:
                raise
            delay *= random.uniform(0.8, 1.2)  # agents that hit one rate limit spread out
            request.reporter.log(f"{error}; trying again in {delay:.0f}s\n")
            await asyncio.sleep(delay)
        else:
            return _read(request.notes) or message.strip()


def _clear(notes: Path) -> None:
    if notes.is_dir() and not notes.is_symlink():
        shutil.rmtree(notes)
    notes.unlink(missing_ok=True)
    notes.parent.mkdir(parents=True, exist_ok=True)


def _read(notes: Path) -> str:
    try:
        if notes.is_symlink() or not notes.is_file():
            return ""
        if notes.stat().st_size > _LARGEST_NOTES_BYTES:
            raise AgentError(
                f"the notes file {notes} is over {_LARGEST_NOTES_BYTES >> 20} MB. "
                "Have the agent write large results to the workspace."
            )
        return notes.read_bytes().decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise AgentError(f"can't read the notes file {notes}: {error.strerror}") from error
