"""Where a model's server is, and what its address says of it."""

from collections.abc import Mapping
from urllib.parse import urlsplit

_SUFFIX = "_BASE_URL"
_OF_PROGRAMS = {
    "claude": ("ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
    "codex": ("OPENAI_BASE_URL",),
    "acp": ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"),
    "cohere": ("CO_BASE_URL",),
}
_OPENAI_HOSTS = (".openai.com", ".openai.azure.com")
_OTHER_MAKERS_HOSTS = (".anthropic.com", ".googleapis.com")


def variable_prefix(provider: str) -> str:
    return provider.strip().upper().replace("-", "_")


def url_variable(provider: str) -> str:
    return variable_prefix(provider) + _SUFFIX


def addresses_for(spec: str, env: Mapping[str, str], *, is_agent: bool = False) -> dict[str, str]:
    """Those that are set for the spec's provider. All, if a reference stands in for it."""
    provider = spec.partition(":")[0]
    names = sorted(env) if "${" in provider else [url_variable(provider)]
    if is_agent:
        names += _OF_PROGRAMS.get(provider, ())
    return {
        name: env[name].rstrip("/") for name in names if name.endswith(_SUFFIX) and env.get(name)
    }


def is_openai(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(_OPENAI_HOSTS)


def shows_schemas(url: str) -> bool:
    """Whether the server is known to tell its model of a response format, and not only hold it."""
    return (urlsplit(url).hostname or "").endswith((*_OPENAI_HOSTS, *_OTHER_MAKERS_HOSTS))
