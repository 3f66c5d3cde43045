"""Gathers the secrets that a shared folder must not hold, and names stand-ins for them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dage_nb.sharing.layout import Layout
from dage_nb.sharing.mentions import is_tooling
from dage_nb.sharing.subject import Subject
from dage_nb.store import secret_sources as sources
from dage_nb.store.secrets import Secrets

_DEEPEST = 4  # levels of folders, so that a large folder of data costs little


def env_files_of(subject: Subject, layout: Layout) -> list[Path]:
    """The `.env` files in and above the shared folders, and those that the flows name."""
    named = [
        run.workspace / os.path.expanduser(name)
        for run in subject.runs
        for name in run.setup.env_files
    ]
    found = [*sources.env_files_near(subject.folder), *named]
    for part in layout.parts:
        for parent, folders, names in os.walk(part):
            is_deepest = len(Path(parent).parts) - len(part.parts) >= _DEEPEST
            folders[:] = (
                []
                if is_deepest
                else [one for one in folders if not is_tooling(Path(parent, one), part)]
            )
            found += [Path(parent, name) for name in names if sources.is_env_file(name)]
    return sorted({Path(os.path.normpath(path)) for path in found if path.is_file()})


def secrets_of(
    subject: Subject, env_files: Sequence[Path], variables: Mapping[str, object]
) -> Secrets:
    secrets = Secrets(os.environ)
    for path in env_files:
        secrets.learn_file(path)
    secrets.learn_variables({**variables, "vars": subject.log.flags.get("vars")})
    for cell in subject.notebook.cells if subject.notebook else ():
        if cell.cell_type == "code":
            secrets.add(sources.in_code(cell.source))
    return secrets


def stand_in_files(
    env_files: Sequence[Path], layout: Layout, subject: Subject, code: Sequence[str]
) -> dict[str, list[str]]:
    """For each that the code may read: its place among the files, and its secrets' names."""
    found = {}
    for path in env_files:
        place = layout.place(path)
        if not place and path.name == ".env" and subject.folder.is_relative_to(path.parent):
            place = ".env"  # python-dotenv looks upwards, and finds it there too
        if place and _may_be_read(path, subject, code):
            (own := Secrets({})).learn_file(path)
            found[place] = list(own.names_in(dict(sources.read_env_file(path))))
    return found


def lost_settings(env_files: Sequence[Path], subject: Subject, code: Sequence[str]) -> list[str]:
    """The variables of these files that the code names and that, as no secrets, get no stand-in."""
    names: set[str] = set()
    for path in env_files:
        if _may_be_read(path, subject, code):
            (own := Secrets({})).learn_file(path)
            settings = dict(sources.read_env_file(path))
            names |= settings.keys() - set(own.names_in(settings))
    return sorted(
        name for name in names if any(re.search(rf"\b{re.escape(name)}\b", text) for text in code)
    )


def _may_be_read(env_file: Path, subject: Subject, code: Sequence[str]) -> bool:
    named = {os.path.basename(name) for run in subject.runs for name in run.setup.env_files}
    return env_file.name in named or any(env_file.name in text or "dotenv" in text for text in code)
