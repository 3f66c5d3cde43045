"""Any program that speaks the Agent Client Protocol, such as Gemini CLI or OpenCode."""

import asyncio
import importlib
from collections.abc import Mapping

from dage_nb.agents.program import missing_extra, missing_program, split_command
from dage_nb.agents.protocol import AgentError, Request
from dage_nb.agents.sessions import earlier_session


class Acp:
    # Not `tools`: an agent is bound only when it chooses to ask.
    honours = frozenset({"mcp", "hide", "session"})

    def __init__(self, line: str) -> None:
        self._argv = split_command("acp", line)

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        fix = "Install it, or give its full path."
        return missing_extra("acp", "acp") or missing_program(self._argv[0], env, fix)

    async def run(self, request: Request) -> str:
        # OpenCode's fork works on in the folder of the original, whichever one it is given.
        if (earlier := earlier_session(request)) and earlier.has_moved(request):
            raise AgentError("its session belongs to another folder")
        # The import is slow, and would hold up every other node.
        await asyncio.to_thread(importlib.import_module, "dage_nb.agents.acp_client")
        from dage_nb.agents.acp_client import converse

        return await converse(self._argv, request)
