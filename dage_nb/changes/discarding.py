"""Finds where a change would throw away work that the user has not committed."""

from dage_nb.changes.change_set import ChangeSet
from dage_nb.changes.committed import Commits
from dage_nb.changes.ledger import Ledger
from dage_nb.changes.patches import renames_in
from dage_nb.changes.text_fate import Fate, fate_in_text
from dage_nb.workspace.states import LARGEST_STORED_BYTES, FileState, same_bytes


def discarded_files(ledger: Ledger, commits: Commits, change: ChangeSet) -> list[str]:
    """The user's untracked files that it deletes, and those whose edits it puts back to HEAD."""
    existing = [path for path, edit in change.edits.items() if edit.before]
    found = [p for p in commits.uncommitted(existing) if _is_discarded(ledger, commits, p, change)]
    moved = renames_in(ledger.store, change) if found else {}
    return sorted(path for path in found if path not in moved)


def _is_discarded(ledger: Ledger, commits: Commits, path: str, change: ChangeSet) -> bool:
    before, after = change.edits[path]
    theirs, at_head = _before_the_nodes(ledger, path, before), commits.text_of(path)
    if not theirs or not before:
        return False
    if at_head is None or not after:
        return not after
    versions = (theirs, before, after)
    if not all(one.is_stored and one.size <= LARGEST_STORED_BYTES for one in versions):
        return False
    own, found, left = (ledger.store.read(one.content) for one in versions)
    if own == at_head or fate_in_text(at_head, own, own, found) is not Fate.PRESENT:
        return False
    return left == at_head or fate_in_text(at_head, own, own, left) is Fate.REVERTED


def _before_the_nodes(ledger: Ledger, path: str, state: FileState | None) -> FileState | None:
    """The file as the user last had it, before the nodes that have brought it to this state."""
    for step in reversed(ledger.history_of(path)):
        if not step.work or not same_bytes(step.edit.after, state):
            break
        state = step.edit.before
    return state
