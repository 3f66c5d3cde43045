"""The colour and icon of each status, and the shape of each role, for every view."""

from dage_nb.engine.events import NodeStatus

# Mid-tones, which read on light and dark backgrounds alike.
COLOURS: dict[NodeStatus, str] = {
    "success": "#2e9e5b",
    "failed": "#e5484d",
    "cancelled": "#a1805f",
    "skipped": "#8b929c",
    "waiting": "#d98a0b",
    "running": "#2f81f7",
    "pending": "#8b929c",
}

_RING = "M-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0"

# Stroked paths around the origin.
ICONS: dict[NodeStatus, str] = {
    "success": "M-5 .5l3.5 3.5l6.5-8",
    "failed": "M-4-4l8 8m0-8l-8 8",
    "cancelled": "M-4-4h8v8h-8z",
    "skipped": _RING + "M-3.8 3.8l7.6-7.6",
    "waiting": "M-2.5-4.5v9m5-9v9",
    "running": "M0-5.5a5.5 5.5 0 1 1-5.5 5.5",
    "pending": _RING,
}

GLYPHS: dict[NodeStatus, str] = {
    "success": "✓",
    "failed": "✗",
    "cancelled": "■",
    "skipped": "⊘",
    "waiting": "‖",
    "running": "◔",
    "pending": "○",
}

ROLES = ("produce", "context", "gate", "meta")


def outline(role: str, width: int, height: int) -> str:
    """The path of a node's border, from its top left corner."""
    half = height // 2
    if role == "gate":
        point = half // 2
        return f"M{point} 0H{width - point}L{width} {half}l-{point} {half}H{point}L0 {half}z"
    if role == "meta":
        return f"M0 0H{width - half // 2}L{width} {half // 2}V{height}H0z"
    radius = half if role == "context" else height // 6
    arc = f"A{radius} {radius} 0 0 1"
    return (
        f"M{radius} 0H{width - radius}{arc} {width} {radius}V{height - radius}"
        f"{arc} {width - radius} {height}H{radius}{arc} 0 {height - radius}V{radius}"
        f"{arc} {radius} 0z"
    )
