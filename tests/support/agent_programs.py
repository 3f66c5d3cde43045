"""Environments, built from scratch, that point real agent programs at a scripted API."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest

_TOOLS = Path(__file__).resolve().parents[2] / ".tools/node_modules/.bin"


def base_env(api, home, *programs):
    """Only these programs and the system's are on PATH."""
    for folder in ("bin", "tmp"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    for program in programs:
        link = home / "bin" / program.name
        link.unlink(missing_ok=True)
        link.symlink_to(program)
    return {
        "PATH": f"{home}/bin:/usr/bin:/bin",
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        # The scripted API refuses to be a proxy, so update checks and the like go nowhere.
        "HTTPS_PROXY": api.url,
        "NO_PROXY": "127.0.0.1",
    }


def claude_env(api, home):
    package = importlib.util.find_spec("claude_agent_sdk")
    folder = package and Path(package.origin).with_name("_bundled")
    return base_env(api, home, _program("claude", folder, "install claude-agent-sdk")) | {
        "ANTHROPIC_API_KEY": "scripted-key",
        "ANTHROPIC_BASE_URL": api.url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }


def codex_env(api, home):
    env = base_env(api, home, _program("codex"), _program("node"))
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(f"""
        model = "gpt-5.5"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        [model_providers.scripted]
        name = "scripted"
        base_url = "{api.url}/v1"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
        request_max_retries = 0
        stream_max_retries = 0
    """)
    return env | {"OPENAI_API_KEY": "scripted-key"}


def opencode_env(api, home):
    prices = {"cost": {"input": 1, "output": 2}, "limit": {"context": 200_000, "output": 8000}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{api.url}/v1", "apiKey": "scripted-key"},
        "models": {"first": prices, "second": prices},
    }
    config = {
        "model": "scripted/first",
        "enabled_providers": ["scripted"],
        "provider": {"scripted": provider},
        "agent": {"title": {"disable": True}},
        "permission": {"edit": "ask", "bash": "ask"},
        "snapshot": False,
    }
    switches = ("AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "MODELS_FETCH")
    return base_env(api, home, _program("opencode")) | {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_PURE": "1",
        **{f"OPENCODE_DISABLE_{switch}": "1" for switch in switches},
    }


def builtin_env(api, home):
    """For the `openai:` and `anthropic:` back ends."""
    return base_env(api, home) | {
        "ANTHROPIC_API_KEY": "scripted-key",
        "ANTHROPIC_BASE_URL": api.url,
        "OPENAI_API_KEY": "scripted-key",
        "OPENAI_BASE_URL": f"{api.url}/v1",
    }


def _program(name, folder=_TOOLS, fix="run .ci/agents"):
    found = (folder and shutil.which(name, path=folder)) or shutil.which(name)
    if not found:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is missing: {fix}")
    return Path(found)
