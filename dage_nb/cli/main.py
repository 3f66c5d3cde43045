"""The `dage` command."""

import io
import os
import sys
from argparse import Namespace
from importlib import import_module
from typing import NoReturn

from dage_nb.cli.leaving import leave
from dage_nb.cli.parser import HelpShown, parse
from dage_nb.flow.problems import FlowError

# Each verb is the function of that name in its module. It returns the exit status.
MODULES = {
    "run": "running",
    "validate": "inspecting",
    "show": "inspecting",
    **dict.fromkeys(("status", "runs", "logs", "clean"), "stored"),
    **dict.fromkeys(("diff", "undo", "apply"), "undoing"),
    **dict.fromkeys(("wait", "cancel", "answer"), "attaching"),
    "compare": "comparing",
    "plan": "planning",
    "export": "exporting",
    "share": "sharing",
    "replay": "sharing",
    "demo": "demo",
    "doctor": "doctor",
}


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        arguments = parse(sys.argv[1:])
        status = carry_out(arguments)
        sys.stdout.flush()
    except HelpShown:
        status = 0
    except FlowError as error:
        print(error, file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting complains
        status = 141
    leave(status)


def carry_out(arguments: Namespace) -> int:
    module = import_module(f"dage_nb.cli.{MODULES[arguments.verb]}")
    return int(getattr(module, arguments.verb)(arguments))
