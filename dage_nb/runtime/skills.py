"""Finds the files of an agent's `skills`."""

from pathlib import Path


def skill_file(name: str, workspace: Path) -> Path | None:
    """Finds a skill. The user's own come before the workspace's, as in dage."""
    files = (base / ".claude/skills" / name / "SKILL.md" for base in (Path.home(), workspace))
    return next(filter(Path.is_file, files), None)
