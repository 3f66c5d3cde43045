"""pydantic-ai's model for any Chat Completions server. Needs the `api` extra."""

from collections.abc import AsyncIterator

from openai.types.chat import ChatCompletionChunk
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse


class ChatModel(OpenAIChatModel):
    """Counts the thinking that Gemini's compatible endpoint shows only in `total_tokens`."""

    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _Stream


class _Stream(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        async for chunk in super().validate_chunks():
            if usage := chunk.usage:
                beyond_prompt = (usage.total_tokens or 0) - (usage.prompt_tokens or 0)
                usage.completion_tokens = max(usage.completion_tokens or 0, beyond_prompt)
            yield chunk
