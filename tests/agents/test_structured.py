"""`expect` as the programs' own structured output. They are real; the model's API is scripted."""

import json

import pytest
from support.agent_programs import claude_env, codex_env
from support.scripted_api import Call, Say, ScriptedApi

from dage_nb.agents.structured import output_schema

FINDING = {
    "type": "object",
    "properties": {"line": {"type": "integer"}},
    "required": ["line"],
    "additionalProperties": False,
}
# Claude Code refuses to start on any of the keywords that this has beside the plain ones.
FINDINGS = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "array",
    "items": {"$ref": "#/$defs/Finding"},
    "$defs": {"Finding": {**FINDING, "x-note": 1, "dependentRequired": {}}},
}


def test_claude_code_holds_the_model_to_the_schema(bench):
    wrong, right = (Call("StructuredOutput", {"answer": [{"line": n}]}) for n in ("two", 2))
    with ScriptedApi(wrong, right) as api:
        bench.env = claude_env(api, bench.home)
        assert json.loads(bench.ask("claude", schema=FINDINGS)) == [{"line": 2}]
    assert "must be integer" in api.heard(1)


def test_codex_sends_the_schema_as_its_response_format(bench):
    with ScriptedApi(Say('{"answer": [{"line": 2}]}')) as api:
        bench.env = codex_env(api, bench.home)
        assert json.loads(bench.ask("codex", schema=FINDINGS)) == [{"line": 2}]
    assert api.requests[0]["text"]["format"]["schema"]["$defs"] == {"Finding": FINDING}


@pytest.mark.parametrize(
    ("schema", "closed"),
    [
        (FINDING, True),
        ({"type": "array", "items": {"type": "string"}}, True),
        ({**FINDING, "required": []}, False),
        ({**FINDING, "additionalProperties": True}, False),
        ({"type": "array"}, False),
        ({"type": "array", "items": {"type": "object"}}, False),
    ],
)
def test_only_a_schema_that_names_and_requires_every_field_is_closed(schema, closed):
    assert output_schema(schema).is_closed is closed


def test_leaving_a_keyword_out_never_narrows_the_schema():
    named = {"type": "object", "patternProperties": {"^a": {}}, "additionalProperties": False}
    assert output_schema(named).schema == {"type": "object"}
    pair = {"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}}
    assert output_schema(pair).schema["properties"] == {"answer": {"type": "array"}}
