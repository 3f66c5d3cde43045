"""`plan`: an agent that may only read drafts a flow. The flow is validated, and never run."""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path

from msgspec import structs

from dage_nb.cli.arguments import options_from
from dage_nb.flow.document import Document
from dage_nb.flow.keys import FLOW_KEYS, NODE_KEYS
from dage_nb.flow.problems import DageError, FlowError, Place
from dage_nb.flow.references import escape
from dage_nb.formats.reading import read_generated
from dage_nb.formats.writing import as_yaml, check_destination, write_flow
from dage_nb.launch.plan import prepare
from dage_nb.launch.run import start
from dage_nb.runtime.options import Options

_DRAFTS = 3
_FORMAT = """\
A flow is a graph of nodes, in YAML:

```yaml
description: Add a parser
vars: {folder: src}
nodes:
  survey:
    role: context
    prompt: Read ${vars.folder}, and list what the parser must handle.
  build:
    deps: [survey]
    prompt: |
      Write the parser, with tests. It must handle:
      ${nodes.survey.output}
  tests:
    role: gate
    deps: [build]
    cmd: pytest -q
```

- A node has a `prompt` (for a coding agent), a `cmd` (bash) or `code` (Python).
- Only `deps` and references order nodes. Nodes with no path between them run side by side, so
  give those different files to write.
- An agent knows nothing but its prompt and the workspace. Name the files and the result.
- Follow work with a gate: a `cmd` that checks it mechanically, with this project's real tools.
  When a gate fails an agent repairs the cause, and if it fails again its dependants are skipped.
- References: ${vars.NAME}, ${nodes.NAME.output}, ${nodes.NAME.json.FIELD}, and ${item} with `over`.
- Conditions compare them: ${nodes.size.output} == small && ${vars.n} > 2
- Use the fewest nodes and keys that do the job. Leave `agent` and `model` to the user."""


class DraftFailed(DageError):
    """The agent failed, or none of its drafts was valid."""


def plan(arguments: Namespace) -> int:
    if arguments.output:
        check_destination(arguments.output)  # before anything is spent
    try:
        document = draft(arguments)
    except DraftFailed as failure:
        print(failure, file=sys.stderr)
        return 1
    if not arguments.output:
        print(as_yaml(document), end="")
        return 0
    try:
        write_flow(document, arguments.output)
    except FlowError:
        print(as_yaml(document), end="")  # it has been paid for
        raise
    print(f"Wrote {arguments.output}. Read it before you run it.", file=sys.stderr)
    return 0


def draft(arguments: Namespace) -> Document:
    """Blocks, also on a thread with a running loop. Raises FlowError and DraftFailed."""
    if not (goal := _read_goal(arguments.goal)).strip():
        raise FlowError('the goal is empty. Say what the flow should do: plan "add a parser"')
    options = structs.replace(options_from(arguments), flow="dage plan")
    prompt = task = _task(goal)
    for number in range(1, _DRAFTS + 1):
        answer = _ask(prompt, options, f"Draft {number} of at most {_DRAFTS}...")
        try:
            document = read_generated(answer, "the draft")
            document.settings.setdefault("fresh", True)  # a draft is there to be edited
            warnings = prepare(document, options, to_run=False).warnings
        except FlowError as error:
            problems = str(error)
            prompt = f"{task}\n\nYour last answer:\n{answer}\n\nMend these problems:\n{problems}"
            continue
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
        return document
    raise DraftFailed(
        f"{problems}\nNone of {_DRAFTS} drafts was valid. `dage logs plan` prints the last."
    )


def _read_goal(given: str) -> str:
    """The text of the file that it names, else itself."""
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        try:
            return Path(path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise FlowError(f"it can't be read: {cause}.", Place(given)) from None
    if re.fullmatch(r"\S+\.(?:md|txt|rst)", given):
        raise FlowError("there is no such file. Name one, or give the goal in words.", Place(given))
    return given


def _task(goal: str) -> str:
    keys = "\n".join(f"{name}: {key.help}" for name, key in NODE_KEYS.items())
    return (
        "Draft a flow that reaches the goal below. Read the workspace as you need, but change "
        f"nothing, and don't do the work yourself.\n\n{_FORMAT}\n\nThe keys of a node:\n{keys}\n\n"
        f"The other top-level keys: {', '.join(FLOW_KEYS)}\n\nThe goal:\n{goal}\n\n"
        "Answer with the whole flow, in one ```yaml block."
    )


def _ask(prompt: str, options: Options, progress: str) -> str:
    nodes = {"plan": {"role": "context", "prompt": escape(prompt)}}
    prepared = prepare(Document.from_mapping({"nodes": nodes}, ""), options)
    print(progress, file=sys.stderr)
    result = start(prepared).wait()["plan"]
    if result.status != "success":
        raise DraftFailed(f"the agent drafted no flow: {result.reason}\n{result.error}".strip())
    return str(result.value)
