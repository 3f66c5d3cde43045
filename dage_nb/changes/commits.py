"""Commits given changes, and nothing of the user's along with them: on HEAD, or on a new branch."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dage_nb.changes.change_set import ChangeSet, Edit
from dage_nb.changes.drafts import Draft, drafting
from dage_nb.changes.hooks import HookChangedIndex, Hooks
from dage_nb.changes.layers import layers_of
from dage_nb.workspace.git import GitError, output_of
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import Snapshot, take_snapshot
from dage_nb.workspace.states import LARGEST_STORED_BYTES, printable
from dage_nb.workspace.store import Store

_UNDER_WAY = ("MERGE_HEAD", "rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class Commit(NamedTuple):
    id: str | None  # None when there was nothing to commit, or some would be left out
    left_out: tuple[str, ...]  # files whose change can't be told apart from another's


class Terms(NamedTuple):
    """How a commit respects the user."""

    branch: str  # the only one that it may go to, as `Repository.branch` gives it
    env: Mapping[str, str]  # for their hooks
    takes_edits: bool = False  # whether a hook may change what is committed


def require_branch(user: Repository, branch: str) -> None:
    if (now := user.branch()) != branch:
        then, now = (name.removeprefix("refs/heads/") for name in (branch, now))
        raise GitError(f"the run began on {then}, and you are now on {now}. Go back, and --resume")


def commit_changes(
    user: Repository, store: Store, changes: Iterable[ChangeSet], subject: str, terms: Terms
) -> Commit:
    """Commits all of the changes or none. Raises GitError, such as HookRefusal."""
    require_branch(user, terms.branch)
    if any((user.git_dir / name).exists() for name in _UNDER_WAY):
        raise GitError(
            "a merge, rebase or cherry-pick of yours is under way, so nothing is committed"
        )
    head = user.head()
    with drafting(user, store, head) as draft:
        old, tangled = draft.entries, set[str]()
        for layer in layers_of(changes):
            tangled.update(_apply(draft, _committable(user, layer, old)))
        changed = _differences(old, draft.entries)
        # A file in a submodule is for that repository to commit.
        submodules = tuple(f"{path}/" for path, entry in old.items() if entry.startswith("160000"))
        tangled |= {path for path in changed if f"{path}/".startswith(submodules)}
        # A declared output counts as a change though it is ignored, and may be a secret.
        unwanted = tangled | user.ignored([path for path in changed if path not in old])
        draft.update({path: old.get(path) for path in unwanted})
        uncommitted = _unlike_the_disk(draft, store, tangled)
        left_out = tuple(sorted(printable(user.from_root(path)) for path in uncommitted))
        if left_out or draft.entries == old:
            return Commit(None, left_out)
        verified = draft.entries
        message = Hooks(user, terms.env).before_commit(draft, subject)
        if draft.entries != verified and not terms.takes_edits:
            raise HookChangedIndex("one of your hooks changed what was to be committed")
        commit = draft.repository.commit(draft.tree(), head, message or subject, as_user=True)
        staged = _advanced_index(draft, old)
        draft.publish([commit, *(entry.split()[1] for entry in staged.values() if entry)])
    require_branch(user, terms.branch)  # a hook may take minutes
    user.set_entries(staged, None)
    user.git("update-ref", "-m", f"commit: {subject}", terms.branch, commit, head or "")
    return Commit(commit, left_out)


def keep_on_branch(
    user: Repository, store: Store, head: str | None, change: ChangeSet, node: str
) -> str:
    """Commits work that was not merged to a new branch, and returns its name."""
    return new_branch(user, _commit_aside(user, store, head, change, node), node)


def _commit_aside(
    user: Repository, store: Store, head: str | None, change: ChangeSet, node: str
) -> str:
    """A commit of just the change. One below it holds those files as the node found them."""
    edits = {user.from_top(path): edit for path, edit in change.edits.items()}
    with drafting(user, store, head) as draft:
        commit, old = head, draft.entries
        found = {path: Edit(None, edit.before) for path, edit in edits.items()}
        for subject, step in (
            (f"dage: the files as {node} found them", found),
            (f"dage: {node}", edits),
        ):
            ids = draft.cleaned({path: edit.after for path, edit in step.items()})
            draft.update(
                {path: None for path, edit in step.items() if not edit.after}
                | {p: f"{draft.mode_after(step[p], draft.entries.get(p))} {ids[p]}" for p in ids}
            )
            if step is edits or draft.entries != old:
                commit = draft.repository.commit(draft.tree(), commit, subject)
        assert commit
        draft.publish([commit])
    return commit


def new_branch(user: Repository, commit: str, node: str) -> str:
    """Points `dage-NODE` at the commit, with a number added if that name is taken."""
    words = re.sub(r"[/\[\]#@]+", "-", node).encode()[:150].decode(errors="ignore")
    stem = f"dage-{words.rstrip('-.')}"
    for name in itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2))):
        done = user.attempt("update-ref", f"refs/heads/{name}", commit, "")  # only if new
        if not done.returncode or b"exists" not in done.stderr:
            output_of(done)
            break
    return name


def _committable(user: Repository, change: ChangeSet, head: Mapping[str, str]) -> dict[str, Edit]:
    """Leaves out files outside the workspace, and new huge ones that a command left in place."""
    edits = {user.from_top(p): e for p, e in change.edits.items() if not p.startswith("../")}
    new = [path for path in edits if path not in head]
    huge = {
        path
        for path in new
        if (after := edits[path].after)
        and not after.is_stored
        and after.size > LARGEST_STORED_BYTES
    }
    return {path: edits[path] for path in edits.keys() - huge - user.ignored(new)}


def _apply(draft: Draft, edits: Mapping[str, Edit]) -> list[str]:
    """Merges what it can into the draft, and returns the paths that it couldn't."""
    if not edits:
        return []
    before = draft.cleaned({path: edit.before for path, edit in edits.items()})
    after = draft.cleaned({path: edit.after for path, edit in edits.items()})
    entries: dict[str, str | None] = {}
    for path, edit in edits.items():
        if (edit.before and path not in before) or (edit.after and path not in after):
            continue
        entry = draft.entries.get(path)
        blob = _merged(draft, path, before.get(path), entry and entry.split()[1], after.get(path))
        if blob != "":
            entries[path] = blob and (
                f"{draft.mode_after(edit, entry)} {blob}" if edit.after else entry
            )
    draft.update(dict(sorted(entries.items(), key=lambda item: item[1] is not None)))
    return [path for path in edits if path not in entries]


