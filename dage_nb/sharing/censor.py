"""Keeps secrets and this machine's paths out of the texts, files and patches that are shared."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from dage_nb.store.patches import binary_contents, by_file
from dage_nb.store.places import Places, in_bytes
from dage_nb.store.secrets import Secrets
from dage_nb.workspace.git import listing_of, names_in, output_of
from dage_nb.workspace.locks import state_folder
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import private_repository

_NEVER_SHARED = frozenset((".git", ".dage", "__pycache__", ".ipynb_checkpoints"))


class Censor:
    """A text file and its patches change alike, so they still fit. A binary one is left out."""

    def __init__(self, root: Path, secrets: Secrets) -> None:
        self._root, self._secrets, self._places = root, secrets, Places(root)
        self.left_out: dict[str, str] = {}  # each with its cause
        self.redacted: set[str] = set()
        self._repository = Repository.find(root) or private_repository(root, state_folder(root))
        self._checked: set[str] = set()

    def twin(self) -> "Censor":
        """For files that are only looked at, of which there is nothing to tell."""
        return Censor(self._root, self._secrets)

    def text(self, text: str) -> str:
        return self._places.hide(self._secrets.hide(text))

    def patch(self, patch: bytes) -> bytes:
        kept, parts = [], by_file(patch)
        self._leave_out_ignored(name for name, _ in parts)
        for name, part in parts:
            if any(map(self._holds_secret, binary_contents(part))):
                self.left_out[name] = "it is binary, and holds a secret"
            if self._is_shared(name):
                is_binary = b"\nGIT binary patch\n" in part
                kept.append(part if is_binary else in_bytes(self.text, part))
                self._note_redaction(name, kept[-1])
        return b"".join(kept)

    def files(self, folder: Path, names: Iterable[str]) -> None:
        """Changes a copy of the workspace in place."""
        self._leave_out_ignored(names)
        for parent, folders, files in os.walk(folder, topdown=False):
            for path in (Path(parent, name) for name in (*files, *folders)):
                name = path.relative_to(folder).as_posix()
                if path.is_symlink():
                    self._link(path, name)
                elif path.is_file():
                    self._file(path, name)
                elif not any(path.iterdir()):
                    path.rmdir()

    def _leave_out_ignored(self, names: Iterable[str]) -> None:
        """By today's rules. A patch holds ignored files where the flow's globs name them."""
        repository, root = self._repository, self._root
        new = set(names) - self._checked
        self._checked |= new
        # git won't answer for a path behind a link.
        paths = [
            f"./{repository.prefix}{name}"
            for name in new
            if (root / name).parent.resolve() == (root / name).parent
        ]
        if not paths:
            return
        flags = ("--no-index", "--stdin", "-z")
        done = repository.attempt("check-ignore", *flags, stdin=listing_of(paths))
        ignored = (
            {name[2:] for name in names_in(output_of(done))} if done.returncode != 1 else set()
        )
        if ignored and not repository.private:
            ignored -= set(names_in(repository.git("ls-files", "-z")))
        self.left_out.update((repository.from_root(name), "git ignores it") for name in ignored)

    def _link(self, path: Path, name: str) -> None:
        here = (self._root / name).parent
        target = Path(os.path.normpath(here / path.readlink()))
        path.unlink()
        if not target.is_relative_to(self._root):
            self.left_out[name] = "it is a link that leads out of the workspace"
        if self._is_shared(name):
            path.symlink_to(os.path.relpath(target, here))

    def _file(self, path: Path, name: str) -> None:
        data = path.read_bytes()
        is_binary = looks_binary(data)
        if is_binary and self._holds_secret(data):
            self.left_out[name] = "it is binary, and holds a secret"
        if not self._is_shared(name):
            path.unlink()
        elif not is_binary and (shared := in_bytes(self.text, data)) != data:
            path.write_bytes(shared)
            self._note_redaction(name, shared)

    def _is_shared(self, name: str) -> bool:
        if (hidden := self._secrets.hide(name)) != name:
            self.left_out[hidden] = "its name holds a secret"
            self.left_out.pop(name, None)
            return False
        return name not in self.left_out and _NEVER_SHARED.isdisjoint(PurePath(name).parts)

    def _holds_secret(self, data: bytes) -> bool:
        forms = (data, data.replace(b"\0", b""))  # the latter for UTF-16
        return any(self._secrets.hide_bytes(form) != form for form in forms)

    def _note_redaction(self, name: str, shared: bytes) -> None:
        if b"[redacted:" in shared:
            self.redacted.add(name)


def looks_binary(data: bytes) -> bool:
    """By git's own rule, since git chooses the kind of a file's patch."""
    return b"\0" in data[:8000]
