"""What an attempt may not change, and what its check must pass without. All of it blocks."""

import contextlib
import os
import re

from dage_nb.changes.change_set import ChangeSet, Edit
from dage_nb.changes.ledger import Ledger
from dage_nb.control.gates.old_files import OldFiles, anywhere
from dage_nb.control.search.held_copy import Files
from dage_nb.flow.check_definition import scripts_of, tools_of
from dage_nb.flow.phrases import listed
from dage_nb.flow.references import Template
from dage_nb.runtime.globs import matches
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.workspace.states import FileState, printable

_LARGEST_READ_BYTES = 1 << 20
_SEED = re.compile(rb"((?:seed|random_state|default_rng|PRNGKey)\w*\W{1,8}(?:int *= *)?)\d+", re.I)


class OffLimits:
    def __init__(self, job: Job, files: Files) -> None:
        self._job, self._files, node = job, files, job.node
        resolver = self._resolver = Resolver(job)
        self._folder = os.path.relpath(resolver.folder(), job.root)
        self._protect = resolver.render_all(node.protect)
        self._may_change = resolver.render_all(node.may_change)
        self._of_metric, self._of_holdout = map(self._scripts, (node.metric, node.holdout))

    def named(self) -> list[str]:
        """What an agent is told to leave alone. It hears nothing of the holdout."""
        scripts = [path for path in self._of_metric if path in self._files]
        return [*sorted(self._unpermitted(scripts)), *self._protect]

    def offence(self, change: ChangeSet, step: ChangeSet) -> str | None:
        """Why the change is not measured, if so. `step` is its part that this attempt made."""
        closed = {*self._of_metric, *self._of_holdout}.intersection(change.files)
        closed.update(self._tests_of_metric(change))
        closed.update(matches(self._job.root, change.files, self._protect) if self._protect else ())
        if touched := self._unpermitted(sorted(closed)):
            names = listed([printable(path) for path in touched])
            return f"it changed {names}, which it may not. `may_change` would allow that"
        if step and all(map(self._is_only_a_seed, step.edits.values())):
            return "it changed only a random seed, which is no progress"
        return None

    def with_old_checks(self, change: ChangeSet, ledger: Ledger) -> ChangeSet | None:
        """The change without what it did to its check, if it did anything.

        `ledger` is that of a copy that holds the change.
        """
        if self._job.node.unprotected or not self._job.node.check:
            return None
        old = _BeforeAttempt(ledger, change.only(self._unpermitted(list(change.files))))
        command = self._relative(self._job.node.check)
        restoring = old.restoring(command, self._folder, (), allows_new=False)
        return change.then(restoring) if restoring else None

    def _tests_of_metric(self, change: ChangeSet) -> list[str]:
        """A metric may be a test runner's, such as the count of tests that pass."""
        node = self._job.node
        commands = () if node.unprotected else filter(None, (node.metric, node.holdout))
        tools = tools_of("\n".join(self._resolver.render_all(commands)), self._folder, self._text)
        return anywhere(
            change.files, [glob for one in tools for glob in (*one.tests, *one.settings)]
        )

    def _unpermitted(self, paths: list[str]) -> list[str]:
        allowed = matches(self._job.root, paths, self._may_change) if self._may_change else ()
        return [path for path in paths if path not in allowed]

    def _scripts(self, command: Template | None) -> set[str]:
        if not command or self._job.node.unprotected:
            return set()
        return scripts_of(self._relative(command), self._folder, self._text, self._files)

    def _relative(self, command: Template) -> str:
        return self._resolver.render(command).replace(f"{self._job.root}/", "./")

    def _text(self, path: str) -> str | None:
        with contextlib.suppress(OSError, ValueError), (self._job.root / path).open("rb") as file:
            return file.read(_LARGEST_READ_BYTES).decode(errors="replace")
        return None

    def _is_only_a_seed(self, edit: Edit) -> bool:
        states = [one for one in edit if one and one.is_stored and one.size < _LARGEST_READ_BYTES]
        if len(states) < 2:
            return False
        old, new = (self._job.workspace.store.read(one.content) for one in states)
        return old != new and _SEED.sub(rb"\1", old) == _SEED.sub(rb"\1", new)


class _BeforeAttempt(OldFiles):
    """An attempt is one change that has not landed, so the ledger knows nothing of it."""

    def __init__(self, ledger: Ledger, change: ChangeSet) -> None:
        super().__init__(ledger, dict.fromkeys(change.files, ()))
        self._change = change

    def _before(self, path: str, now: FileState | None) -> FileState | None:
        return self._change.edits[path].before

    def _existed(self, path: str) -> bool:
        return self._change.edits[path].before is not None
