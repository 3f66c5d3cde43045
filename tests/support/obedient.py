"""An agent that does what its prompt says, and flows of such agents."""

from dage_nb import Flow

LINES = "".join(f"line {i}\n" for i in range(12))


def obeying(project, in_git=False):
    """Its agent runs the last line of its prompt that starts with "do:". It has a.txt."""
    project.agent("""
        [[ $DAGE_NODE = _autofix_* ]] && mark=mend || mark=do
        eval "$(sed -n "s/^$mark: *//p" <<< "$PROMPT" | tail -n 1)"
    """)
    project.write("a.txt", LINES)
    return project.init_git(**{"a.txt": LINES}) if in_git else project


def agent(command, **keys):
    return {"prompt": f"do: {command}", "cache": True, **keys}


def repaired_by(command, check, **keys):
    """A gate whose repair runs the command."""
    return {"role": "gate", "cmd": f"echo 'mend: {command}'; {check}", **keys}


def flow_of(settings=None, **nodes):
    flow = Flow(**settings or {})
    for name, keys in nodes.items():
        flow.add(name, **keys)
    return flow
