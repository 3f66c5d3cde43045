"""Trees, commits and merges, made without touching a working tree or the user's index."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dage_nb.workspace.git import GitError, git_problem, listing_of, names_in, output_of, run_git

_OUR_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "dage-nb"), ("EMAIL", "dage-nb@localhost"))
}
ABSENT = "000000"


class Difference(NamedTuple):
    """One path, from the top of the repository. Each side is "MODE ID"."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Repository:
    top: Path  # of the working tree
    git_dir: Path
    prefix: str = ""  # from there to the workspace, with a closing slash
    private: bool = False  # ours, for a workspace that is in no repository

    @classmethod
    def find(cls, folder: Path) -> "Repository | None":
        """None too if the folder is one that its repository ignores."""
        if not any((above / ".git").exists() for above in (folder, *folder.parents)):
            return None
        done = run_git(
            folder, "rev-parse", "--show-toplevel", "--absolute-git-dir", "--show-prefix"
        )
        if done.returncode and b"not a git repository" in done.stderr:
            return None
        top, git_dir, prefix = os.fsdecode(output_of(done)).split("\n")[:3]
        if prefix and not run_git(folder, "check-ignore", "--quiet", ".").returncode:
            return None
        return cls(Path(top), Path(git_dir), prefix)

    @property
    def root(self) -> Path:
        return self.top / self.prefix

    def attempt(
        self, *arguments: str | Path, index: Path | None = None, **options: Any
    ) -> subprocess.CompletedProcess[bytes]:
        # Named outright: if its .git were deleted, git would find the user's repository above.
        env = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.top)}
        env |= {"GIT_INDEX_FILE": str(index)} if index else {}
        return run_git(self.top, *arguments, env=env | options.pop("env", {}), **options)

    def git(self, *arguments: str | Path, **options: Any) -> bytes:
        return output_of(self.attempt(*arguments, **options))

    def line(self, *arguments: str | Path, **options: Any) -> str:
        return os.fsdecode(self.git(*arguments, **options)).strip()

    def head(self) -> str | None:
        return (
            self.attempt("rev-parse", "--quiet", "--verify", "HEAD").stdout.decode().strip() or None
        )

    def tree_of(self, commit: str | None) -> str:
        return self.line("rev-parse", f"{commit}^{{tree}}") if commit else self.line("mktree")

    def commit(self, tree: str, parent: str | None, message: str, *, as_user: bool = False) -> str:
        known = as_user and not self.attempt("var", "GIT_COMMITTER_IDENT").returncode
        parents = ("-p", parent) if parent else ()
        identity = {} if known else _OUR_IDENTITY
        return self.line("commit-tree", *parents, tree, stdin=f"{message}\n".encode(), env=identity)

    @contextlib.contextmanager
    def scratch_index(self, start: Path | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="dage-index-") as folder:
            index = Path(folder, "index")
            if start and start.exists():
                shutil.copy2(start, index)  # git trusts its entries by the file's own time
            yield index

    def differences(self, old: str, new: str) -> list[Difference]:
        words = names_in(self.git("diff-tree", "-r", "-z", "--no-renames", old, new))
        found = []
        for header, path in zip(words[::2], words[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = header[1:].split()
            found.append(Difference(path, f"{old_mode} {old_id}", f"{new_mode} {new_id}"))
        return found

    def set_entries(self, entries: Sequence[tuple[str, str]], index: Path | None) -> None:
        """Each is a path and its "MODE ID"."""
        lines = b"".join(os.fsencode(f"{entry}\t{path}\0") for path, entry in entries)
        self.git("update-index", "-z", "--index-info", stdin=lines, index=index)

    def without(self, tree: str, unwanted: Sequence[Difference]) -> str:
        """The tree, with these differences taken back."""
        if not unwanted:
            return tree
        with self.scratch_index() as index:
            self.git("read-tree", tree, index=index)
            self.set_entries([(one.path, one.old) for one in unwanted], index)
            return self.line("write-tree", index=index)

    def merge(self, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
        """The merged tree, and the paths that conflict in it."""
        if base in (ours, theirs):
            return (theirs if base == ours else ours), []
        parent = self.commit(base, None, "base")
        sides = [self.commit(tree, parent, "side") for tree in (ours, theirs)]
        done = self.attempt(
            "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides
        )
        if done.returncode not in (0, 1) and (problem := git_problem()):
            raise GitError(problem)
        tree, *conflicts = names_in(done.stdout or output_of(done))
        return tree, conflicts or ["a renamed folder"] * done.returncode

    def ignored(self, paths: Sequence[str]) -> set[str]:
        """Those of the paths that an ignore rule matches."""
        flags = ("--no-index", "-z", "--stdin")
        done = self.attempt("check-ignore", *flags, stdin=listing_of(paths)) if paths else None
        return set(names_in(done.stdout)) if done else set()

    def from_root(self, path: str) -> str:
        return os.path.relpath(path, self.prefix) if self.prefix else path
