"""The same endings and faults through every back end, as a plain call and as an agent.

The programs and SDKs are real, and only the model's API is scripted. Each case names the source of
its reply's shape. "pydantic-ai" stands for the providers' errors as its `_model_errors.py` and
`models/anthropic/_errors.py` quote them.
"""

import asyncio
import json
from typing import Any

import pytest
from pydantic import BaseModel, TypeAdapter
from support import agent_programs
from support.scripted_api import OUTPUT_TOKENS, Call, Fail, Say, ScriptedApi

from dage_nb.agents import asking
from dage_nb.agents.protocol import AgentError, PlainCall, Reply
from dage_nb.agents.registry import find_backend
from dage_nb.processes.spawn import Processes

SPECS = (
    "openai:gpt-5.6-sol",
    "openai-responses:gpt-5.6-sol",
    "anthropic:claude-sonnet-4-6",
    "ollama:m",
)
PLAIN = [f"llm {spec}" for spec in SPECS]
LOOPS = [f"agent {spec}" for spec in ("openai:gpt-4o", *SPECS[1:])]
CHAT = ["llm openai:gpt-5.6-sol", "llm ollama:m"]
PROGRAMS = {"agent claude": agent_programs.claude_env, "agent codex": agent_programs.codex_env}
ACP = "agent acp:opencode acp"  # which is slow to start, and so gets one case
ALL = [*PLAIN, *LOOPS, *PROGRAMS]
LABEL = {
    "type": "object",
    "properties": {"label": {"enum": ["good", "bad"], "description": "Its mood"}},
}


def through(names):
    return pytest.mark.parametrize("caller", names, indirect=True)


class Caller:
    def __init__(self, name, bench, api):
        self.kind, self.spec = name.split(maxsplit=1)
        self.bench, self.api, self.heard = bench, api, bench.heard
        usual = agent_programs.opencode_env if name == ACP else agent_programs.builtin_env
        make_env = PROGRAMS.get(name, usual)
        bench.env = make_env(api, bench.home) | {"OLLAMA_BASE_URL": f"{api.url}/v1"}

    def ask(self, *steps, call=None, times=1, **options):
        self.api.steps = list(steps)
        if self.kind == "agent":
            return Reply(self.bench.ask(self.spec, **options))

        async def main():
            request, backend = self.bench.request(Processes(), **options), find_backend(self.spec)
            try:
                for _ in range(times):
                    reply = await asking.ask_plainly(backend, request, call or PlainCall())
                return reply
            finally:
                await request.endpoints.close()

        return asyncio.run(main())

    def fault(self, *steps, **options):
        with pytest.raises(AgentError) as caught:
            self.ask(*steps, **options)
        return caught.value


@pytest.fixture
def caller(request, bench):
    with ScriptedApi() as api:
        yield Caller(request.param, bench, api)


ENDINGS = {
    "none": None,  # pydantic-ai's models/openai/_chat_streaming.py takes this for "stop"
    "abort": "abort",  # vLLM's `FinishReason.ABORT`
    "filter": "content_filter",  # `finish_reason` in OpenAI's SDK, `refusal` in Anthropic's
    "limit": "length",  # `finish_reason` in OpenAI's SDK, `max_tokens` in Anthropic's
}


