"""The part that an agent plays: from a file of that name, else built in."""

import re
from pathlib import Path

from dage_nb.flow.personas import PERSONAS, Access
from dage_nb.runtime.job import Job

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_SETTING = re.compile(r"^(model|thinking|tools):(.*(?:\n[ \t]*- .*)*)", re.MULTILINE)


def persona_text(job: Job, name: str | None) -> str:
    """What the user wrote for it, or else its name. This much is part of the cache key."""
    if not name:
        return ""
    if not (file := _file_of(job, name)):
        return f"Your role: {name}."
    text, settings = _read(file)
    if unused := [key for key in settings if key != "tools" or not job.node.persona_limits]:
        job.run.warn(f"{file}: only its text is used, and not its {' or '.join(unused)}.")
    return text


def persona_instructions(job: Job) -> str:
    """All that the agent is told of its part."""
    name = job.node.persona
    parts = [persona_text(job, name)]
    if name in PERSONAS and not _file_of(job, name):
        parts.append(PERSONAS[name].instructions)
    if persona_access(job) == "run":
        parts.append("You may run commands, but any change to the files is discarded.")
    return " ".join(parts)


def persona_access(job: Job) -> Access:
    """What its persona lets the agent do. Only with `persona_limits` is that less than all."""
    name = job.node.persona
    if not name or not job.node.persona_limits:
        return "write"
    if not (file := _file_of(job, name)):
        return PERSONAS[name].access if name in PERSONAS else "write"
    tools = set(re.findall(r"\w+", _read(file)[1].get("tools", "").lower()))
    if not tools or tools & {"edit", "write"}:
        return "write"
    return "run" if "bash" in tools else "read"


def _file_of(job: Job, name: str) -> Path | None:
    folders = (job.run.root / ".pi/agents", Path.home() / ".pi/agent/agents")
    return next(filter(Path.is_file, (folder / f"{name}.md" for folder in folders)), None)


def _read(file: Path) -> tuple[str, dict[str, str]]:
    """Its text, and the settings before it."""
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if front := _FRONT_MATTER.match(text):
        return text[front.end() :].strip(), dict(_SETTING.findall(front[1]))
    return text.strip(), {}
