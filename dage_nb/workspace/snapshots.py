"""A working tree as it stands, as a git tree."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from dage_nb.workspace.git import GitError, MergeConflict, listing_of, names_in, output_of, run_git
from dage_nb.workspace.repository import ABSENT, Repository

LARGEST_UNTRACKED_BYTES = 50 << 20  # more is data, which would swell the user's repository
MOST_PRIVATE_FILES = 20_000
MOST_PRIVATE_BYTES = 500 << 20
_PRIVATE_SECONDS = 10

_NEVER = (".dage", ".ipynb_checkpoints", "__pycache__")
_ENVIRONMENTS = (".venv", "venv", "node_modules")
_UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard", *(f"-x{name}" for name in _NEVER))
_UNWATCHED = re.compile(rb"\0(?:. (160000)|[a-zS] [0-9]+) \w+ [0-9]\t([^\0]+)")
_REFUSAL = re.compile(rb"not uptodate|would be (overwritten|removed)|would lose")


def private_repository(root: Path, state: Path) -> Repository:
    """Tracks a folder that is in no repository, and leaves nothing in it but `.dage/`."""
    repository = Repository(root, state / "snapshots", private=True)
    exclude = repository.git_dir / "info" / "exclude"
    if not exclude.exists():
        run_git(state, "init", "--quiet", "--bare", "--template=", repository.git_dir)
        repository.git("config", "core.autocrlf", "false")
        exclude.parent.mkdir(exist_ok=True)
        exclude.write_text("\n".join((*_ENVIRONMENTS, ".env", ".env.*", ".*_cache", "")))
    return repository


@contextlib.contextmanager
def staged(
    repository: Repository,
    include: Sequence[str] = (),
    *,
    start: Path | None = None,
    links: Sequence[str] = (),
) -> Iterator[Path]:
    """A scratch index that holds the working tree. `include` globs count though ignored."""
    own = repository.git_dir / "index"
    with repository.scratch_index(start or own) as index:
        if not start and not repository.private:
            _watch_everything(repository, index)
        new = _untracked(repository, index, links if start else ())
        modified = names_in(repository.git("ls-files", "-z", "--modified", index=index))
        _add(repository, index, [*new, *modified])
        if repository.private and index.exists():  # so that next time less is read
            os.replace(shutil.copy2(index, own.with_suffix(".new")), own)
        _add(repository, index, included(repository, include))
        yield index


def snapshot(
    repository: Repository,
    include: Sequence[str] = (),
    *,
    start: Path | None = None,
    links: Sequence[str] = (),
) -> str:
    with staged(repository, include, start=start, links=links) as index:
        return repository.line("write-tree", index=index)


def left_out_of(repository: Repository, index: Path) -> set[str]:
    """The files and whole folders on disk that a `staged` index lacks."""
    ignored = repository.git(*_UNTRACKED, "--ignored", "--directory", index=index)
    too_large = repository.git(*_UNTRACKED, index=index)
    # That lists a folder of nothing but ignored files too, though a new one there would count.
    return repository.ignored([name.rstrip("/") for name in names_in(ignored)]) | {
        *names_in(too_large)
    }


def bring_in(repository: Repository, base: str, target: str, include: Sequence[str]) -> None:
    """Makes the change from `base` to `target` in the working tree as it is now.

    All of it or, with MergeConflict, none.
    """
    with staged(repository, include) as index:
        now = repository.line("write-tree", index=index)
        merged, conflicts = repository.merge(base, now, target)
        conflicts = conflicts or _in_the_way(repository, now, merged)
        if conflicts:
            raise MergeConflict([repository.from_root(path) for path in conflicts])
        # This refuses, before it writes anything, if a file has changed since it was staged.
        done = repository.attempt("read-tree", "-m", "-u", now, merged, index=index)
        if done.returncode and not _REFUSAL.search(done.stderr):  # such as a full disk, midway
            _add(repository, index, [one.path for one in repository.differences(now, merged)])
            partial = repository.line("write-tree", index=index)
            repository.attempt("read-tree", "-m", "-u", partial, now, index=index)
        output_of(done)


def _watch_everything(repository: Repository, index: Path) -> None:
    """Makes submodules plain folders, and has git look at files that it was told to overlook."""
    listing = repository.git("ls-files", "-z", "--stage", "-v", index=index)
    found = [(bool(link), os.fsdecode(name)) for link, name in _UNWATCHED.findall(b"\0" + listing)]
    overlooked = [name for link, name in found if not link and (repository.top / name).exists()]
    for flag, names in (
        ("--force-remove", [name for link, name in found if link]),
        ("--no-assume-unchanged", overlooked),
        ("--no-skip-worktree", overlooked),
    ):
        if names:
            stdin = listing_of(names)
            repository.git("update-index", flag, "-z", "--stdin", stdin=stdin, index=index)


def _in_the_way(repository: Repository, now: str, merged: str) -> list[str]:
    """Files that no snapshot holds, such as ignored ones, and that git would overwrite."""
    differences = repository.differences(now, merged)
    going = {repository.top / one.path for one in differences if one.new.startswith(ABSENT)}
    blocked = []
    for one in differences:
        if one.old.startswith(ABSENT):
            path = repository.top / one.path
            there = next(part for part in (path, *path.parents) if os.path.lexists(part))
            if there.is_symlink() or not there.is_dir():
                lost = {there}
            else:
                lost = {p for p in path.rglob("*") if not p.is_dir()} if there == path else set()
            if lost - going:
                blocked.append(one.path)
    return blocked


def _untracked(repository: Repository, index: Path, links: Sequence[str]) -> list[str]:
    timeout = _PRIVATE_SECONDS if repository.private else None
    pending = names_in(repository.git(*_UNTRACKED, index=index, timeout=timeout))
    linked = {os.path.normpath(repository.prefix + link) for link in links}
    files: dict[str, int] = {}
    while pending:
        name = pending.pop()
        if name.endswith("/"):  # a repository of its own, such as a cloned theme
            listing = run_git(repository.top / name, *_UNTRACKED, "--cached").stdout
            pending += [name + inner for inner in names_in(listing) if inner != "./"]
        elif (
            os.path.exists(f"{repository.top}/{name}/.git")
            and not (repository.top / name).is_symlink()
        ):
            pending.append(f"{name}/")  # a submodule of that one
        elif name not in linked and (size := _size(repository.top / name)) is not None:
            files[name] = size
        if repository.private and len(files) > MOST_PRIVATE_FILES:
            raise GitError(f"the folder has over {MOST_PRIVATE_FILES:,} files")
    if repository.private and sum(files.values()) > MOST_PRIVATE_BYTES:
        raise GitError(f"the folder holds over {MOST_PRIVATE_BYTES >> 20} MB")
    return list(files)


def _size(path: Path) -> int | None:
    """None for what is left out of snapshots."""
    try:
        size = path.lstat().st_size
    except OSError:  # deleted meanwhile
        return None
    is_readable = path.is_symlink() or (path.is_file() and os.access(path, os.R_OK))
    in_our_worktree = ".dage/worktrees/" in str(path)  # what an agent made there must not be lost
    return size if is_readable and (size <= LARGEST_UNTRACKED_BYTES or in_our_worktree) else None


def included(repository: Repository, patterns: Sequence[str]) -> list[str]:
    if not patterns:
        return []
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.NODIR
    skipped = [f"**/{name}/**" for name in (*_NEVER, *_ENVIRONMENTS, ".git")] + ["**/.git"]
    found = glob.glob(patterns, flags=flags, root_dir=repository.root, exclude=skipped)
    inside = (name for name in found if not name.startswith(("/", "../")))
    return [
        repository.prefix + name for name in inside if not (repository.root / name).is_symlink()
    ]


def _add(repository: Repository, index: Path, names: Sequence[str]) -> None:
    folders = {repository.top / os.path.dirname(name) for name in names}
    behind_links = {folder for folder in folders if folder.resolve() != folder}
    names = [name for name in names if repository.top / os.path.dirname(name) not in behind_links]
    if names:
        flags = ("--add", "--remove", "--replace", "-z", "--stdin")
        repository.git("update-index", *flags, stdin=listing_of(names), index=index)
