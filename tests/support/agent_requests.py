"""Asks an agent as a node would, and keeps all that it reports."""

import asyncio
import contextlib
from pathlib import Path

import psutil

from dage_nb.agents.asking import ask
from dage_nb.agents.needs import needs_of
from dage_nb.agents.protocol import Request
from dage_nb.agents.registry import find_backend
from dage_nb.processes.confinement.rules import Confinement
from dage_nb.processes.spawn import Processes


class Heard:
    def __init__(self):
        self.said, self.logged, self.tools, self.spent = "", "", [], []
        self.warnings, self.cache_reads = [], 0

    def say(self, text):
        self.said += text

    def log(self, text):
        self.logged += text

    def tool(self, name, detail):
        self.tools.append((name, detail))

    def usage(self, tokens, cost_usd, cache_reads=0, *, output_tokens=None):
        self.spent.append((tokens, cost_usd))
        self.cache_reads += cache_reads

    def warn(self, message):
        self.warnings.append(message)

    @property
    def tokens(self):
        return sum(tokens or 0 for tokens, _ in self.spent)

    @property
    def cost(self):
        costs = [cost for _, cost in self.spent if cost is not None]
        return sum(costs) if costs else None


class Bench:
    """A workspace, with a notes file and a home beside it."""

    def __init__(self, base):
        self.base, self.cwd, self.home = base, base / "work space", base / "home"
        self.notes = base / "notes [0], (a)" / "notes.md"
        self.temporary = base / "tmp"
        for folder in (self.cwd, self.home, self.notes.parent, self.temporary):
            folder.mkdir()
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home)}
        self.heard = Heard()

    def request(self, processes=None, prompt="Do the job.", **options):
        env = {**self.env, "DAGE_NODE": "job", "DAGE_NOTES": str(self.notes)}
        return Request(
            node="job",
            prompt=prompt,
            cwd=self.cwd,
            notes=self.notes,
            env=env,
            processes=processes,
            reporter=self.heard,
            **options,
        )

    def confinement(self, spec):
        (self.home / ".cache").mkdir(exist_ok=True)
        state = (self.home / ".cache", *needs_of(spec, self.env).folders)
        writable = (self.cwd, self.notes.parent, *filter(Path.exists, state))
        return Confinement(temporary=self.temporary, writable=writable)

    def ask(self, spec, *, cancel_when=None, **options):
        """Also checks that nothing is left running, before the run's own clean-up could hide it."""
        backend = find_backend(spec)
        confinement = None if options.get("bypass_permissions") else self.confinement(spec)
        around = None if getattr(backend, "confines_itself", False) else confinement

        async def main():
            processes = Processes().restricted(around, {})
            request = self.request(processes, confinement=confinement, **options)
            task = asyncio.create_task(ask(backend, request))
            try:
                async with asyncio.timeout(120):
                    while cancel_when and not task.done() and not cancel_when():
                        await asyncio.sleep(0.02)
                    if cancel_when:
                        task.cancel()
                    return await task
            finally:
                left = self._running()
                await processes.close()
                await request.endpoints.close()
                assert not left

        return asyncio.run(main())

    def _running(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("DAGE_NOTES") == str(self.notes):
                    found.append(process.cmdline())
        return found
