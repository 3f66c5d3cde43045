"""The browser's half. The files in static/ share one scope, and are joined here as they load."""

import json
from functools import cache
from importlib.resources import files

from dage_nb.dashboard.look import COLOURS, ICONS, ROLES, outline

_SCRIPTS = (
    "dom",
    "ansi",
    "store",
    "viewport",
    "graph",
    "timeline",
    "log",
    "panel",
    "cards",
    "header",
    "app",
)
_STYLES = ("base", "cards", "graph", "panel")


def _read(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


@cache
def script(entry: str) -> str:
    """One module, ending with `entry`: "widget" or "page"."""
    look = {"icons": ICONS, "shapes": {role: outline(role, 22, 12) for role in ROLES}}
    parts = (_read(f"{name}.js") for name in (*_SCRIPTS, entry))
    return "\n".join((f"const LOOK = {json.dumps(look)};", *parts))


@cache
def stylesheet() -> str:
    colours = "".join(f"--dage-{status}:{colour};" for status, colour in COLOURS.items())
    tones = (
        f".dage [data-status={status}],.dage [data-tone={status}]{{--tone:var(--dage-{status})}}"
        for status in COLOURS
    )
    return "\n".join((f".dage{{{colours}}}", *tones, *(_read(f"{name}.css") for name in _STYLES)))
