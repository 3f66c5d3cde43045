"""What `%%dage?` and `%dage?` say. The lists come from the tables that the parsers read."""

from dage_nb.cli.parser import verbs
from dage_nb.flow.keys import NODE_KEYS

_CELL = """Add a node to the notebook's flow, or replace it.

    %%dage NAME [--agent [SPEC] | --llm [SPEC] | --shell | --python] [--gate | --context | --meta]
                [--KEY VALUE]
    the prompt, command or code

The type is agent by default, and shell for a gate. A gate blocks all that follows it until it
passes; a context node may only read. ${nodes.NAME.output} in a prompt or command is that node's
output. --llm makes one plain call to a model, with no tools. In Python, each dependency is
a variable.

    %%dage NAME --follow-up
    one more message

The agent NAME goes on with its conversation. Such cells add up in the notebook's order, and
deleting one drops that turn.

A bare %%dage holds YAML: settings such as `concurrency: 4`, and any number of `nodes:`.
`%dage run` runs the flow.

Keys:
"""
_LINE = """Run, inspect or edit the flow that this notebook's %%dage cells define.

    run = %dage run
    run["NAME"].value

`%dage VERB?` lists a verb's flags, and `%%dage?` those of a node.

Verbs:
"""


def cell_help() -> str:
    keys = {f"--{name.replace('_', '-')}": key.help for name, key in NODE_KEYS.items()}
    return _CELL + _table(keys)


def line_help() -> str:
    return _LINE + _table(verbs(magic=True))


def _table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"    {name:<{width}}  {text}" for name, text in rows.items())
