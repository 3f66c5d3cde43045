"""A run as one self-contained page, on the same script as the widget."""

import json
from collections.abc import Sequence

from dage_nb.dashboard.assets import script, stylesheet
from dage_nb.dashboard.board import Board
from dage_nb.dashboard.feed import Feed
from dage_nb.dashboard.text import dotted, markup
from dage_nb.engine.events import AnyEvent

_NO_NETWORK = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


def standalone_page(events: Sequence[AnyEvent]) -> str:
    message = Feed(Board(events)).whole()
    title = dotted(message["run"]["title"], message["run"]["id"], "dage")
    data = json.dumps(message).replace("<", "\\u003c")  # so that no text can end the element
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_NO_NETWORK}">
<title>{markup(title)}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ max-width: 1200px; margin: 24px auto; padding: 0 12px; }}
{stylesheet()}
</style>
<body>
<script type="application/json" id="run">{data}</script>
<script type="module">{script("page")}</script>
</body>
</html>
"""
