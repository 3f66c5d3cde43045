"""Tells an agent's work from all else that has changed in its copy, such as caches."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from dage_nb.changes.change_set import ChangeSet
from dage_nb.workspace.ignored import is_by_product
from dage_nb.workspace.listing import included
from dage_nb.workspace.mirroring import News, news_in
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import ANY_SIZE, Snapshot, take_snapshot
from dage_nb.workspace.states import is_within
from dage_nb.workspace.store import Store


class Layout(msgspec.Struct):
    """What a copy began with, beside the files that count."""

    include: Sequence[str]  # globs of files that count although git ignores them
    withheld: Sequence[str]  # paths of the user's that it lacks
    shown: list[str]  # the user's ignored files, and those of a setup
    links: dict[str, str]  # those that we made, each with its target
    made_by_agents: list[str] = []  # ignored files that count all the same
    set_up: list[str] = []  # the dependency folders that a setup made


@dataclass
class Sorted:
    change: ChangeSet
    ignored: set[str] = field(default_factory=set)  # its paths that git ignores
    refused: list[str] = field(default_factory=list)  # the user's files that are not its to change
    empty_folders: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)


def look_into(
    store: Store, copy: Repository, start: Snapshot, layout: Layout
) -> tuple[Snapshot, News]:
    """Takes a snapshot of the copy, in which the links that we made don't show."""
    copy.root.mkdir(parents=True, exist_ok=True)
    ours = {name for name, target in layout.links.items() if leads_to(copy.root / name, target)}
    named = (name for name in included(copy.root, layout.include) if not is_within(name, ours))
    names = [name for name in (*start.states, *named) if name not in ours]
    end = take_snapshot(store, copy.root, names, start, largest=ANY_SIZE)
    news = news_in(copy, [*start.states, *ours], start.states.keys() - end.states.keys() - ours)
    installed = (name for name in news.files if "/." not in name.partition("node_modules")[2])
    news.left_behind.extend(set(filter(None, map(_package_folder, installed))))
    new = (name for name in news.files if not _package_folder(name))
    added = take_snapshot(store, copy.root, new, Snapshot(), largest=ANY_SIZE)
    end.states |= added.states
    end.stamps |= added.stamps
    end.has_news |= added.has_news
    for name in ours & start.states.keys():
        end.states[name], end.stamps[name] = start.states[name], 0
    return end, news


def sort_out(seen: ChangeSet, news: News, copy: Repository, theirs: Path, layout: Layout) -> Sorted:
    """Picks the work out of what was `seen` to change. `theirs` is the user's workspace."""
    named = set(included(copy.root, layout.include))
    shown, withheld = set(layout.shown), set(layout.withheld)
    made_by_agents = set(layout.made_by_agents)
    new = (path for path, edit in seen.edits.items() if not edit.before)
    asked = [*map(copy.from_top, (*new, *news.empty_folders))]
    ignored = set(map(copy.from_root, copy.ignored(asked))) - named
    work, not_work = Sorted(seen), set[str]()
    for path, edit in seen.edits.items():
        is_new = not edit.before
        is_untracked = path in shown or (is_new and path in ignored)
        if is_untracked and is_by_product(path):
            not_work.add(path)
        elif (
            path in shown
            or (withheld and is_within(path, withheld))
            or (is_untracked and os.path.lexists(theirs / path))
        ):
            not_work.add(path)
            work.refused.append(path)
        elif is_untracked or (path in made_by_agents and path not in named):
            work.ignored.add(path)
    work.change = seen.without(not_work)
    work.empty_folders = [name for name in news.empty_folders if _is_plain_folder(name, ignored)]
    work.left_behind = [name for name in news.left_behind if name not in layout.set_up]
    return work


def _is_plain_folder(name: str, ignored: set[str]) -> bool:
    return not _package_folder(name) and not (name in ignored and is_by_product(name))


def _package_folder(path: str) -> str | None:
    """The `node_modules` that the path lies in. It is a folder of the copy's own, full of links."""
    above, found, _ = f"/{path}".partition("/node_modules/")
    return f"{above}/node_modules"[1:] if found else None


def leads_to(link: Path, target: str) -> bool:
    try:
        return os.readlink(link) == target
    except OSError:
        return False
