"""Runs a shared folder in a scratch copy, with its agents answered from the recording.

    plan = prepare_replay(folder, options)
    run = start(plan, listeners).wait()  # as for any other plan
    check_replay(plan, run)  # in the place of `if not run.ok`

The run itself says how each node differs, as warnings. While it lasts, the process's folder is
the copy, for the sake of Python nodes.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec import structs

from dage_nb.flow.document import Document, Keys
from dage_nb.flow.problems import DageError, FlowError, Place
from dage_nb.formats.reading import read_file
from dage_nb.launch.plan import Plan, prepare
from dage_nb.launch.run import Run
from dage_nb.runtime.options import Options
from dage_nb.sharing.playback import Playback
from dage_nb.sharing.scratch import fill_scratch
from dage_nb.store.portable_paths import PortablePaths, in_values
from dage_nb.store.recording import FILES, NOTEBOOK, Recording, read_recording


class ReplayDiffers(DageError):
    """The replay ended otherwise than the recording. `run` is the replay."""

    def __init__(self, run: Run, names: list[str], root: Path) -> None:
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        message = f"the replay differs from the recording at {', '.join(names[:20])}{more}."
        super().__init__(f"{message} The files are in {root}")
        self.run = run


def prepare_replay(
    folder: str | os.PathLike[str], options: Options, own: Document | None = None
) -> Plan:
    """Makes the scratch copy, which is the plan's `root`. Raises FlowError.

    `own` is the calling notebook's flow. If that notebook is in the shared folder, its cells
    and its variables are replayed as they stand. Otherwise the folder's saved notebook is.
    """
    shared = Path(folder).expanduser()
    recording, patches = read_recording(shared)
    is_inside = bool(own and own.nodes) and shared.resolve() == Path.cwd()
    document = own if own and is_inside else read_file(shared / NOTEBOOK)
    root = Path(tempfile.mkdtemp(prefix="dage-replay-")).resolve()
    try:
        paths = PortablePaths(root)
        fill_scratch(shared / FILES, root, git=recording.git)
        variables = _variables(recording, paths, options.namespace if is_inside else None)
        options = structs.replace(
            options,
            only=tuple(name for name in recording.only if name in document.nodes),
            vars={"repo_dir": str(root)},
            repo_dir=None,
            flow=f"replay of {recording.run}",
            can_ask=False,
            cache_agents=False,
            namespace=variables,
        )
        playback = Playback(recording, patches, root)
        plan = prepare(_moved(document, paths, root), options, responder=playback)
    except BaseException:
        shutil.rmtree(root, ignore_errors=True)
        raise
    settings = plan.graph.settings
    if settings.auto_commit:
        settings.auto_commit = structs.replace(settings.auto_commit, push=False)
    return plan


def check_replay(plan: Plan, run: Run) -> str:
    """A sentence that says that the ended run matches the recording, or raises ReplayDiffers.

    A run that fails where the recorded one did matches it.
    """
    playback = plan.responder
    assert isinstance(playback, Playback)
    if differences := playback.differences(run._state):
        raise ReplayDiffers(run, list(differences), plan.root)
    failed = "" if run.ok else ", which failed too"
    return f"Each node ended as in the recording{failed}. The files are in {plan.root}"


def _moved(document: Document, paths: PortablePaths, root: Path) -> Document:
    moved = document.copy()
    moved.path = str(root / NOTEBOOK)
    for written in (moved.settings, moved.nodes):
        for key, value in written.items():
            if (revealed := in_values(paths.reveal, value)) != value:
                is_mapping = isinstance(revealed, dict)
                written[key] = Keys(revealed, written.place_of(key)) if is_mapping else revealed
    return moved


def _variables(
    recording: Recording, paths: PortablePaths, own: Mapping[str, Any] | None
) -> dict[str, Any]:
    variables = in_values(paths.reveal, recording.variables)
    for name, path in recording.imports.items():
        module, _, attribute = path.partition(":")
        try:
            if name not in (own or ()):
                imported = import_module(module)
                variables[name] = getattr(imported, attribute) if attribute else imported
        except Exception as error:
            message = f'the flow needs "{name}", from {module}: {error}. Install that first.'
            raise FlowError(message, Place("")) from None
    return {**variables, **(own or {})}
