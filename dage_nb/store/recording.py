"""A shared run's agents and people, as `recording/recording.json` holds them.

Field names are the format (docs/sharing.md): add fields with defaults, and never rename one.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from dage_nb.engine.events import Decision, NodeStatus
from dage_nb.flow.problems import FlowError, Place

FORMAT, VERSION = "dage-recording", 1
NOTEBOOK, FILES, RECORDING = "replay.ipynb", "files", "recording"
_INDEX = "recording.json"
_LARGEST_BYTES = 256 << 20

# One plain name, so that a recording can't have a file from elsewhere read.
PatchName = Annotated[str, Meta(pattern=r"\A[0-9A-Za-z_-]+\.patch\Z", max_length=100)]


class Attempt(Struct, kw_only=True, omit_defaults=True, eq=False):
    """One try of an agent."""

    node: str
    helps: str | None = None  # the node that it repairs, judges, replans or annotates for
    prompt: str  # a digest of the prompt
    written: str  # a digest of what people wrote for it, without what other nodes gave
    outcome: Literal["answered", "failed", "cancelled"]
    answer: str = ""
    reason: str = ""
    error: str = ""
    files: tuple[str, ...] = ()
    patch: PatchName | None = None
    later: PatchName | None = None  # what else changed those files before the shared run began
    began: int  # with `ended`, its place in the order of all attempts' beginnings and ends
    ended: int


class Answer(Struct, omit_defaults=True):
    """A person's answer to an approval or a replan."""

    node: str
    question: str  # a digest of the node's prompt, as written
    decision: Decision
    note: str = ""


class _Header(Struct):
    format: str
    version: int


class Recording(_Header, kw_only=True):
    run: str
    git: bool = False  # whether the workspace was a repository
    only: tuple[str, ...] = ()
    variables: dict[str, Any] = {}
    imports: dict[str, str] = {}  # a variable's `module` or `module:name`
    missing: dict[str, str] = {}  # why a variable that the flow reads is in neither
    notes: list[str] = []
    statuses: dict[str, NodeStatus]
    attempts: list[Attempt] = []
    answers: list[Answer] = []


def write_recording(folder: Path, recording: Recording, patches: dict[str, bytes]) -> None:
    (folder / RECORDING).mkdir()
    index = msgspec.json.format(msgspec.json.encode(recording)) + b"\n"
    for name, data in {_INDEX: index, **patches}.items():
        (folder / RECORDING / name).write_bytes(data)


def read_recording(folder: Path) -> tuple[Recording, dict[str, bytes]]:
    """Reads a shared folder's recording, and its patches by name. Raises FlowError."""
    path = folder / RECORDING / _INDEX
    if not path.exists():
        message = f"it holds no {RECORDING}/{_INDEX}. Name a folder that `share` wrote."
        raise FlowError(message, Place(str(folder)))
    data = _read(folder, _INDEX)
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format != FORMAT or not 1 <= header.version <= VERSION:
            message = f"this is {header.format} version {header.version}, and this dage-nb reads"
            fix = f"{FORMAT} up to version {VERSION}. Install the wheel in its binder/ folder."
            raise FlowError(f"{message} {fix}", Place(str(path)))
        recording = msgspec.json.decode(data, type=Recording)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FlowError(
            f"it is damaged ({error}). Share the run again.", Place(str(path))
        ) from None
    names = {name for one in recording.attempts for name in (one.patch, one.later) if name}
    return recording, {name: _read(folder, name) for name in names}


def _read(folder: Path, name: str) -> bytes:
    path = folder / RECORDING / name
    try:
        if path.resolve().parent != folder.resolve() / RECORDING or not path.is_file():
            problem = "it is missing, or no plain file of the shared folder."
        elif path.stat().st_size > _LARGEST_BYTES:
            problem = f"it is over {_LARGEST_BYTES >> 20} MB, the limit for a recording's file."
        else:
            return path.read_bytes()
    except (OSError, RuntimeError) as error:  # the latter for a loop of links
        problem = f"it can't be read: {error}"
    raise FlowError(problem, Place(str(path)))
