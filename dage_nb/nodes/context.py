"""What the nodes of one run share."""

import asyncio
import os
import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dage_nb.engine import events as ev
from dage_nb.engine.runner import Runner
from dage_nb.engine.state import RunState
from dage_nb.flow.model import Settings
from dage_nb.nodes.options import Options
from dage_nb.nodes.python.threads import Workers
from dage_nb.processes.spawn import Processes
from dage_nb.store.history import History
from dage_nb.store.secrets import Secrets

if TYPE_CHECKING:
    from dage_nb.nodes.cluster.cluster import Cluster
    from dage_nb.nodes.job import Job
    from dage_nb.workspace.workspace import Workspace


class RunContext:
    runner: Runner

    def __init__(
        self, root: Path, folder: Path, settings: Settings, options: Options, record: ev.Listener
    ) -> None:
        self.root, self.folder, self.id = root, folder, folder.name
        self.settings, self.options = settings, options
        self.env = dict(os.environ)
        self.secrets = Secrets(self.env)
        self.state = RunState()
        self.processes = Processes()
        self.workers = Workers()
        self.cluster: Cluster | None = None
        self.jobs: dict[str, Job] = {}
        self.forced: set[str] = set()  # by --from, with their descendants
        self.questions: dict[str, asyncio.Future[ev.NodeAnswered]] = {}
        self.discoveries: list[str] = []
        self.default_branch = ""  # looked up for the first node that refers to it
        self.replans = 0
        self.uncommitted: list[tuple[Job, bytes]] = []  # patches, in the order that they landed
        self.rechecked: list[Job] = []  # passed gates that run again after a repair
        self.revoked: dict[str, str] = {}  # for a node, the gate before it that a repair broke
        self.cleanups: list[Callable[[], object]] = []
        self._record = record
        self._warned: set[str] = set()

    def emit(self, event: ev.AnyEvent) -> None:
        """Call it on the run's loop."""
        event = self.secrets.scrub(event)
        self.state.apply(event)
        self._record(event)

    def warn(self, message: str, node: str | None = None) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.emit(ev.Warned(message, node))

    @cached_property
    def workspace(self) -> "Workspace":
        return self.workspace_at(self.root)

    def workspace_at(self, root: Path) -> "Workspace":
        from dage_nb.workspace.workspace import Workspace

        return Workspace(root, links=self.settings.worktree_links)

    @cached_property
    def bash(self) -> str:
        """Found once: a node's own PATH shouldn't choose it, and searching costs time."""
        return shutil.which("bash") or "/bin/bash"

    @cached_property
    def history(self) -> History:
        return History(self.root, self.options.flow, self.folder)

    def scratch_folder(self) -> Path:
        """A new private folder, for what may hold secrets. It is deleted with the run's end."""
        import tempfile

        return Path(tempfile.mkdtemp(dir=self._scratch))

    @cached_property
    def _scratch(self) -> str:
        import tempfile

        folder = os.path.realpath(tempfile.mkdtemp(prefix="dage-"))
        self.cleanups.append(lambda: shutil.rmtree(folder, ignore_errors=True))
        return folder

    async def close(self) -> None:
        if self.cluster:
            await self.cluster.close()
        await self.processes.close()
        self.workers.close()
        while self.cleanups:
            self.cleanups.pop()()
