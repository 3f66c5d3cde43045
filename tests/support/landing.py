"""Lands and commits changes with no run around them."""

import asyncio
import os

from dage_nb.changes import landing
from dage_nb.changes.commits import Terms, commit_changes
from dage_nb.changes.ledger import Author, Entry
from dage_nb.changes.workspace import Workspace
from dage_nb.workspace.repository import Repository

AUTHOR = Author(run="run", flow="flow", node="a", owner="a", by_agent=True)


def land(root, *changes):
    workspace = Workspace(root)
    asyncio.run(workspace.recover())
    return landing.land(workspace.ledger, changes, Entry(cause="node", author=AUTHOR))


def commit(root, *changes):
    user = Repository.find(root)
    terms = Terms(user.branch(), os.environ)
    return commit_changes(user, Workspace(root).store, changes, "verified", terms)
