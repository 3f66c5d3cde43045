"""The built-in tool loop. Needs the `api` extra."""

from collections.abc import AsyncIterable

from pydantic_ai import Agent, RunContext, Tool, messages
from pydantic_ai.models import Model
from pydantic_ai.usage import RunUsage, UsageLimits

from dage_nb.agents.api_faults import Advice, as_agent_errors
from dage_nb.agents.api_tools import Toolbox
from dage_nb.agents.protocol import AgentError, Request
from dage_nb.agents.stall import StallWatch
from dage_nb.agents.wording import denied, instructions, main_argument

_MOST_REQUESTS = 500
_BAD_CALLS_IN_A_ROW = 5


async def run_loop(model: Model, request: Request, advice: Advice) -> str:
    who = advice.who
    toolbox, watch = Toolbox(request), StallWatch(request.env)
    progress = _Progress(request, watch)
    agent = Agent(
        model,
        instructions=f"Your workspace is {request.cwd}.\n\n{instructions(request)}",
        # One at a time, so that two edits of a file don't lose one.
        tools=[Tool(tool, sequential=True) for tool in toolbox.tools()],
        retries=_BAD_CALLS_IN_A_ROW,
    )
    try:
        with as_agent_errors(advice):
            async with watch.watching(who):
                result = await agent.run(
                    request.prompt.encode(errors="replace").decode(),
                    usage=progress.usage,
                    usage_limits=UsageLimits(request_limit=_MOST_REQUESTS),
                    event_stream_handler=progress.follow,
                )
    finally:
        progress.report_usage()
    if result.response.finish_reason in ("length", "content_filter"):
        raise AgentError(f"{who} stopped early: {result.response.finish_reason}")
    if toolbox.denied_write and not request.read_only:
        raise denied(who, toolbox.denied_write)
    return result.output


class _Progress:
    def __init__(self, request: Request, watch: StallWatch) -> None:
        self.usage = RunUsage()  # the agent adds to it
        self._reporter, self._watch = request.reporter, watch
        self._tokens, self._cost = 0, 0.0

    async def follow(
        self, context: RunContext[object], events: AsyncIterable[messages.AgentStreamEvent]
    ) -> None:
        self.report_usage()
        async for event in events:
            self._watch.heard()
            match event:
                case (
                    messages.PartStartEvent(part=messages.TextPart(content=text))
                    | messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text))
                ):
                    self._reporter.say(text)
                case messages.PartEndEvent(part=messages.TextPart()):
                    self._reporter.say("\n")
                case messages.FunctionToolCallEvent(part=call):
                    self._reporter.tool(call.tool_name, main_argument(call.args_as_dict()))
                    self._watch.tool_started(call.tool_call_id)
                case messages.FunctionToolResultEvent():
                    self._watch.tool_ended(event.tool_call_id)

    def report_usage(self) -> None:
        tokens, cost = self.usage.total_tokens, float(self.usage.cost or 0)
        if tokens > self._tokens:
            priced = self.usage.cost is not None
            self._reporter.usage(tokens - self._tokens, cost - self._cost if priced else None)
            self._tokens, self._cost = tokens, cost
