"""The `tools` key: the kinds of tool that every back end names alike, and a back end's own."""

import re

from dage_nb.flow import parsers as p
from dage_nb.flow.problems import quoted

TOOL_KINDS = ("read", "write", "shell", "web")
_NAME = re.compile(r"[^\s,()]+(?:\([^()]*\))?")  # a rule such as `Bash(git log:*)` is one name


def parse_tools(value: object) -> tuple[str, ...]:
    """Takes a list, or one string of names. An empty list, or `none`, is no tool at all."""
    written = ",".join(p.texts(value))
    if _NAME.sub("", written).strip(", \t\n"):
        raise ValueError(f"{quoted(written)} has a stray bracket. Write a rule as Bash(git log:*).")
    return tuple(dict.fromkeys(name for name in _NAME.findall(written) if name != "none"))
