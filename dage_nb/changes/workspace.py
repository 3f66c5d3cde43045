"""The folder that a flow works in, as the run's event loop uses it."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

from dage_nb.changes.change_set import ChangeSet
from dage_nb.changes.checkout import Checkout
from dage_nb.changes.collecting import collect, is_worth_collecting
from dage_nb.changes.commits import Commit, Work, commit_changes
from dage_nb.changes.copies import Copy, slots
from dage_nb.changes.first_release import export_tree
from dage_nb.changes.in_place import InPlace, Start, look_before
from dage_nb.changes.landing import land
from dage_nb.changes.merging import merge
from dage_nb.flow.child_names import without_try
from dage_nb.workspace.contents import Wishes
from dage_nb.workspace.copy_folders import existing_homes, remove_if_empty
from dage_nb.workspace.git import GitError
from dage_nb.workspace.locks import gate_lock, to_its_end
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import copy_unstored, load_snapshot, save_snapshot
from dage_nb.workspace.states import LARGEST_STORED_BYTES
from dage_nb.workspace.store import Store

_P = ParamSpec("_P")
_T = TypeVar("_T")
_PUSH_SECONDS = 120
_FILES_ON_THE_LOOP = 200  # looking at fewer takes less time than handing over to a thread
_IN_STORE = "store:"  # the first release's snapshots begin with "git:" or "private:"


class Workspace:
    """The user's files, or a competing branch's copy of them."""

    def __init__(self, root: Path, *, warn: Callable[[str], object] | None = None) -> None:
        self.root, self._warn = Path(os.path.realpath(root)), warn
        self.store = Store(self.root)
        self._checkout = Checkout(self.root, self.store)
        self._last_start: Start | None = None
        self._slots: dict[str, str] = {}  # the one that each node had last
        self._looking = asyncio.Lock()
        self._too_large = False  # to track without a repository

    def inside(self, copy: Copy) -> "Workspace":
        """The copy as a workspace of its own, whose changes go to this one's store."""
        inner = Workspace(copy.path, warn=self._warn)
        inner.store = self.store
        inner._checkout = Checkout(inner.root, self.store, copy.start, copy.rules)
        return inner

    async def call(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Runs blocking work, such as a copy's method, to its end, and passes on warnings."""
        try:
            return await to_its_end(function, *args, **kwargs)
        finally:
            self._pass_on_notices()

    async def in_repository(self) -> bool:
        """Decided anew each time, since a flow may begin with `git init`."""
        return await self.call(self._checkout.find) is not None

    def begin_first_node(self) -> None:
        """Says that nothing has run since the run's first snapshot, which so can serve again."""
        self._checkout.vouch_for_last()

    async def default_branch(self) -> str:
        return await self.call(self._default_branch)

    def gate(self) -> AbstractAsyncContextManager[None]:
        """While any is held, in any process, no merge lands."""
        return gate_lock(self.root, merging=False)

    def merging(self) -> AbstractAsyncContextManager[None]:
        """Waits until no gate is held, and holds new ones back."""
        return gate_lock(self.root, merging=True)

    @contextlib.asynccontextmanager
    async def isolated(
        self, node: str, wishes: Wishes | None = None, *, slot: str | None = None
    ) -> AsyncIterator[Copy]:
        """Gives the node a copy. Work that is neither landed nor kept is discarded."""
        claimed: list[Copy] = []
        conversation = without_try(node)

        def prepare() -> None:
            claimed.append(Copy.claim(self._checkout, slots(slot, self._slots.get(conversation))))
            self._slots[conversation] = claimed[0].folder.name
            claimed[0].ready(node, wishes or Wishes())

        try:
            await self.call(prepare)
            yield claimed[0]
        except (GitError, OSError):
            for copy in claimed:
                copy.hold()
            raise
        finally:
            for copy in claimed:
                await self.call(copy.release)

    async def in_place(self, include: Sequence[str] = ()) -> InPlace | None:
        """Begins to follow the files. None if they can't be tracked."""
        async with self._looking:  # or each of a map's first items would take a snapshot
            start = self._last_start
            if include or not start or not await self._is_still(start):
                # A second node makes it likely that more follow, as in a map.
                to_share = not include and start is not None
                look = partial(look_before, self._checkout, include=include, to_share=to_share)
                start = self._last_start = await self.call(self._tracking, look)
        return InPlace(self._checkout, start, include) if start else None

    async def _is_still(self, start: Start) -> bool:
        if not start.stillness:
            return False
        is_small = len(start.states) < _FILES_ON_THE_LOOP
        return start.stillness.lasts() if is_small else await self.call(start.stillness.lasts)

    async def preview(self, *changes: ChangeSet) -> ChangeSet:
        """What `land` would do to the files, which stay as they are."""
        return await self.call(self._locked, lambda: merge(self.store, self.root, changes))

    async def land(self, *changes: ChangeSet, proof: Path | None = None) -> ChangeSet:
        """Merges the changes into the files, all or none, and returns what that did to them.

        Raises GitError, such as MergeConflict.
        """

        def write() -> ChangeSet:
            self._checkout.outdate_last()
            return land(self.store, self.root, changes, proof=proof)

        async with self.merging():
            return await self.call(self._locked, write)

    async def commit(self, works: Sequence[Work], subject: str) -> Commit:
        return await self.call(
            self._locked, lambda: commit_changes(self._repository(), self.store, works, subject)
        )

    async def push(self) -> None:
        await self.call(lambda: self._repository().git("push", as_user=True, timeout=_PUSH_SECONDS))

    async def snapshot(self, *, light: bool = False) -> str | None:
        """The files as they stand, as an id for `export`. None if they can't be tracked.

        A `light` one can give its large files only for as long as they stay as they are.
        """
        look = self._checkout.light_snapshot if light else self._checkout.snapshot

        def take(rules: Repository) -> str:
            with self._checkout.locked():
                return _IN_STORE + save_snapshot(self.store, look(rules).states)

        return await self.call(self._tracking, take)

    async def export(
        self, snapshot: str, into: Path, too_large: Callable[[str], object] = lambda _: None
    ) -> list[str]:
        """Writes the snapshot's files, and returns their paths. `too_large` hears of the others."""
        names, lacking = await self.call(self._export, snapshot, into)
        for name in lacking:
            too_large(name)
        return names

    async def recover(self) -> None:
        """Finishes or takes back a landing that a kill interrupted."""
        await self.call(self._locked, lambda: None)

    def recover_now(self) -> None:
        """The same as `recover`, for a caller with no event loop."""
        self._locked(lambda: None)
        self._pass_on_notices()

    def prune(self) -> list[str]:
        """Removes the idle copies, and returns their slots. Branches stay. Blocks."""
        removed = []
        for home in existing_homes(self.root):
            for claim in sorted(home.glob("*.claim")):
                if copy := Copy.take(self._checkout, self._checkout.rules(), claim.with_suffix("")):
                    copy.remove()
                    removed.append(claim.stem)
            remove_if_empty(home)
        self._pass_on_notices()
        return removed

    def free(self, kept: Callable[[], Iterable[str] | None], *, lazily: bool = False) -> None:
        """Empties the store of all but what `kept` names, unless that returns None. Blocks."""
        if self.store.path.is_dir() and (not lazily or is_worth_collecting(self.store)):
            with self._checkout.locked():
                if (names := kept()) is not None:
                    collect(self.store, (name.removeprefix(_IN_STORE) for name in names))
        self._pass_on_notices()

    def _pass_on_notices(self) -> None:
        while self._warn and self._checkout.notices:
            self._warn(self._checkout.notices.pop(0))

    def _locked(self, work: Callable[[], _T]) -> _T:
        with self._checkout.locked():
            return work()

    def _repository(self) -> Repository:
        if repository := self._checkout.find():
            return repository
        raise GitError(f"{self.root} is not in a git repository")

    def _default_branch(self) -> str:
        if repository := self._checkout.find():
            for ref in ("refs/remotes/origin/HEAD", "HEAD"):
                if name := repository.attempt("symbolic-ref", "--quiet", "--short", ref).stdout:
                    return os.fsdecode(name).strip().removeprefix("origin/")
        return "main"

    def _tracking(self, begin: Callable[[Repository], _T]) -> _T | None:
        rules = self._checkout.rules()
        try:
            return None if rules.private and self._too_large else begin(rules)
        except GitError:  # or git is missing
            if not rules.private:
                raise
            self._too_large = True
            return None

    def _export(self, snapshot: str, into: Path) -> tuple[list[str], list[str]]:
        into.mkdir(parents=True, exist_ok=True)
        if not snapshot.startswith(_IN_STORE):
            return export_tree(self.root, self._checkout.find(), snapshot, into), []
        states = load_snapshot(self.store, snapshot.removeprefix(_IN_STORE))
        self.store.copy_out([(into / name, one) for name, one in states.items() if one.is_stored])
        lacking = {
            name
            for name, one in states.items()
            if not one.is_stored
            and (
                one.size > LARGEST_STORED_BYTES
                or not copy_unstored(self.root / name, into / name, one)
            )
        }
        return sorted(states.keys() - lacking), sorted(lacking)
