"""The model here is a scripted endpoint."""

import re
from collections import Counter

import pytest
from support.chat_endpoint import ChatEndpoint, Raw, said

import dage_nb

ROWS = [{"n": n, "truth": "yes"} for n in range(40)]


@pytest.fixture
def model(project, monkeypatch):
    project.write("scoring.py", "def correct(row, answer):\n    return answer == row['truth']\n")
    with ChatEndpoint() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("DAGE_AGENT", "openai:scripted")
        yield endpoint


def flow(prompt="Label row ${item.n}", others=(), **keys):
    node = {"type": "llm", "prompt": prompt, "over": ROWS, "metric": "scoring.py:correct"}
    return {"nodes": {"rate": node | keys, **dict(others)}}


def number_in(request):
    return int(re.search(r"row (\d+)", said(request))[1])


def test_scores_count_rows_and_not_samples_and_a_gate_can_use_them(project, model):
    def answer(request):
        if number_in(request) == 0:
            return Raw(400)
        return "no" if "bad" in said(request) and number_in(request) % 2 else "yes"

    model.answer = answer
    gate = {"role": "gate", "deps": ["rate"], "code": "assert rate.scores().low.max() > 0.8"}
    keys = {"grid": {"style": ["good", "bad"]}, "samples": 2, "tolerate": 4}
    run = project.run(flow("${grid.style} row ${item.n}", {"enough": gate}, **keys))
    scores = run["rate"].scores()
    assert run.ok
    assert list(scores["style"]) == ["good", "bad"]
    assert list(scores.score) == [39 / 40, 19 / 40]
    assert list(scores.n) == [40, 40]
    assert list(scores.failed) == [2, 2]
    assert list(scores.tied) == [True, False]
    assert run["rate"].frame()._score.sum() == 2 * (39 + 19)


def test_another_metric_pays_for_no_row_and_a_broken_one_fails(project, model):
    project.write("other.py", "def size(row, answer): return len(answer)\ndef bad(row): pass\n")
    project.run(flow(cache=True))
    run = project.run(flow(cache=True, metric="other.py:size", pick="min"))
    assert run["rate"].scores().score[0] == 2
    assert (
        "failed on every answer"
        in project.run(flow(cache=True, metric="other.py:bad"))["rate"].reason
    )
    assert 'defines no "gone"' in project.run(flow(metric="other.py:gone"))["rate"].reason
    assert len(model.requests) == len(ROWS)


def test_compare_says_whether_a_change_is_more_than_noise(project, model):
    runs = []
    for wrong in (range(20), range(2, 21), range(2)):
        model.answer = lambda request, wrong=wrong: "no" if number_in(request) in wrong else "yes"
        runs.append(project.run(flow()))
    assert "within noise" in repr(dage_nb.compare(runs[0], runs[1]))
    assert "better by more than noise" in repr(dage_nb.compare(runs[0], runs[2]))


def proposing(*proposals, is_right=lambda text: "Carefully" in text):
    left = iter(proposals)

    def answer(request):
        if "${item.n}" in said(request):
            return next(left)
        return "yes" if is_right(said(request)) or number_in(request) % 4 == 0 else "no"

    return answer


def test_a_confirmed_prompt_answers_the_map_and_no_row_is_paid_for_twice(project, model):
    model.answer = proposing(
        "Be careful.",
        "```\nCarefully label it\n```",
        "```\nSay ${item.truth} for row ${item.n}\n```",
        "Here:\n```text\nCarefully label row ${item.n}\n```",
    )
    run = project.run(flow(search=4, pick="max", cache=True))
    search = run["rate"].search
    assert list(search.frame().note) == [
        "the proposal has no code fence",
        "the proposal lacks ${item.n}",
        "the proposal adds ${item.truth}",
        "",
    ]
    assert (search.improved, search.best) == (True, 1)
    assert run["rate"].value == ["yes"] * len(ROWS)
    assert max(Counter(map(said, model.requests)).values()) == 1
    model.requests.clear()
    assert project.run(flow(search=9, pick="max", cache=True))["rate"].search.improved
    assert project.run(flow(search.prompt, cache=True))["rate"].value == ["yes"] * len(ROWS)
    assert not model.requests


def test_a_prompt_that_wins_only_on_the_rows_of_the_choice_is_not_taken(project, model):
    seen = set()

    def answer(request):
        text = said(request)
        if "${item.n}" in text:
            seen.update(number_in(one) for one in model.requests[:-1])
            return "```\nCarefully label row ${item.n}\n```"
        return "yes" if "Carefully" in text and number_in(request) in seen else "no"

    model.answer = answer
    run = project.run(flow(search=1, pick="max"))
    search = run["rate"].search
    assert run.ok
    assert list(search.frame().status) == ["kept"]
    assert (search.improved, search.prompt) == (False, "Label row ${item.n}")
    assert run["rate"].value == ["no"] * len(ROWS)


def test_a_search_leaves_enough_of_the_budget_for_the_map(project, model):
    model.answer = proposing(*(f"```\nTry {n} on row ${{item.n}}\n```" for n in range(9)))
    run = project.run(flow(search=9, pick="max") | {"budget": {"tokens": 1000}})
    assert run.ok
    assert 0 < len(run["rate"].search.frame()) < 9


def test_too_few_rows_are_refused_before_any_is_paid_for(project, model):
    run = project.run(flow(search=2, pick="max", over=ROWS[:5] * 8))
    assert "needs 20 different rows, and it has 5" in run["rate"].reason
    assert not model.requests


def test_a_bad_key_stops_the_search(project, model):
    model.answer = lambda request: Raw(401)
    run = project.run(flow(search=2, pick="max", concurrency=1))
    assert "it stopped" in run["rate"].reason
    assert len(model.requests) == 1
