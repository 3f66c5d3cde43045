import base64
import re
from xml.etree import ElementTree

import pytest

from dage_nb.dashboard.board import Board
from dage_nb.dashboard.feed import Feed
from dage_nb.dashboard.saved import saved_form
from dage_nb.engine import events as ev

MARKUP = "<script>alert(1)</script>"


def board_of(start, noise, scores, *more):
    nodes = (ev.NodeInfo("up", "agent", expands="search"),)
    events = [ev.RunStarted("1"), ev.NodesAdded(nodes), ev.NodeStarted("up")]
    events.append(ev.SearchStarted("up", "files", "max", 24, start, noise))
    for number, score in enumerate(scores, 1):
        status = "failed" if score is None else "kept" if score > start else "discarded"
        events.append(ev.AttemptScored("up", number, 0, status, score, idea=MARKUP))
    return Board([*events, *more])


def texts_of(picture):
    svg = ElementTree.fromstring(base64.b64decode(picture.partition(",")[2]))
    return [text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.parametrize(
    ("start", "noise", "scores"),
    [(0, 0, []), (5, 0, [5, None]), (0.99791, 1e-6, [0.99792, -1e9]), (-3e12, 1e9, [1])],
)
def test_a_search_under_way_is_drawn_at_any_scale(start, noise, scores):
    record = dict(Feed(board_of(start, noise, scores)).changes()["nodes"])["up"]
    assert record["search"]["canStop"]
    assert record["caption"] == f"{len(scores)}/24 attempts"
    labels = texts_of(record["chart"]["src"])
    ticks = labels[1 : labels.index("start")]
    assert len(set(ticks)) == len(ticks) >= 2


def test_a_saved_notebook_keeps_the_chart_and_the_scores_and_their_text_stays_text():
    found = ev.Confirmation(1, 3, 1.5, 2.5, 5)
    score = ev.Score(MARKUP, 0.5, None, None, 1, 0, None, None, True)
    end = ev.SearchEnded("up", True, "Confirmed.", 1, found, found, MARKUP)
    board = board_of(1, 0.1, [3], end, ev.MapScored("up", "max", (score,), {}))
    html = saved_form(board, "marker")["text/html"]
    _, chart, scores = re.findall(r'src="([^"]*)"', html)
    assert "holdout" in texts_of(chart)
    assert MARKUP in texts_of(scores)
    assert MARKUP not in html
