"""Makes a worktree's files equal the user's, and links in those that are to be shared."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from dage_nb.workspace import bulk
from dage_nb.workspace.listing import NEVER
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import Snapshot, copy_unstored
from dage_nb.workspace.states import FileState, is_folder
from dage_nb.workspace.store import Store


def mirror(
    store: Store, user: Repository, folder: Path, wanted: Mapping[str, FileState], known: Snapshot
) -> Snapshot:
    """Leaves just the wanted files in the folder, and writes only those that aren't there.

    `known` is what the folder held when it was last looked at.
    """
    root = folder / user.prefix
    spared = [".git"] * (not user.private)
    kept = [*spared, *map(user.from_top, wanted)]
    is_empty = bulk.run(len(known.states), bulk.sweep, str(folder), kept) <= len(spared)
    root.mkdir(parents=True, exist_ok=True)
    names, was = list(wanted), known.states.get
    stamps = [known.stamps[name] if was(name) == wanted[name] else 0 for name in names]
    moved: dict[str, bulk.Status | None] = dict.fromkeys(names)
    if not is_empty:
        moved = bulk.run(len(names), bulk.look, str(root), names, stamps, store.now())
    for name in (name for name, status in moved.items() if status):
        (root / name).unlink()
    store.copy_out([(f"{root}/{name}", wanted[name]) for name in moved if wanted[name].is_stored])
    for name in (name for name in moved if not wanted[name].is_stored):
        copy_unstored(user.root / name, root / name, wanted[name])
    mirrored = Snapshot(dict(wanted), dict(zip(names, stamps, strict=True)))
    written = bulk.run(len(moved), bulk.look, str(root), [*moved], [0] * len(moved), store.now())
    for name, status in written.items():
        if not status:
            del mirrored.states[name], mirrored.stamps[name]
            continue
        mode, size, mtime, mirrored.stamps[name] = status
        state = FileState(wanted[name].content, mode, size)
        mirrored.states[name] = state if state.is_stored else FileState.by_time(mode, size, mtime)
    return mirrored


def matching_paths(root: Path, pattern: str) -> list[str]:
    """The files and folders that a `worktree_links` entry names, as it stands or as a glob."""
    pattern = os.path.normpath(pattern)
    if (root / pattern).exists():
        return [pattern]
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB
    skipped = [f"**/{name}{rest}" for name in (*NEVER, ".git") for rest in ("", "/**")]
    found = glob.glob(pattern, flags=flags, root_dir=root, exclude=skipped)
    return sorted(map(os.path.normpath, found))


def link(source: Path, root: Path, paths: Sequence[str]) -> Iterator[str]:
    """Links the paths into `root`, and yields each link's. Of a folder that is there, its rest."""
    for path in paths:
        target = root / path
        if os.path.isabs(path) or _is_behind_link(root, path):
            continue
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source / path)
            yield path
        elif is_folder(target) and (source / path).is_dir():
            inside = set(os.listdir(source / path)) - {*NEVER, ".git"}
            yield from link(source, root, [os.path.normpath(f"{path}/{name}") for name in inside])


def _is_behind_link(root: Path, path: str) -> bool:
    return any((root / folder).is_symlink() for folder in Path(path).parents)


def is_within(path: str, others: Collection[str]) -> bool:
    """Whether it is one of the others, or lies in one."""
    return path in others or any(str(folder) in others for folder in Path(path).parents)
