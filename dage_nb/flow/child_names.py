"""The names of the nodes that a run adds, and how to read one.

    each[3]             an item of a map, or a branch
    plan/review         a node of a sub-flow
    build#2             a second try that is a node of its own
    _autofix_check      a helper, such as a repair
    _recheck_lint@test  a gate's second check, after the repair of another

While a run's events are at hand, `NodeInfo.parent` says who a node's parent is. These functions
serve where there is only the name, as on the command line or in a recording.
"""

import re

HELPER_PREFIXES = ("_autofix_", "_replan_", "_judge_", "_recheck_", "_annotate_")
_INDEX = re.compile(r"\[[0-9]+\]")
_TRY = re.compile(r"#[0-9]+")


def numbered(name: str, number: int) -> str:
    """The name of a node's first, second or later try."""
    return name if number == 1 else f"{name}#{number}"


def without_try(name: str) -> str:
    """The node of which this one is a later try."""
    return re.sub(r"#[0-9]+$", "", name)


def declared_name(name: str) -> str:
    """The flow's own node that this item, try or node of a sub-flow belongs to."""
    return re.split(r"[/\[#]", name)[0]


def any_item(name: str) -> str:
    """The same for a node in each item of its map, wherever the item stands in the list."""
    return _INDEX.sub("[]", name)


def any_item_or_try(name: str) -> str:
    """The name without its items' and tries' numbers."""
    return _TRY.sub("", _INDEX.sub("", name))


def is_part_of(name: str, whole: str) -> bool:
    """Whether it is `whole`, or a child, try or helper of it, at any depth."""
    return whole in name and bool(_naming(whole).search(name))


def renamed(name: str, old: str, new: str) -> str:
    """What a part of `old` is called as a part of `new`."""
    return _naming(old).sub(lambda match: match[1] + new, name) if old != new else name


def _naming(whole: str) -> re.Pattern[str]:
    helpers = "|".join(HELPER_PREFIXES)
    return re.compile(rf"((?:^|@)(?:{helpers})*){re.escape(whole)}(?=$|[\[/#@])")
