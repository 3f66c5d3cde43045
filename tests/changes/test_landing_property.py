"""Random trees, an agent's edits, the user's edits, and a fault at each step of a landing."""

import asyncio
import contextlib
import errno
import itertools
import os
import random

import pytest
from support.landing import AUTHOR
from support.trees import read_tree, write_tree

from dage_nb.changes.checkout import Checkout
from dage_nb.changes.landing import land
from dage_nb.changes.ledger import Entry
from dage_nb.changes.workspace import Workspace
from dage_nb.workspace.git import GitError

SEEDS = range(int(os.environ.get("LANDING_SEEDS", 4)))
NAMES = ["a.txt", "b.ipynb", "src/c.py", "src/deep/d.txt", "é *.md", os.fsdecode(b"caf\xe9"), "e"]
ATTRIBUTES = b"*.ipynb filter=strip\n*.txt text eol=crlf\n*.py ident\n"
BODY = b"$Id$\nOUTPUT of six hours\r\n" + b"".join(b"line %d\n" % n for n in range(6))


class Killed(BaseException):
    pass


@contextlib.contextmanager
def at_step(step, fault, *, lasting=False):
    """Calls `fault` before that call of those that change the disk. Yields whether it came."""
    calls, came = itertools.count(), []

    def counting(function):
        def call(*args, **options):
            is_ours = "/.dage/store" in str(args[:2][-1]) or "dir_fd" in options
            if not is_ours and (next(calls) == step or (came and lasting)):
                came.append(True)
                fault()
            return function(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed, GitError):
        for name in ("replace", "link", "unlink", "rmdir"):
            patch.setattr(os, name, counting(getattr(os, name)))
        yield came


def kill():
    raise Killed


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def random_file(rng):
    kind = rng.choice(["text", "text", "text", "binary", "link"])
    if kind == "link":
        return rng.choice([b"a.txt", b"nowhere", b"src"]), None
    data = BODY if kind == "text" else b"\0" + rng.randbytes(50)
    return data, rng.choice([0o644, 0o755, 0o600, 0o664])


def agents_edits(rng, start):
    tree = dict(start)
    for name in rng.sample(NAMES, 4):
        data, mode = tree.pop(name)
        match rng.choice(["append", "append", "delete", "mode", "retype", "folder"]):
            case "append" if mode:
                tree[name] = data + b"agent\n", mode
            case "mode" if mode:
                tree[name] = data, mode ^ 0o100
            case "folder":
                tree[f"{name}/inside"] = b"agent\n", 0o644
            case "delete":
                pass
            case _:
                tree[name] = (b"agent\n", 0o640) if mode is None else (b"agent", None)
    tree[rng.choice(["new", "fresh/folder/new"])] = b"\0agent", rng.choice([0o644, 0o600])
    return tree


class User:
    """Writes lines that are each unlike any other, at the top of files, as an editor would."""

    def __init__(self, rng, root):
        self.rng, self.root, self.lines = rng, root, []

    def edit(self, likelihood=1):
        files = [n for n, (_, mode) in read_tree(self.root).items() if mode and n in NAMES]
        if files and self.rng.random() < likelihood:
            path = self.root / self.rng.choice(sorted(files))
            self.lines.append((path, b"user %d\n" % len(self.lines)))
            path.write_bytes(self.lines[-1][1] + path.read_bytes())

    def tree_without_their_lines(self):
        tree = read_tree(self.root)
        for path, line in self.lines:
            holder = [name for name, (data, _) in tree.items() if line in data]
            assert holder, f"{line} is lost from {path}"
            tree[holder[0]] = tree[holder[0]][0].replace(line, b""), tree[holder[0]][1]
        return tree


@pytest.mark.parametrize("seed", SEEDS)
def test_no_byte_of_the_users_is_lost_and_a_change_is_whole_or_absent(project, seed):
    rng, root = random.Random(seed), project.root
    start = {name: random_file(rng) for name in NAMES} | {".gitattributes": (ATTRIBUTES, 0o644)}
    write_tree(root, start)
    if seed % 4 != 3:
        project.git("init", "-q")
        project.git("config", "filter.strip.clean", "sed /^OUTPUT/d")
        project.git("-c", "core.safecrlf=false", "add", "-A")
        project.git("commit", "-qm", "start")
    workspace, finished = Workspace(root), agents_edits(rng, start)

    async def work():
        async with workspace.isolated("agent") as tree:
            assert read_tree(tree.path) == start
            write_tree(tree.path, finished)
            return tree.change()

    change, outcomes = asyncio.run(work()), set()
    for fault in ("kill", "full disk", "save"):
        for step in itertools.count():
            write_tree(root, start)
            entry = Entry(cause="node", author=AUTHOR)
            user = User(rng, root)
            user.edit(0.2)
            strike = {"kill": kill, "full disk": fill_the_disk, "save": user.edit}[fault]
            with at_step(step, strike, lasting=fault == "kill") as came:
                land(workspace.ledger, [change], entry)
            user.edit(0.4)
            checkout = Checkout(root, workspace.store)
            with at_step(rng.randrange(20), kill, lasting=True), checkout.locked():
                pass  # the next command, which may be killed too
            with checkout.locked():
                tree = user.tree_without_their_lines()
            if "you have edited the same lines" not in "".join(checkout.notices):
                assert tree == (finished if bool(workspace.ledger.entry(entry.id)) else start), (
                    fault,
                    step,
                )
            assert not (root / ".dage" / "landing").exists()
            outcomes.add(bool(workspace.ledger.entry(entry.id)))
            if not came and step > 10 and bool(workspace.ledger.entry(entry.id)):
                break
    assert outcomes == {True, False}