@through(ALL)
@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_reply_that_is_not_whole_is_never_an_answer(caller, ending, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_DELAYS", ())
    step = Say("VERDICT: PASS", ending=ending)
    if caller.kind == "llm" and ending == "length":
        assert caller.ask(step) == Reply("VERDICT: PASS", is_cut_off=True)
    else:
        assert not caller.fault(step).fatal


# An `error` chunk as `Stream.__stream__` in OpenAI's SDK reads it; pydantic-ai has its type.
SERVER_ERROR = {"type": "server_error", "message": "The server had an error. Sorry about that!"}


@through([*PLAIN, *LOOPS, "agent codex"])
@pytest.mark.parametrize("broken", [Say("Half", ending=None), Say("Half", error=SERVER_ERROR)])
def test_a_stream_that_breaks_is_asked_for_again(caller, broken):
    assert caller.ask(broken, Say("Whole.")) == Reply("Whole.")


@through(["agent claude"])
@pytest.mark.parametrize("ending", ["length", None])
def test_claude_codes_continued_reply_is_whole(caller, ending):
    """As Claude Code 2.1.358 goes on by itself. What it said before a tool call is no part of it."""
    aside = [Say("Let me lo", ending=ending), Call("Bash", {"command": "true"})]
    pieces = [Say("One, ", ending=ending), Say("tw", ending=ending), Say("o.")]
    assert caller.ask(*aside, *pieces).text == "One, two."


LASTING_FAULTS = {
    # pydantic-ai, from OpenAI's guide to its error codes
    "no credit": Fail(429, {"type": "insufficient_quota", "code": "insufficient_quota", "message": "Pay."}),
    # pydantic-ai, from Anthropic's page on rate limits
    "own spend limit": Fail(400, {"type": "invalid_request_error", "message": "You have reached your specified API usage limits."}),
    # earendil-works/pi#4172
    "ChatGPT's limit": Fail(429, {"type": "usage_limit_reached", "message": "The usage limit has been reached", "resets_at": 4102502400}),
    # pydantic-ai's `google_error_reason`
    "Gemini's bad key": Fail(400, {"code": 400, "message": "API key not valid. Please pass a valid API key.", "status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}),
}  # fmt: skip


@through(ALL)
@pytest.mark.parametrize("refusal", LASTING_FAULTS.values(), ids=LASTING_FAULTS)
def test_a_fault_that_every_row_would_meet_stops_the_map_at_once(caller, refusal):
    fault = caller.fault(refusal, schema=LABEL)
    assert (fault.fatal, fault.passing) == (True, False), fault
    if caller.spec != "claude":  # which tries a dozen forms of a request that got a 400
        assert len(caller.api.requests) == 1


@through([ACP])
def test_an_acp_agents_spend_limit_stops_the_map(caller):
    assert caller.fault(LASTING_FAULTS["own spend limit"]).fatal


@through(["agent codex"])
def test_chatgpts_limit_says_when_it_resets(caller):
    assert "2100" in str(caller.fault(LASTING_FAULTS["ChatGPT's limit"]))


@through(["agent claude"])
def test_claudes_subscription_limit_stops_the_map_and_says_when_it_resets(caller):
    """The headers are from manaflow-ai/subrouter#24."""
    del caller.bench.env["ANTHROPIC_API_KEY"], caller.bench.env["CLAUDE_CODE_MAX_RETRIES"]
    caller.bench.env["CLAUDE_CODE_OAUTH_TOKEN"] = "scripted-token"
    limit = {"status": "rejected", "reset": "4102502400", "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    fault = caller.fault(Fail(429, headers=headers))
    assert fault.fatal
    assert "4pm" in str(fault)
    assert len(caller.api.requests) == 1


@through([*PLAIN, *LOOPS])
def test_a_gateways_cause_is_shown_and_a_prompts_own_fault_spares_the_others(caller):
    """open-webui/computer#293, and pydantic-ai's `metadata_raw_error`."""
    raw = json.dumps({"error": {"message": "prompt is too long: 210000 tokens"}})
    refusal = Fail(400, {"message": "Provider returned error", "metadata": {"raw": raw}})
    fault = caller.fault(refusal, schema=LABEL)
    assert "210000" in str(fault)
    assert (fault.fatal, len(caller.api.requests)) == (False, 1)


def refusing(name):
    """stanfordnlp/dspy#8642."""
    error = {"message": f"Unsupported value: '{name}'.", "param": name, "code": "unsupported_value"}
    return lambda body: Fail(400, error) if name in body else Say('{"label": "good"}')


@through(["llm openai:m", "llm openai-responses:gpt-4o", *PLAIN[2:]])
def test_a_refused_temperature_is_sent_once_and_then_left_out_with_a_warning(caller):
    caller.ask(refusing("temperature"), call=PlainCall(temperature=0), schema=LABEL, times=3)
    assert ["temperature" in body for body in caller.api.requests] == [True, False, False, False]
    assert "refuses `temperature: 0`" in caller.heard.warnings[0]


@through([*PLAIN, *LOOPS])
def test_a_field_of_request_reaches_the_server_and_its_refusal_stops_the_map(caller):
    fields = {"chat_template_kwargs": {"enable_thinking": False}}
    assert caller.fault(refusing("chat_template_kwargs"), fields=fields, schema=LABEL).fatal
    (body,) = caller.api.requests
    assert body["chat_template_kwargs"] == {"enable_thinking": False}


@through(LOOPS)
def test_a_model_that_takes_no_tools_stops_the_map(caller):
    """Ollama 0.24.0's words for a model whose template has no tools."""
    assert caller.fault(Fail(400, {"message": "library/m does not support tools"})).fatal


LEASE = "The tenant shall keep the yard tidy. " * 600


@through([*PLAIN, *LOOPS])
def test_a_prompt_that_the_server_cut_fails_and_one_from_its_cache_does_not(caller):
    """ollama/ollama#17427: of a prompt that is too long it keeps half of the context, and 2."""
    assert "OLLAMA_CONTEXT_LENGTH" in str(
        caller.fault(Say("None.", input_tokens=2050), prompt=LEASE)
    )
    assert (
        caller.ask(Say("None.", input_tokens=4800, cache_reads=4000), prompt=LEASE).text == "None."
    )


@through(CHAT)
def test_a_prompt_that_just_fills_ollamas_context_is_told_from_one_that_it_cut(caller):
    """As Ollama 0.24.0 answered: a prompt that is a little too long counts as the whole context."""

    def counted(tokens):
        return Say("None.", input_tokens=tokens, fingerprint="fp_ollama")

    assert caller.ask(counted(4096), counted(4105), prompt=LEASE).text == caller.heard.said
    assert "OLLAMA_CONTEXT_LENGTH" in str(caller.fault(counted(4096), prompt=LEASE))


@through(["agent ollama:m"])
def test_a_conversation_that_outgrows_the_context_fails(caller):
    """esengine/DeepSeek-Reasonix#10245."""
    (caller.bench.cwd / "lease").write_text(LEASE.replace(". ", ".\n"))
    steps = Call("read_file", {"path": "lease"}), Say("None.", input_tokens=2051)
    assert "OLLAMA_CONTEXT_LENGTH" in str(caller.fault(*steps))


@through([*PLAIN, *LOOPS])
def test_reasoning_goes_to_the_transcript_and_not_into_the_answer(caller):
    assert caller.ask(Say("urgent", reasoning="Nobody can pay.")).text == "urgent"
    assert caller.heard.said.strip() == "<think>\nNobody can pay.\n</think>\nurgent"


@through(CHAT)
def test_json_that_is_filed_under_reasoning_is_the_answer_and_other_reasoning_is_not(caller):
    """lmstudio-ai/lmstudio-bug-tracker#1773."""
    assert (
        caller.ask(Say("", reasoning='{"label": "bad"}'), schema=LABEL).text == '{"label": "bad"}'
    )
    assert caller.ask(Say("", reasoning='Maybe {"label": "bad"}'), schema=LABEL).text == ""


@through(CHAT)
def test_a_local_model_is_told_the_labels_and_their_meaning(caller):
    """ollama/ollama#8162."""
    caller.ask(Say("{}"), schema=LABEL)
    (body,) = caller.api.requests
    assert body["messages"][-1]["content"].endswith('label: "good" or "bad". Its mood')
    assert body["response_format"]["type"] == "json_schema"


class Tree(BaseModel):
    children: list["Tree"]


class Loose(BaseModel):
    anything: Any


OPEN_SCHEMAS = {
    "dict": TypeAdapter(dict[str, int]).json_schema(),
    "object": {"type": "object"},
    "nested": {"type": "object", "properties": {"counts": {"type": "object"}}},
    "recursive": Tree.model_json_schema(),
    "field of any type": Loose.model_json_schema(),
    "any": {},
}


@through(PLAIN)
@pytest.mark.parametrize("schema", OPEN_SCHEMAS.values(), ids=OPEN_SCHEMAS)
def test_a_schema_is_never_closed_on_the_way(caller, schema):
    """`transform_schema` in Anthropic's SDK closes each object, and so a dict can only be {}."""
    assert caller.ask(Say('{"a": 1}'), schema=schema).text == '{"a": 1}'
    assert '"additionalProperties": false' not in caller.api.heard()
    assert not caller.heard.warnings


@through(PLAIN)
def test_a_list_is_asked_for_within_an_object(caller):
    """OpenAI takes a response format only with an object at its top: 567-labs/instructor#1086."""
    schema = TypeAdapter(list[int]).json_schema()
    assert caller.ask(Say('{"answer": [1]}'), schema=schema).text == "[1]"
    assert '"required": ["answer"]' in caller.api.heard()


@through([name for name in ALL if "ollama" not in name and "4o" not in name])
def test_writing_to_the_cache_costs_more_than_plain_input(caller):
    model = "gpt-5.6-sol" if caller.spec == "codex" else None
    caller.ask(Say("Done."), model=model)
    plain = caller.heard.cost
    caller.ask(Say("Done.", cache_writes=80), model=model)
    assert caller.heard.cost - plain > plain > 0


@through(["llm openai:m", "agent openai:m"])
def test_thinking_that_is_only_in_the_total_is_counted(caller):
    """router-for-me/CLIProxyAPI#5733, of Gemini over Chat Completions."""
    caller.ask(Say("Done.", uncounted_tokens=500))
    assert caller.heard.tokens == 100 + OUTPUT_TOKENS + 500


@through(["agent anthropic:claude-sonnet-4-6"])
def test_the_loop_asks_anthropic_to_cache_the_conversation(caller):
    caller.ask(Call("list_files", {}), Say("Done."))
    assert "cache_control" in caller.api.requests[-1]["messages"][-1]["content"][-1]


# GoogleChromeLabs/webmcp-tools#417
USE_RESPONSES = {
    "message": "Function tools with reasoning_effort are not supported for gpt-5.6-terra in "
    "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    "param": "reasoning_effort",
}


@through(["agent openai"])
@pytest.mark.parametrize(
    ("model", "is_openai", "refusals"),
    [("gpt-5.5", True, 0), ("gpt-5.6-terra", False, 0), ("alias", False, 1)],
    ids=["at OpenAI", "known to need it", "told by a gateway"],
)
def test_an_agent_uses_the_responses_api_where_tools_need_it(
    caller, model, is_openai, refusals, monkeypatch
):
    monkeypatch.setattr("dage_nb.agents.api.is_openai", lambda _: is_openai)
    write = Call("write_file", {"path": "answer", "content": "42"})
    steps = [Fail(400, USE_RESPONSES)] * refusals + [write, Say("Done.")]
    assert caller.ask(*steps, model=model, fields={"reasoning_effort": "low"}).text == "Done."
    assert (caller.bench.cwd / "answer").read_text() == "42"
    assert caller.api.paths[-2:] == ["/v1/responses"] * 2
    assert caller.api.requests[-1]["reasoning"]["effort"] == "low"
    assert caller.api.requests[-1]["store"] is False


@through(["llm azure:gpt-4o", "agent azure-responses:gpt-4o"])
def test_azure_takes_its_variables_from_the_node(caller):
    caller.bench.env |= {
        "AZURE_OPENAI_ENDPOINT": caller.api.url,
        "AZURE_OPENAI_API_KEY": "of-the-node",
        "OPENAI_API_VERSION": "2025-04-01-preview",
    }
    assert caller.ask(Say("Done.")).text == "Done."
    assert caller.api.headers[0]["api-key"] == "of-the-node"
