"""What is put around an agent's prompt: skills, files to read, and what it must deliver."""

import json
from pathlib import Path

from dage_nb.nodes.files.globs import matching_files
from dage_nb.nodes.job import Job
from dage_nb.nodes.requirements import skill_file
from dage_nb.nodes.resolve import Resolver
from dage_nb.nodes.result import NodeFailure

COMPLETE = "NODE_COMPLETE"


def full_prompt(job: Job, resolver: Resolver) -> str:
    node = job.node
    parts = [*context_files(job, resolver), resolver.render(node.body)]
    if node.input:
        parts.append(resolver.render(node.input))
    if job.feedback and node.reflexion and "${loop.feedback" not in node.body.source:
        parts.append(job.feedback)
    if job.briefing:
        parts.append(job.briefing)
    if node.outputs:
        parts.append(f"Files that you must leave: {', '.join(resolver.render_all(node.outputs))}")
    if node.expect is not None:
        parts.append(f"Answer with JSON that meets this schema: {json.dumps(node.expect)}")
    elif node.output == "json":
        parts.append("Answer with JSON.")
    if node.role == "gate":
        parts.append(
            "Change no file. End your answer with your verdict on a line of its own: "
            "`VERDICT: PASS` or `VERDICT: FAIL`."
        )
    if node.adaptive:
        parts.append("If the rest of the plan must change, say so with [REPLAN: <the reason>].")
    if node.max_runs > 1:
        parts.append(f"You may get further sessions. When all is done, say {COMPLETE}.")
    return "\n\n".join(parts)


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
