"""Picks from the ledger the work that a run's results rest on."""

from collections.abc import Collection

from msgspec import structs

from dage_nb.changes.ledger import Ledger, Work, Works


def works_of_run(ledger: Ledger, run: str, flow: str, nodes: Collection[str]) -> Works:
    """What the run made or reused, in the order that it landed. Raises NotStored.

    With reused work comes what earlier repairs and formatters did on top of it, since the run's
    gates have judged that too. So does all that a review of the run rejected.
    """
    entries = ledger.entries()
    while entries and run not in (entries[-1].run, entries[-1].author and entries[-1].author.run):
        entries.pop()
    found: dict[str, Work] = {}  # in the files as the run ended, or rejected by it
    own = set[str]()
    for entry in entries:
        if entry.author:
            for change in filter(None, entry.about or [entry.change]):
                if entry.cause == "node":
                    found.pop(change, None)
                found[change] = Work(**structs.asdict(entry.author), change=change)
                own.update([change] if entry.author.run == run else ())
        elif entry.cause == "apply":
            found |= {one: known for one in entry.about if (known := ledger.work(one))}
        elif entry.cause == "reject" and entry.run == run:
            own.update(entry.about)
        elif entry.cause in ("undo", "reject", "replace"):
            for change in set(entry.about) - own:
                found.pop(change, None)
    works, paths = Works(), set[str]()
    for change, work in found.items():
        if change in own:
            works[work] = ledger.change(change)
            paths.update(ledger.change(change).edits)
        elif works and work.flow == flow and work.owner in nodes:
            if work.origin and work.node != work.owner:
                works[work] = ledger.change(change)
            elif not work.by_agent and (on_top := ledger.change(change).only(paths)):
                works[work] = on_top
    return works
