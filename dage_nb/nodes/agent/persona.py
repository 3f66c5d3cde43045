"""`persona`: the part that an agent plays, from a file of that name if there is one."""

import re
from pathlib import Path

from dage_nb.nodes.job import Job

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_SETTING = re.compile(r"^(model|thinking|tools):", re.MULTILINE)


def persona_text(job: Job, name: str | None) -> str:
    if not name:
        return ""
    folders = (job.run.root / ".pi/agents", Path.home() / ".pi/agent/agents")
    file = next(filter(Path.is_file, (folder / f"{name}.md" for folder in folders)), None)
    if file is None:
        return f"Your role: {name}."
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if settings := _SETTING.findall(front[1]):
            job.run.warn(f"{file}: only its text is used, and not its {' or '.join(settings)}.")
    return text.strip()
