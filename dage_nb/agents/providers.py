"""pydantic-ai's other providers, each under its own name, as in `ollama:qwen3`."""

import inspect
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dage_nb.agents.api import Endpoint, Target
from dage_nb.agents.protocol import AgentError
from dage_nb.agents.wording import brief

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from dage_nb.agents.http_client import PacedClient

# Making one of these may ask a cloud for credentials, which a check before the run must not.
_SIGN_IN_BY_THEMSELVES = ("bedrock", "google-cloud", "openai-codex", "openai-chatgpt")
_LOCAL_URLS = {"ollama": "http://localhost:11434/v1"}
_HTTPX2 = re.compile(r"httpx2|HTTPClient")  # the rest want a client of the older httpx


def find_provider(name: str, model: str) -> "Provider | None":
    """None if pydantic-ai has no such provider. Raises AgentError if it lacks its package."""
    if not find_spec("pydantic_ai"):
        return None
    from pydantic_ai.providers import infer_provider_class

    try:
        return Provider(name, infer_provider_class(name), model)
    except ValueError:
        return None
    except ImportError as error:
        raise AgentError(f'"{name}" needs another package. {brief(str(error))}') from None


class Provider(Endpoint):
    def __init__(self, name: str, provider_class: type[Any], model: str) -> None:
        self.name, self._class = name, provider_class
        super().__init__(model)
        self._parameters = inspect.signature(provider_class).parameters
        client = self._parameters.get("http_client")
        self.paces_itself = bool(client and _HTTPX2.search(str(client.annotation)))

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        if found := super().problem(env, model):
            return found
        try:
            if not self.name.startswith(_SIGN_IN_BY_THEMSELVES):
                self._connect(self._target(env, model), None)
        except AgentError as error:
            return str(error)
        return None

    def _connect(self, target: Target, client: "PacedClient | None") -> "Model":
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model

        if target.url and "base_url" not in self._parameters:
            message = f'"{self.name}" has one address, and {self.url_variable} is set. Unset it'
            raise AgentError(f'{message}, or use "openai:" with OPENAI_BASE_URL.', fatal=True)
        given = {
            "base_url": target.url or _LOCAL_URLS.get(self.name),
            "api_key": target.key,
            "http_client": client if self.paces_itself else None,
        }
        arguments = {key: given[key] for key in given if given[key] and key in self._parameters}
        try:
            return infer_model(f"{self.name}:{target.model}", lambda _: self._class(**arguments))
        except (UserError, ImportError) as error:
            raise AgentError(f'"{self.name}": {brief(str(error))}', fatal=True) from None
