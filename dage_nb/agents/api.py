"""The built-in tool loop's two kinds of endpoint: OpenAI-compatible and Anthropic-compatible."""

import asyncio
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import urlsplit

from dage_nb.agents.program import missing_extra
from dage_nb.agents.protocol import Request

if TYPE_CHECKING:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel

_NO_KEY = "none"  # local servers take any key, and the clients insist on one


class _Endpoint:
    name: ClassVar[str]
    key_variable: ClassVar[str]
    url_variable: ClassVar[str]
    hosted_url: ClassVar[str]

    def __init__(self, model: str) -> None:
        self._model = model

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        if missing := missing_extra("api", "pydantic_ai", self.name):
            return missing
        if not (model or self._model):
            return f'"{self.name}" needs a model. Write "{self.name}:MODEL", or set `model`.'
        url = env.get(self.url_variable)
        if not url and not env.get(self.key_variable):
            return (
                f"{self.key_variable} is not set. Set it, or point {self.url_variable} at a "
                "server that needs no key."
            )
        if url and not _is_web_address(url):
            return f"{self.url_variable} is no web address. Write it as http://HOST:PORT/PATH."
        return None

    async def run(self, request: Request) -> str:
        # The imports take seconds, and would hold up every other node.
        model = await asyncio.to_thread(self._load, request)
        from dage_nb.agents.api_loop import run_loop

        async with model.client:
            who = f"{self.name}:{model.model_name}"
            return await run_loop(model, request, who, self.key_variable, self.url_variable)

    def _load(self, request: Request) -> "OpenAIChatModel | AnthropicModel":
        importlib.import_module("dage_nb.agents.api_loop")
        return self._connect(
            request.model or self._model,
            request.env.get(self.url_variable) or self.hosted_url,
            request.env.get(self.key_variable, "").strip() or _NO_KEY,
        )

    def _connect(self, model: str, url: str, key: str) -> "OpenAIChatModel | AnthropicModel":
        raise NotImplementedError


class OpenAi(_Endpoint):
    name = "openai"
    key_variable, url_variable = "OPENAI_API_KEY", "OPENAI_BASE_URL"
    hosted_url = "https://api.openai.com/v1"

    def _connect(self, model: str, url: str, key: str) -> "OpenAIChatModel":
        from openai import AsyncOpenAI
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        # Chat Completions, because that is what other servers implement.
        client = AsyncOpenAI(base_url=url, api_key=key, timeout=None)
        return OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client))


class Anthropic(_Endpoint):
    name = "anthropic"
    key_variable, url_variable = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
    hosted_url = "https://api.anthropic.com"

    def _connect(self, model: str, url: str, key: str) -> "AnthropicModel":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = AsyncAnthropic(base_url=url, api_key=key, timeout=None)
        return AnthropicModel(model, provider=AnthropicProvider(anthropic_client=client))


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
