"""What a map spends, and when it stops spending. The model's endpoint is scripted."""

import resource
import threading

import pytest
from support.chat_endpoint import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Raw,
    as_default_agent,
    said,
)

from dage_nb import Flow

TOKENS = INPUT_TOKENS + OUTPUT_TOKENS


@pytest.fixture
def endpoint(project, monkeypatch):
    yield from as_default_agent(monkeypatch, "gpt-4o-mini")


def rows(count, **keys):
    return Flow().add("n", type="llm", over=range(count), prompt="${item}", **keys)


def test_a_map_has_the_cost_and_tokens_of_its_items_and_the_run_counts_them_once(endpoint):
    inner = {"nodes": {"ask": {"type": "llm", "prompt": "Go."}}}
    run = rows(3).add("nested", over=[1, 2], **{"def": inner}).run()
    assert (run["n"].tokens, run["n"].output_tokens) == (3 * TOKENS, 3 * OUTPUT_TOKENS)
    assert run["n"].cost_usd == pytest.approx(3 * run["n[0]"].cost_usd)
    assert run.report()["nodes"]["nested"]["tokens"] == 2 * TOKENS
    assert f"{5 * TOKENS} tokens" in run.markdown()


def test_a_limit_estimates_the_later_maps_too(endpoint):
    flow = rows(100)
    flow.add("doubled", code="n * 2", deps="n")
    flow.add("second", type="llm", over="${nodes.doubled.json}", prompt="${item}")
    flow.add("apart", type="llm", over=[1, 2], prompt="${item}", deps="second")
    first, second = flow.run(limit=5).warnings
    assert "The other 95 would take about" in first
    assert '"second" ran 5 of about 200 items, since "n" was cut short' in second
    assert f"{(95 + 195) * TOKENS:,} tokens" in second.partition("With the maps before it")[2]


def test_a_maps_own_concurrency_is_enough_even_with_few_open_files(endpoint):
    together = threading.Barrier(80, timeout=60)
    endpoint.answer = lambda _: str(together.wait())
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        assert rows(80, concurrency=80).run().ok
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_cap_that_the_run_states_holds_a_map_back(endpoint):
    assert rows(20, concurrency=20).run(concurrency=1).ok
    assert endpoint.connections == 1


def test_an_unknown_refusal_stops_a_map_only_while_no_item_has_passed(endpoint):
    endpoint.answer = lambda _: Raw(400, "Your organization must be verified.")
    assert "it stopped" in rows(100, concurrency=1).run()["n"].reason
    assert len(endpoint.requests) == 10
    endpoint.answer = lambda request: "ok" if said(request) == "0" else Raw(400, "No.")
    assert rows(20, concurrency=1, tolerate=19).run().ok


def test_an_agent_that_may_write_and_uses_no_tool_gets_a_warning(endpoint):
    flow = (
        Flow().add("fix", prompt="Fix it.").add("look", prompt="Look.", role="context", deps="fix")
    )
    (warning,) = flow.run().warnings
    assert warning.startswith('"fix": it used no tool')


def test_request_takes_references_at_any_depth_and_counts_for_the_cache(endpoint):
    def ask(effort):
        request = {"reasoning": {"effort": "${vars.effort}"}, "stop": ["${item}"], "top_k": 3}
        return rows(1, request=request, cache=True).run(vars={"effort": effort})["n"]

    assert [ask(effort).reused for effort in ("low", "low", "high")] == [False, True, False]
    sent = endpoint.requests[-1]
    assert (sent["reasoning"], sent["stop"], sent["top_k"]) == ({"effort": "high"}, [0], 3)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_second_maps_table_has_its_own_status_and_keeps_the_firsts(project, library):
    module = pytest.importorskip(library)
    table = getattr(module, "DataFrame", None) or module.table
    flow = Flow().add("first", over=table({"n": [1, 0]}), code="{}")
    flow.add("second", over="${nodes.first.frame}", code="1 / item['n']", tolerate=1)
    frame = flow.run()["second"].frame()
    assert list(map(str, frame["_status"])) == ["success", "failed"]
    assert list(map(str, frame["_status_item"])) == ["success", "success"]
