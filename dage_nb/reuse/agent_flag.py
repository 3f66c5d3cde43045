"""Tells a change of agent that only `--agent` made from an edit to the flow."""

import re

from dage_nb.flow.problems import FlowError
from dage_nb.reuse.state import HISTORY
from dage_nb.runtime.job import Job
from dage_nb.store.journal import read_start

_FLAG = re.compile(r"""--agent (?:'[^']*'|"'"|\S)+""")  # as the journal's command quotes it


def flag_difference(job: Job) -> str:
    """How the flag differs from that of the node's last result. Empty, if neither run has it."""
    if spec := job.run.options.agent:
        return f"`--agent {spec}` is not the agent that it last ran with"
    record = HISTORY.of(job.run).latest(job.name)
    try:
        start = read_start(record.folder) if record else None
    except (FlowError, OSError):  # the run has been cleaned away
        return ""
    flag = _FLAG.search(start.command) if start else None
    return f"it last ran with `{flag[0]}`, and this run has no such flag" if flag else ""
