"""Stands in for the quickstart's agent, with no model: what it writes and says is fixed here.

Like any `command:` agent, it gets the prompt on stdin, works in its folder and answers on stdout.
"""

import os
import sys
import time
from pathlib import Path

FIRST_TRY = """\
import re

UNITS = {"s": 1, "m": 60, "h": 3600}


def seconds(text):
    number, unit = re.match(r"(\\d+)([smh])", text).groups()
    return int(number) * UNITS[unit]
"""
REPAIRED = """\
import re

UNITS = {"s": 1, "m": 60, "h": 3600}


def seconds(text):
    parts = re.findall(r"(\\d+)([smh])", text)
    return sum(int(number) * UNITS[unit] for number, unit in parts)
"""
WITH_DAYS = REPAIRED.replace('"h": 3600', '"h": 3600, "d": 86400').replace("[smh]", "[smhd]")

PARTS = {
    "build": (FIRST_TRY, "I wrote `seconds`. It handles every duration."),
    "_autofix_check": (REPAIRED, "It read only the first unit. Now it adds up all of them."),
    "build#2": (WITH_DAYS, "`seconds` now knows days too."),
}
PARTS["build#1"] = PARTS["build"]


def main() -> None:
    sys.stdin.read()
    node = os.environ["DAGE_NODE"]
    if node not in PARTS:
        sys.exit(f'The script has no part for "{node}". Switch to a real agent.')
    code, answer = PARTS[node]
    time.sleep(1.5 * float(os.environ.get("SCRIPTED_PACE", "1")))
    Path("durations.py").write_text(code, encoding="utf-8")
    print(f"[scripted] {answer}")


if __name__ == "__main__":
    main()
