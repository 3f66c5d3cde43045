"""A plain call to any model of pydantic-ai. Needs the `api` extra."""

from functools import partial

from pydantic_ai import messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from dage_nb.agents.api_faults import Advice, as_agent_errors
from dage_nb.agents.prices import PriceList
from dage_nb.agents.protocol import AgentError, PlainCall, Reply, Reporter, Request
from dage_nb.agents.response_formats import Format, FormatChooser, prompt_in
from dage_nb.agents.stall import StallWatch
from dage_nb.agents.wording import well_formed


class ModelCompletion:
    """One model at one address."""

    def __init__(self, model: Model, advice: Advice) -> None:
        self._model, self._advice = model, advice
        self._prices = PriceList(model.model_name, model.base_url, model.system)
        has_schemas = model.profile.get("supports_json_schema_output", False)
        self._formats = FormatChooser([Format.SCHEMA] * has_schemas + [Format.TEXT])

    async def complete(self, request: Request, call: PlainCall) -> Reply:
        return await self._formats.ask(request, partial(self._ask_in, request, call))

    async def _ask_in(self, request: Request, call: PlainCall, form: Format) -> Reply:
        who, watch = self._advice.who, StallWatch(request.env)
        with as_agent_errors(self._advice):
            opening = model_request_stream(
                self._model,
                _conversation(request, call, form),
                model_settings=_settings(call, self._model),
                model_request_parameters=_parameters(request, form),
            )
            async with watch.watching(who), opening as stream:
                try:
                    async for event in stream:
                        watch.heard()
                        if text := text_in(event):
                            request.reporter.say(text)
                finally:
                    response = stream.get()
                    self._report(response.usage, request.reporter)
        if response.finish_reason in ("content_filter", "error"):
            raise AgentError(f"{who} stopped early: {response.finish_reason}")
        return Reply(response.text or "", is_cut_off=response.finish_reason == "length")

    def _report(self, usage: RequestUsage, reporter: Reporter) -> None:
        if usage.total_tokens:
            written, cached = usage.output_tokens, usage.cache_read_tokens
            cost = self._prices.cost_usd(usage.input_tokens, written, cached)
            reporter.usage(usage.total_tokens, cost, cached, output_tokens=written)


def text_in(event: messages.AgentStreamEvent) -> str:
    """The piece of the model's message that the event brings, if any."""
    match event:
        case (
            messages.PartStartEvent(part=messages.TextPart(content=text))
            | messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text))
        ):
            return text
    return ""


def _conversation(request: Request, call: PlainCall, form: Format) -> list[messages.ModelMessage]:
    prompt = well_formed(prompt_in(form, request))
    files = [
        messages.BinaryContent(one.data, media_type=one.media_type) for one in call.attachments
    ]
    system = [messages.SystemPromptPart(well_formed(request.system))] if request.system else []
    question = messages.UserPromptPart([*files, prompt] if files else prompt)
    turns: list[messages.ModelMessage] = [messages.ModelRequest([*system, question])]
    for answer, complaint in call.corrections:
        turns.append(messages.ModelResponse([messages.TextPart(well_formed(answer))]))
        turns.append(messages.ModelRequest([messages.UserPromptPart(well_formed(complaint))]))
    return turns


def _settings(call: PlainCall, model: Model) -> ModelSettings:
    settings = ModelSettings()
    if call.temperature is not None:
        settings["temperature"] = call.temperature
        if model.system == "anthropic":  # later versions of its API have no temperature
            settings["extra_headers"] = {"anthropic-version": "2023-06-01"}
    if call.seed is not None:
        settings["seed"] = call.seed
    if call.max_tokens is not None:
        settings["max_tokens"] = call.max_tokens
    return settings


def _parameters(request: Request, form: Format) -> ModelRequestParameters:
    if form is not Format.SCHEMA or request.schema is None:
        return ModelRequestParameters()
    answer = OutputObjectDefinition(dict(request.schema), name="answer")
    return ModelRequestParameters(output_mode="native", output_object=answer)
