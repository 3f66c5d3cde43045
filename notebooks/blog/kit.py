"""What build-a-blog.ipynb needs besides its flow: a scratch repository, and a look at the site."""

import html
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from IPython.display import display

HERE = Path(__file__).resolve().parent
SCRIPTED_AGENT = "command:" + shlex.join([sys.executable, str(HERE / "scripted_agent.py")])


def enter_new_repository() -> Path:
    """Moves the kernel into a new git repository that holds the brief and the link checker."""
    # Gates and agents should find this kernel's `python` and `pelican`.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (shutil.which("pelican") and find_spec("markdown")):
        raise ModuleNotFoundError("This example needs Pelican: %pip install 'pelican[markdown]'")
    site = Path(tempfile.mkdtemp(prefix="blog-"))
    os.chdir(site)
    for name in ("BRIEF.md", "check_site.py"):
        shutil.copy(HERE / name, site)
    Path(".gitignore").write_text("build/\noutput/\n__pycache__/\n")
    git = ["git", "-c", "user.name=dage-nb", "-c", "user.email=dage-nb@localhost"]
    commit = ["commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message", "Add the brief"]
    for arguments in (["init", "--quiet", "--initial-branch=main"], ["add", "."], commit):
        subprocess.run([*git, *arguments], check=True)
    return site


def preview(page: Path) -> None:
    """Shows a built page with its styles. Nothing in it runs, and its links lead nowhere."""
    styles = "".join(path.read_text() for path in page.parent.rglob("*.css"))
    text = re.sub(r"<link\b[^>]*>", "", page.read_text())
    text = re.sub(r'\bhref="[^"]*"', 'href="about:srcdoc#"', text)
    source = html.escape(f"{text}<style>{styles}</style>")
    frame = f'<iframe sandbox width="100%" height="440" style="border: 0" srcdoc="{source}">'
    display({"text/html": f"{frame}</iframe>", "text/plain": str(page)}, raw=True)
