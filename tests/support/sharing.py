"""Shares a scratch project's last run, and replays it in this process with no agent at hand."""

import json
import os
from unittest.mock import patch

from dage_nb.launch.replay import FlowReplay
from dage_nb.launch.run import start
from dage_nb.runtime.options import Options
from dage_nb.sharing.folder import share
from dage_nb.sharing.subject import flow_subject


class SharedFolder:
    def __init__(self, project, name="shared", **options):
        self.path, self._outside = project.outside / name, project.outside
        self.notes = "\n".join(share(flow_subject(project.root), self.path, **options).notes)

    def replay(self, **options):
        return Replay(self.path, self._outside, **options)

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))

    def edit_cells(self, old, new):
        self.edit("replay.ipynb", old, new)

    def edit_recording(self, change):
        path = self.path / "recording/recording.json"
        recording = json.loads(path.read_text())
        change(recording)
        path.write_text(json.dumps(recording))

    def files(self):
        return contents(self.path / "files")

    def holding(self, text):
        """The files that hold it."""
        paths = (path for path in self.path.rglob("*") if path.is_file())
        return [path.name for path in paths if text.encode() in path.read_bytes()]


class Replay:
    def __init__(self, folder, temporary, **options):
        with (
            patch.dict(os.environ, DAGE_AGENT="command:/no/such/agent"),
            patch("tempfile.tempdir", str(temporary)),
        ):
            replay = FlowReplay(folder, Options(**options))
            self.root, self.run = replay.plan.root, start(replay.plan).wait()
        self.warnings = "\n".join(warning.message for warning in self.run._state.warnings)
        self.verdict = replay.verdict(self.run)
        differs = self.verdict.fails(strict=False)
        self.difference = (
            f"{self.verdict}\n{self.warnings}\n{self.run.report()}" if differs else None
        )

    def files(self):
        return contents(self.root)


def contents(folder):
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        str(name): (folder / name).read_bytes()
        for name in names
        if name.parts[0] not in (".git", ".dage")
    }


def replays_alike(project, *, results_differ=False, **options):
    """Asserts that a replay gives the run's statuses and files."""
    shared = SharedFolder(project)
    replay = shared.replay(**options)
    assert not replay.verdict.statuses, replay.difference
    assert bool(replay.verdict.results) == results_differ, replay.difference
    assert replay.files() == contents(project.root)
    return shared, replay
