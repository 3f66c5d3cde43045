"""The command that adds one of dage-nb's extras to the environment that it runs in."""

import re
import shlex
import sys
from pathlib import Path

_NAME = "dage-nb"


def install_command(extra: str) -> str:
    """Names the extra's own packages, since dage-nb is not on PyPI and its source may be gone."""
    from importlib import metadata, util

    try:
        installed = metadata.distribution(_NAME)
    except metadata.PackageNotFoundError:  # it runs from a checkout
        packages, installer = [f"{Path(__file__).parents[2]}[{extra}]"], ""
    else:
        needs = (line.partition(";") for line in installed.requires or ())
        of_extra = re.compile(rf"""\bextra == ["']{extra}["']""")
        packages = [package.strip() for package, _, marker in needs if of_extra.search(marker)]
        installer = (installed.read_text("INSTALLER") or "").strip()
    python, wanted = shlex.quote(sys.executable), shlex.join(packages)
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return f"pipx inject {shlex.quote(Path(sys.prefix).name)} {wanted}"
    if installer == "uv":
        return f"uv pip install --python {python} {wanted}"
    first = "" if util.find_spec("pip") else f"{python} -m ensurepip && "
    return f"{first}{python} -m pip install {wanted}"
