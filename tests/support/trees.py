"""Reads and writes whole folders as plain data, for tests that compare them byte for byte."""

import os
import shutil
import stat
from pathlib import Path


def read_tree(root):
    """For each file its bytes and permissions, and for each link its target and None."""
    tree = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", ".dage")]
        for path in (Path(folder, name) for name in (*folders, *files) if name != ".git"):
            name = str(path.relative_to(root))
            if path.is_symlink():
                tree[name] = os.fsencode(os.readlink(path)), None
            elif path.is_file():
                tree[name] = path.read_bytes(), stat.S_IMODE(path.stat().st_mode)
    return tree


def write_tree(root, tree):
    """Makes the folder hold just that, beside `.git` and `.dage`."""
    for path in root.iterdir():
        if path.name not in (".git", ".dage"):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for name, (data, mode) in tree.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if mode is None:
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
            path.chmod(mode)
