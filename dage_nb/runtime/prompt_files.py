"""Reads the files that go into a prompt: `context`, `skills` and `persona`."""

import re
from pathlib import Path

from dage_nb.runtime.globs import matching_files
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import NodeFailure
from dage_nb.runtime.skills import skill_file

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_SETTING = re.compile(r"^(model|thinking|tools):", re.MULTILINE)


def persona_text(job: Job, name: str | None) -> str:
    """The part that an agent plays, from a file of that name if there is one."""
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


def context_files(job: Job, resolver: Resolver) -> list[str]:
    shown, most = [], job.node.context_limit
    for pattern in resolver.render_all(job.node.context):
        names = matching_files(resolver.root, [str(resolver.path(pattern))])
        if not names:
            job.run.warn(f'"{job.name}": no file matches its context "{pattern}".', job.name)
        for name in names:
            with resolver.path(name).open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(most + 1)
            cut = f"\n[cut after {most} characters]" if len(text) > most else ""
            shown.append(f'<file path="{name}">\n{text[:most]}{cut}\n</file>')
    return shown


def skill_text(names: tuple[str, ...], workspace: Path) -> str:
    sections = []
    for name in names:
        if (file := skill_file(name, workspace)) is None:
            raise NodeFailure(f'there is no skill "{name}"')
        text = file.read_text(encoding="utf-8-sig", errors="replace").strip()
        sections.append(f"# Skill: {name} (its files are in {file.parent})\n\n{text}")
    return "\n\n".join(sections)
