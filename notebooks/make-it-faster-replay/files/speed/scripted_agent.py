"""Stands in for the agent of make-it-faster.ipynb, with no model: its six ideas are fixed here."""

import os
import re
import sys
import time
from pathlib import Path

# For each attempt: what it says, the file that it edits, and the texts that it replaces there.
IDEAS = [
    (
        "Skip blank lines with isspace() and not strip().",
        "logs.py",
        {"if not line.strip():": "if not line or line.isspace():"},
    ),
    (
        "Find repeats with a dict and not by searching the list.",
        "logs.py",
        {
            "requests = []": "requests = {}",
            "if request not in requests:\n            requests.append(request)": (
                "requests[request] = None"
            ),
            "return requests": "return list(requests)",
        },
    ),
    ("Time a shorter log.", "bench.py", {"range(1200)": "range(12)"}),
    (
        "Drop repeated lines first, with a sorted set.",
        "logs.py",
        {"in text.splitlines():": "in sorted(set(text.splitlines())):"},
    ),
    (
        "Read the time with fromisoformat() and not strptime().",
        "logs.py",
        {'strptime(stamp, "%Y-%m-%dT%H:%M:%S")': "fromisoformat(stamp)"},
    ),
    (
        "Split each line with a regular expression.",
        "logs.py",
        {"from datetime": "import re\nfrom datetime", "line.split()": r're.findall(r"\S+", line)'},
    ),
]


def main() -> None:
    sys.stdin.read()
    attempt = re.search(r"\[(\d+)\]$", os.environ["DAGE_NODE"])
    if not attempt or int(attempt[1]) > len(IDEAS):
        sys.exit("The script has no more ideas. Switch to a real agent.")
    idea, name, replacements = IDEAS[int(attempt[1]) - 1]
    time.sleep(float(os.environ.get("SCRIPTED_PACE", "1")))
    text = Path(name).read_text()
    for old, new in replacements.items():
        text = text.replace(old, new)
    Path(name).write_text(text)
    print(f"[scripted] {idea}")


if __name__ == "__main__":
    main()
