"""Stands in for an agent, with no model: it plays its node's part from script.toml.

Like any `command:` agent, it gets the prompt on stdin, works in its folder and answers on stdout.
"""

import os
import sys
import time
import tomllib
from pathlib import Path


def main() -> None:
    sys.stdin.read()
    node = os.environ["DAGE_NODE"]
    script = tomllib.loads(Path(__file__).with_name("script.toml").read_text(encoding="utf-8"))
    if node not in script:
        sys.exit(f'The script has no part for "{node}". Switch to a real agent.')
    part = script[node]
    print(f"[scripted] {part['says']}", flush=True)
    time.sleep(part["seconds"] * float(os.environ.get("SCRIPTED_PACE", "1")))
    for name, text in part.get("writes", {}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    for name, (old, new) in part.get("replaces", {}).items():
        text = Path(name).read_text(encoding="utf-8")
        Path(name).write_text(text.replace(old, new), encoding="utf-8")


if __name__ == "__main__":
    main()
