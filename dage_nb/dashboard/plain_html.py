"""The saved form's building blocks, in the few inline styles that Jupyter's sanitiser allows."""

from dage_nb.dashboard.look import COLOURS

SOFT = "color:#7d858f"
_SHADE = "rgba(128,128,128,0.1)"


def box(inner: str, colour: str = COLOURS["pending"]) -> str:
    return (
        f'<div style="margin:8px 0;padding:2px 10px;border-left:3px solid {colour}">{inner}</div>'
    )


def block(inner: str) -> str:
    style = f"margin:6px 0;padding:6px 8px;font-size:12px;background-color:{_SHADE}"
    return f'<pre style="{style};font-family:monospace;white-space:pre-wrap">{inner}</pre>'


def details(title: str, inner: str, unfolded: bool = False) -> str:
    return f"<details{' open' * unfolded}><summary>{title}</summary>{inner}</details>"