def _merged(
    draft: Draft, path: str, base: str | None, ours: str | None, theirs: str | None
) -> str | None:
    """A blob's id, None for no file, or an empty text for a conflict."""
    if ours in (base, theirs) or base == theirs:
        return theirs if ours == base else ours
    return (base and ours and theirs and draft.merged(path, base, ours, theirs)) or ""


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> set[str]:
    return {path for path, _ in old.items() ^ new.items()}


def _unlike_the_disk(draft: Draft, store: Store, paths: set[str]) -> list[str]:
    """Those of the paths whose files aren't as in the draft. The others were committed before."""
    if not paths:
        return []
    states = take_snapshot(store, draft.repository.top, paths, Snapshot()).states
    ids = draft.cleaned({path: states.get(path) for path in paths})
    drafted = {path: draft.entries[path].split()[1] for path in paths if path in draft.entries}
    return [path for path in paths if ids.get(path) != drafted.get(path)]


def _advanced_index(draft: Draft, old: Mapping[str, str]) -> dict[str, str | None]:
    """The entries that keep the commit from showing as staged for reverting.

    What the user staged stays staged.
    """
    staged, moved = draft.repository.entries(None), dict[str, str | None]()
    for path in sorted(_differences(old, draft.entries), key=draft.entries.__contains__):
        base, ours, theirs = old.get(path), staged.get(path), draft.entries.get(path)
        if ours == base:
            moved[path] = theirs
        elif base and ours and theirs:
            modes, ids = zip(base.split(), ours.split(), theirs.split(), strict=True)
            if blob := _merged(draft, path, *ids):
                moved[path] = f"{modes[2] if modes[0] == modes[1] else modes[1]} {blob}"
    return moved
