"""Codex's flags for a node's permissions, `tools` and `mcp`."""

import json
from collections.abc import Sequence

from dage_nb.agents.grants import granted, unknown_tool
from dage_nb.agents.protocol import McpServer, Request
from dage_nb.flow.tools import TOOL_KINDS

USUAL = ("read", "write", "shell")


def grant_problem(who: str, tools: Sequence[str], servers: Sequence[McpServer]) -> str | None:
    if "read" in tools and "write" in tools and "shell" not in tools:
        return f"{who} reads through its shell, so `read` with `write` needs `shell` too."
    for server in servers:
        if server.transport == "sse":
            return f'{who} can\'t reach the MCP server "{server.name}" over SSE. Use its HTTP form.'
    return unknown_tool(who, tools, TOOL_KINDS)


def may_write(request: Request) -> bool:
    return "write" in granted(request, USUAL)


def permission_flags(request: Request) -> list[str]:
    if not may_write(request):
        flags = ["--sandbox=read-only"]
    elif request.bypass_permissions:
        flags = ["--dangerously-bypass-approvals-and-sandbox"]
    else:
        flags = ["--sandbox=workspace-write", f"--add-dir={request.notes.parent}"]
    if (tools := request.tools) is not None:
        flags += _settings(
            web_search="live" if "web" in tools else "disabled",
            **{"sandbox_workspace_write.network_access": "web" in tools},
        )
        if "read" not in tools and "shell" not in tools:
            flags += ["--disable=shell_tool", "--disable=view_image"]
    return flags


def mcp_flags(servers: Sequence[McpServer]) -> tuple[list[str], dict[str, str]]:
    """The flags, and the variables that they name. Anyone can read a secret in a flag."""
    flags: list[str] = []
    env: dict[str, str] = {}

    def variable(value: str) -> str:
        env[name := f"DAGE_MCP_{len(env)}"] = value
        return name

    for server in servers:
        entry: dict[str, object] = {"required": True, "default_tools_approval_mode": "approve"}
        if server.command:
            values = [f"{name}={value}" for name, value in server.env.items()]
            exports = "".join(f'export "${variable(value)}"; ' for value in values)
            words = [variable(word) for word in (server.command, *server.args)]
            script = exports + " ".join(["exec", *(f'"${word}"' for word in words)])
            names = list(env)[-len(values) - len(words) :]
            entry |= {"command": "/bin/sh", "args": ["-c", script], "env_vars": names}
        else:
            headers = {name: variable(value) for name, value in server.headers.items()}
            entry |= {"url": server.url, "env_http_headers": headers}
        flags += _settings(**{f"mcp_servers.{server.name}": entry})
    return flags, env


def _settings(**values: object) -> list[str]:
    return [f"--config={key}={_toml(value)}" for key, value in values.items()]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(one)}" for key, one in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
