import json

import pytest
from support.chat_endpoint import INPUT_TOKENS, OUTPUT_TOKENS, ChatEndpoint

from dage_nb import Flow
from dage_nb.agents import asking

SCHEMA = {"type": "object", "properties": {"label": {"enum": ["good", "bad"]}}}
GOOD = '{"label": "good"}'


@pytest.fixture
def endpoint(project, monkeypatch):
    with ChatEndpoint() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("DAGE_AGENT", "openai:small")
        monkeypatch.setattr(asking, "RETRY_DELAYS", (0.0,) * 3)
        yield endpoint


def run(**keys):
    flow = Flow()
    flow.add("n", **{"type": "llm", "prompt": "Rate it.", **keys})
    return flow.run()


def in_turn(*replies):
    """Each reply once, and the last from then on."""
    left = list(replies)
    return lambda _: left.pop(0) if left[1:] else left[0]


def warnings_of(run):
    return json.dumps(run.report()["warnings"])


def test_the_request_holds_the_nodes_words_and_settings_and_nothing_else(endpoint):
    endpoint.answer = in_turn(GOOD)
    node = run(system="Be brief.", temperature=0, seed=0, max_tokens=20, expect=SCHEMA)["n"]
    schema = {"name": "answer", "schema": SCHEMA, "strict": False}
    assert endpoint.requests == [
        {
            "model": "small",
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Rate it."},
            ],
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": 0,
            "seed": 0,
            "max_tokens": 20,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
    ]
    assert node.value == {"label": "good"}
    assert (node.input_tokens, node.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert (node.tokens, node.cost_usd) == (INPUT_TOKENS + OUTPUT_TOKENS, None)


def test_a_wrong_answer_is_asked_for_again_in_the_same_conversation(endpoint):
    endpoint.answer = in_turn("Hard to say.", '{"label": "so-so"}', GOOD)
    node = run(expect=SCHEMA)["n"]
    assert (node.value, node.attempts, node.output_tokens) == ({"label": "good"}, 1, 9)
    texts = [message["content"] for message in endpoint.requests[-1]["messages"]]
    assert texts[:2] == ["Rate it.", "Hard to say."] and "not JSON" in texts[2]
    assert texts[3] == '{"label": "so-so"}' and "at $.label, 'so-so' is not one of" in texts[4]


@pytest.mark.parametrize(("reask", "requests"), [(None, 3), (0, 1)])
def test_an_answer_that_stays_wrong_fails_the_node(endpoint, reask, requests):
    endpoint.answer = in_turn('{"label": "so-so"}')
    node = run(expect=SCHEMA, reask=reask)["n"]
    assert node.status == "failed" and "fails `expect`" in node.reason
    assert len(endpoint.requests) == requests
