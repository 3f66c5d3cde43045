"""What build-a-blog.ipynb needs besides its flow: a scratch repository, and a look at the site."""

import html
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from IPython.display import display

HERE = Path(__file__).resolve().parent
SITES = HERE.parent / "blog-sites"  # beside the notebook, where Jupyter's file browser reaches
SCRIPTED_AGENT = "scripted:" + shlex.join([sys.executable, str(HERE / "scripted_agent.py")])
_ONE_AT_A_TIME = """
.site-page { display: none; scroll-margin-top: 100vh; }
.site-page:target, body:not(:has(.site-page:target)) #page-0 { display: block; }
"""


def enter_new_repository() -> Path:
    """Moves the kernel into a new git repository that holds the brief and the link checker."""
    # Gates and agents should find this kernel's `python` and `pelican`.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (shutil.which("pelican") and find_spec("markdown")):
        raise ModuleNotFoundError("This example needs Pelican: %pip install 'pelican[markdown]'")
    SITES.mkdir(exist_ok=True)
    (SITES / ".gitignore").write_text("*\n")
    last = max((int(name) for name in os.listdir(SITES) if name.isdecimal()), default=0)
    site = SITES / str(last + 1)
    site.mkdir()
    os.chdir(site)
    for name in ("BRIEF.md", "check_site.py"):
        shutil.copy(HERE / name, site)
    Path(".gitignore").write_text("build/\noutput/\n__pycache__/\n")
    git = ["git", "-c", "user.name=dage-nb", "-c", "user.email=dage-nb@localhost"]
    commit = ["commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message", "Add the brief"]
    for arguments in (["init", "--quiet", "--initial-branch=main"], ["add", "."], commit):
        subprocess.run([*git, *arguments], check=True)
    return site


def preview(output: Path) -> None:
    """Shows the built site, with links that work. Nothing in it runs.

    Jupyter serves a page without its styles, so all pages go into one, and CSS picks among them.
    """
    pages = sorted(output.rglob("*.html"), key=lambda page: (page != output / "index.html", page))
    ids = {page: f"page-{number}" for number, page in enumerate(pages)}
    links = (
        f'<a href="about:srcdoc#{ids[page]}">{html.escape(str(page.relative_to(output)))}</a>'
        for page in pages
    )
    sections = "".join(_section(page, ids) for page in pages)
    styles = "".join(path.read_text() for path in output.rglob("*.css")) + _ONE_AT_A_TIME
    source = f"<style>{styles}</style>{sections}<hr><small>All pages: {' · '.join(links)}</small>"
    frame = '<iframe sandbox title="The site" width="100%" height="520" style="border: 0"'
    shown = f'{frame} srcdoc="{html.escape(source)}"></iframe>'
    display({"text/html": shown, "text/plain": f"{len(pages)} pages in {output}"}, raw=True)


def _section(page: Path, ids: dict[Path, str]) -> str:
    def within_frame(link: re.Match[str]) -> str:
        target = Path(os.path.normpath(page.parent / urlsplit(link[1]).path))
        return (
            f'href="about:srcdoc#{ids.get(target) or ids.get(target / "index.html") or ids[page]}"'
        )

    body = re.sub(r"(?is)\A.*?<body[^>]*>|</body>.*\Z", "", page.read_text())
    body = re.sub(r'\bhref="([^"]*)"', within_frame, body)
    return f'<div class="site-page" id="{ids[page]}">{body}</div>'
