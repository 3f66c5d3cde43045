"""`share` and `replay`."""

import sys
from argparse import Namespace
from pathlib import Path

from dage_nb.cli.arguments import options_from, workspace_from
from dage_nb.cli.progress import plain
from dage_nb.flow.phrases import counted


def share(arguments: Namespace) -> int:
    from dage_nb.sharing.folder import share_last_run

    folder = Path(arguments.folder).expanduser()
    shared = share_last_run(workspace_from(arguments), folder)
    lines = [f"Wrote run {shared.run} to {folder}:", *(f"  {name}" for name in shared.files)]
    lines += [f"note: {note}" for note in shared.notes]
    lines.append("Read it before you publish it. Its README.md says how to open it on Binder.")
    print(plain("\n".join(lines)).encode(errors="replace").decode())
    return 0


def replay(arguments: Namespace) -> int:
    from dage_nb.cli.running import exit_status, run_in_terminal
    from dage_nb.launch.replay import ReplayDiffers, check_replay, prepare_replay

    plan = prepare_replay(arguments.folder, options_from(arguments))
    print(f"Replaying in {plan.root}. Shell, Python and gates really run.", file=sys.stderr)
    run = run_in_terminal(plan, as_json=arguments.json)
    if run.status == "cancelled":
        return exit_status(run)
    warned = f" ({counted(len(run.warnings), 'warning')} above)" if run.warnings else ""
    try:
        print(check_replay(plan, run) + warned, file=sys.stderr)
    except ReplayDiffers as error:
        print(plain(str(error)), file=sys.stderr)
        return 1
    return 0
