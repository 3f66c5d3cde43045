"""The environment variables that say where a model's server is."""

from collections.abc import Mapping

_SUFFIX = "_BASE_URL"


def variable_prefix(provider: str) -> str:
    return provider.strip().upper().replace("-", "_")


def url_variable(provider: str) -> str:
    return variable_prefix(provider) + _SUFFIX


def addresses_for(spec: str, env: Mapping[str, str]) -> dict[str, str]:
    """Those that are set for the spec's provider. All, if a reference stands in for it."""
    provider = spec.partition(":")[0]
    names = sorted(env) if "${" in provider else [url_variable(provider)]
    return {
        name: env[name].rstrip("/") for name in names if name.endswith(_SUFFIX) and env.get(name)
    }
