"""Opens what the first release left, which kept snapshots as trees in the user's repository."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dage_nb.workspace.git import GitError, listing_of, names_in
from dage_nb.workspace.listing import counted_files, included
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.states import is_folder


def export_tree(root: Path, user: Repository | None, snapshot: str, into: Path) -> list[str]:
    """Writes the files of a snapshot `git:TREE` or `private:TREE`, and returns their paths."""
    kind, _, tree = snapshot.partition(":")
    repository = Repository(root, root / ".dage" / "snapshots") if kind == "private" else user
    if not repository or repository.attempt("cat-file", "-e", "--end-of-options", tree).returncode:
        raise GitError("git no longer has the files that the run started from")
    subtree = f"{tree}:{repository.prefix}"
    if repository.attempt("cat-file", "-e", subtree).returncode:  # it was empty
        return []
    with repository.scratch_index() as index:
        repository.git("read-tree", subtree, index=index)
        repository.git("checkout-index", "--all", f"--prefix={into.resolve()}/", index=index)
        names = names_in(repository.git("ls-files", "-z", index=index))
    return [name for name in names if (into / name).is_symlink() or not (into / name).is_dir()]


def commit_left_work(user: Repository, folder: Path, note: list[Any]) -> str | None:
    """A commit of what a killed run left in a worktree, if that is anything."""
    node, head, tree, include, links = note
    own, start = replace(user, top=folder), folder.with_name(f"{folder.name}.index")
    if not own.root.is_dir() or not start.exists():
        return None
    with own.scratch_index(start) as index:
        found = {*counted_files(own, whole=True, tracked=False), *included(own.root, include)}
        names = {own.from_top(name) for name in found - {name.rstrip("/") for name in links}}
        paths = [name for name in names | own.entries(index).keys() if not is_folder(folder / name)]
        flags = ("--add", "--remove", "--replace", "-z", "--stdin")
        own.git("update-index", *flags, stdin=listing_of(sorted(paths)), index=index)
        work = own.line("write-tree", index=index)
    if work == tree:
        return None
    if user.tree_of(head) != tree:
        head = user.commit(tree, head, f"dage: the tree as {node} found it")
    return user.commit(work, head, f"dage: {node}")
