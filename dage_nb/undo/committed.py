"""Tells which edits of a stored change the user's repository has committed since."""

from dage_nb.changes.change_set import ChangeSet
from dage_nb.changes.presence import LARGEST_TEXT_BYTES, is_in, is_there
from dage_nb.workspace.git import names_in
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.store import Store

_PATHS_AT_ONCE = 500  # on one command line


def uncommitted(
    store: Store, repository: Repository | None, change: ChangeSet, since: float
) -> ChangeSet:
    """The part of a change, made at the time `since`, that no commit has settled."""
    if not repository or not repository.head():
        return change
    names = {repository.from_top(path): path for path in change.files}
    log = ("log", "--format=", "--name-only", "--no-renames", "-z")
    committed = _listed_by(repository, (*log, f"--since=@{int(since)}"), [*names])
    # Git's times are whole seconds, so a commit of the change's own second may be the earlier.
    surely_later = _listed_by(repository, (*log, f"--since=@{int(since) + 1}"), [*committed])
    status = ("status", "--porcelain", "--no-renames", "--untracked-files=all", "--ignored", "-z")
    edited = {row[3:] for row in _listed_by(repository, status, [*committed])}

    def is_settled(name: str) -> bool:
        file, edit = repository.top / name, change.edits[names[name]]
        if name not in edited or (name in surely_later and not is_there(store, file, edit)):
            return True
        is_small = edit.after and edit.after.size <= LARGEST_TEXT_BYTES
        at_head = repository.attempt("cat-file", "--filters", f"HEAD:{name}") if is_small else None
        return bool(at_head and is_in(store, at_head.stdout, edit))

    return change.only(
        names[name] for name in names if name not in committed or not is_settled(name)
    )


def _listed_by(repository: Repository, command: tuple[str, ...], paths: list[str]) -> set[str]:
    found = set[str]()
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        some = paths[start : start + _PATHS_AT_ONCE]
        found.update(names_in(repository.git("--literal-pathspecs", *command, "--", *some)))
    return found
