"""A shell node's template as a bash script, in which each reference is a variable."""

from functools import lru_cache

from dage_nb.flow.references import Reference, Template
from dage_nb.flow.shell import Script, UnsafeReference, compile_command


@lru_cache(maxsize=256)
def command_of(template: Template) -> tuple[Script, tuple[Reference, ...]]:
    """The script, and the reference for each of its holes. Raises ValueError."""
    holes = {reference: i for i, reference in enumerate(dict.fromkeys(template.references))}
    parts = [part if isinstance(part, str) else holes[part] for part in template.parts]
    try:
        return compile_command(parts), tuple(holes)
    except UnsafeReference as error:
        raise ValueError(f"{list(holes)[error.hole].text}: {error}") from None
