import asyncio
import subprocess

import pytest

from dage_nb.workspace import snapshots
from dage_nb.workspace.workspace import Workspace


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("echo > .gitignore; echo more >> .env", (".gitignore",)),
        ("echo draft >> .gitignore", (".gitignore",)),
        ("echo small > large", ("large",)),
        ("echo mine > ../beside", ()),
        ("echo saved > open.ipynb", ()),
        ("touch logs/README", ("logs/README",)),
    ],
    ids=["unignored", "newly-ignored", "shrunk", "outside", "autosave", "beside-ignored-files"],
)
def test_only_what_the_node_made_is_its_change_and_is_undone(project, monkeypatch, script, changed):
    monkeypatch.setattr(snapshots, "LARGEST_STORED_BYTES", 100)
    monkeypatch.setattr(snapshots, "LARGE_BYTES", 100)
    project.init_git(**{"sub/.gitignore": ".env\n*.log\n", "beside": ""})
    own = [
        ".env",
        "draft",
        "large",
        "open.ipynb",
        "logs/a.log",
        ".ipynb_checkpoints/open-checkpoint.ipynb",
    ]
    for name in own:
        project.write(f"sub/{name}", "x" * (200 if name == "large" else 1))
    root = project.root / "sub"

    async def go():
        site = await Workspace(root).in_place()
        subprocess.run(["bash", "-c", script], cwd=root, check=True)
        change = site.change()
        await Workspace(root).land(change.only(set(change.files) - {"large"}).reversed())
        return change

    assert asyncio.run(go()).files == changed
    assert (
        all((root / name).exists() for name in own)
        and project.read("sub/.gitignore") == ".env\n*.log\n"
    )
