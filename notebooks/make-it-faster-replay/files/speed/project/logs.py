"""Reads a web server's log."""

from datetime import datetime


def parse(text):
    """Gives (time, path, status) for each line, in order, and leaves out repeated lines."""
    requests = []
    for line in text.splitlines():
        if not line.strip():
            continue
        stamp, path, status = line.split()
        request = (datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S"), path, int(status))
        if request not in requests:
            requests.append(request)
    return requests
