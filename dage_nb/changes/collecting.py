"""Frees what no kept run needs from the store."""

import contextlib
import shutil
from collections.abc import Iterable
from pathlib import Path

from dage_nb.changes.change_set import FORMAT as CHANGE
from dage_nb.changes.change_set import load_change
from dage_nb.workspace.copy_folders import existing_homes
from dage_nb.workspace.snapshots import load_part, parts_of, read_stamped
from dage_nb.workspace.states import FileState
from dage_nb.workspace.store import STREAMING, NotStored, Store

_SLACK_BYTES = 16 << 20


def is_worth_collecting(store: Store) -> bool:
    """Whether it has doubled since the last time. Collecting takes as long as copying it."""
    last = store.path / "collected"
    return store.size() > _SLACK_BYTES + 2 * (int(last.read_text()) if last.exists() else 0)


def collect(store: Store, kept: Iterable[str]) -> None:
    """Keeps these change sets and snapshots, with their contents. No run may be under way."""
    lists, contents = _needed(store, set(kept))
    if not lists and not contents:
        return shutil.rmtree(store.path)
    store.renew()  # first, so that no stamp vouches for a content that is gone
    objects, asked = store.path / "objects", "".join(f"{one}\n" for one in contents).encode()
    found = store.git("cat-file", "--batch-check", stdin=asked).splitlines()
    there = b"".join(line[:40] + b"\n" for line in found if not line.endswith(b"missing"))
    flags = ("--quiet", "--window=0", objects / "pack" / "pack")
    pack = f"pack-{store.git(*STREAMING, 'pack-objects', *flags, stdin=there).decode().strip()}"
    for path in (*objects.glob("??"), *(store.path / "tmp").iterdir()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    old_packs = sorted(path for path in (objects / "pack").iterdir() if path.stem != pack)
    old_lists = [path for path in (store.path / "lists").iterdir() if path.name not in lists]
    for path in (*old_packs, *old_lists, *store.path.glob("fast_import_crash_*")):
        path.unlink()
    store.write(store.path / "collected", b"%d" % store.size())


def _needed(store: Store, kept: set[str]) -> tuple[set[str], set[str]]:
    lists, states = set[str](), list[FileState | None]()
    for name in kept:
        with contextlib.suppress(NotStored):
            if CHANGE.encode() in store.read_list(name)[:40]:
                states += (
                    side for edit in load_change(store, name).edits.values() for side in edit
                )
            else:
                for part in set(parts_of(store, name)) - lists:
                    states += load_part(store, part).values()
                    lists.add(part)
            lists.add(name)
    for start in map(read_stamped, _starts_of_killed_work(store.path.parents[1])):
        states += start.states.values() if start else ()
    return lists, {state.content for state in states if state and state.is_stored}


def _starts_of_killed_work(root: Path) -> list[Path]:
    claims = (claim for home in existing_homes(root) for claim in home.glob("*.claim"))
    return [claim.with_suffix(".files") for claim in claims if claim.stat().st_size]
