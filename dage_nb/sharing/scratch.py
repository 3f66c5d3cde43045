"""The copy of a shared folder's starting files in which a replay works."""

import os
import shutil
import stat
from pathlib import Path

from dage_nb.flow.problems import FlowError, Place
from dage_nb.sharing.censor import looks_binary
from dage_nb.store.portable_paths import PortablePaths, in_bytes
from dage_nb.workspace.git import GitError, output_of, run_git

_GIT_STEPS = (
    ("init", "--quiet", "--initial-branch=main", "--template="),
    ("config", "user.name", "dage replay"),
    ("config", "user.email", "replay@dage.invalid"),
    ("config", "commit.gpgSign", "false"),
    ("config", "core.autocrlf", "false"),
    ("config", "core.hooksPath", ".git/hooks"),
    ("add", "--all", "--force"),
    ("commit", "--quiet", "--allow-empty", "--message=The starting files"),
)


def fill_scratch(files: Path, root: Path, *, git: bool) -> None:
    """`files` are untrusted. They may be absent, as git keeps no empty folder. Raises FlowError."""
    if files.is_symlink():
        raise FlowError("it is a link, and must be a folder.", Place(str(files)))
    try:
        _copy(files, root)
        for step in _GIT_STEPS if git else ():
            output_of(run_git(root, *step))
    except (GitError, OSError, RuntimeError) as error:  # the last for a loop of links
        raise FlowError(f"it can't be copied: {error}", Place(str(files))) from None


def _copy(files: Path, root: Path) -> None:
    reveal, links = PortablePaths(root).reveal, {}
    for parent, folders, names in os.walk(files):
        for name in (*folders, *names):
            source = Path(parent, name)
            target, mode = root / source.relative_to(files), source.lstat().st_mode
            if name.lower() in (".git", ".dage"):
                raise FlowError(f"`share` never writes {name}. Remove it.", Place(str(source)))
            if stat.S_ISDIR(mode):
                target.mkdir()
            elif stat.S_ISLNK(mode):
                links[target] = source
            elif stat.S_ISREG(mode):
                data = source.read_bytes()
                target.write_bytes(data if looks_binary(data) else in_bytes(reveal, data))
                target.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
    for target, source in links.items():  # last, so that nothing is written through one
        shutil.copy(source, target, follow_symlinks=False)
    for target, source in links.items():
        if not target.resolve().is_relative_to(root):
            raise FlowError("this link leads out of the files. Remove it.", Place(str(source)))
