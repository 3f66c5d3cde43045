"""Checks a built site: python check_site.py FOLDER [--links] [PAGE=TEXT ...]

Each PAGE must exist and hold its TEXT. With --links, each local link must lead to a file.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit


def missing_texts(site: Path, expectations: list[str]) -> Iterator[str]:
    for expectation in expectations:
        page, _, text = expectation.partition("=")
        if not (site / page).is_file():
            yield f"{page} was not built"
        elif text not in (site / page).read_text(encoding="utf-8"):
            yield f"{page} lacks {text!r}"


def broken_links(site: Path) -> Iterator[str]:
    for page in sorted(site.rglob("*.html")):
        text = page.read_text(encoding="utf-8")
        for link in re.findall(r"""<[^<>]*\b(?:href|src)=["']([^"']*)""", text):
            address = urlsplit(link)
            if address.scheme or address.netloc or not address.path:
                continue
            start = site if address.path.startswith("/") else page.parent
            target = start / unquote(address.path).lstrip("/")
            if not (target.is_file() or (target / "index.html").is_file()):
                yield f"{page.relative_to(site)} links to {link}, which doesn't exist"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("expectations", nargs="*")
    parser.add_argument("--links", action="store_true")
    arguments = parser.parse_intermixed_args()
    problems = list(missing_texts(arguments.site, arguments.expectations))
    if arguments.links:
        problems += broken_links(arguments.site)
    if problems:
        sys.exit("\n".join(problems))
    print(f"{arguments.site} is in order.")


if __name__ == "__main__":
    main()
