"""The verbs and flags of the `dage` command and of the `%dage` magic."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from dage_nb.flow.problems import FlowError, did_you_mean
from dage_nb.flow.values import scalar


class HelpShown(Exception):
    """The arguments asked for help or the version, and it has been printed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FlowError(f"{message}. See `{self.prog} --help`.")


VERBS = {
    "run": "run the flow, or just NODE and its ancestors",
    "validate": "report every problem, and the layers; run nothing",
    "show": "draw the flow, or a stored run",
    "wait": "follow a live run, and exit with its status",
    "cancel": "stop a live run",
    "answer": "answer an approval that a live run waits for",
    "status": "say how a stored run went",
    "runs": "list the stored runs",
    "compare": "show what differs between two runs",
    "logs": "print what a node wrote",
    "diff": "print the patch of what a run, or just NODE, did to the files",
    "undo": "take those changes back",
    "apply": "put those changes in place",
    "clean": "remove old runs and idle copies",
    "plan": "have an agent draft a flow; run nothing",
    "export": "convert a flow to YAML or to a notebook",
    "share": "write the notebook, or the last run, as a folder for Binder",
    "replay": "run a shared folder, with its agents answered from the recording",
    "demo": "open the example notebooks",
    "doctor": "check agents, git and Graphviz",
}
MAGIC_VERBS = {
    "load": "add a file's nodes to the notebook's flow",
    "rm": "remove nodes",
    "reset": "remove all nodes and settings",
    "use": "switch to another flow of this notebook, or list them",
}


def verbs(*, magic: bool) -> dict[str, str]:
    return {**VERBS, **MAGIC_VERBS} if magic else VERBS


def parse(argv: Sequence[str], *, magic: bool = False) -> argparse.Namespace:
    """Raises FlowError for a mistake, and HelpShown."""
    program, known = "%dage" if magic else "dage", verbs(magic=magic)
    if not argv or argv[0] in ("-h", "--help", "help"):
        listing = "\n".join(f"  {verb:<10}{text}" for verb, text in known.items())
        print(f"usage: {program} VERB ...\n\n{listing}\n\n`{program} VERB --help` says more.")
        raise HelpShown
    if argv[0] == "--version":
        from importlib.metadata import version

        print("dage-nb", version("dage-nb"))
        raise HelpShown
    verb, *rest = argv
    if verb not in known:
        hint = did_you_mean(verb, known) or f" `{program} --help` lists them."
        hint += " A cell that defines a node starts with two signs: %%dage." if magic else ""
        raise FlowError(f'"{verb}" is no verb of {program}.{hint}')
    if dashed := [word for word in rest if word[:1] in ("—", "–")]:
        raise FlowError(f'"{dashed[0]}" starts with a long dash. Type two hyphens.')
    parser = verb_parser(verb, magic=magic)
    if {"-h", "--help"} & set(rest):  # mid-parse, argparse takes the % of %dage for a format
        parser.print_help()
        raise HelpShown
    arguments, unknown = parser.parse_known_intermixed_args(rest)
    if unknown:
        parser.error(
            f'"{unknown[0]}" is not expected here.{did_you_mean(unknown[0], flags(parser))}'.rstrip(
                "."
            )
        )
    arguments.verb = verb
    return arguments


def flags(parser: argparse.ArgumentParser) -> list[str]:
    actions = parser._option_string_actions.items()
    return [flag for flag, one in actions if flag[:2] == "--" and one.help != argparse.SUPPRESS]


def verb_parser(verb: str, *, magic: bool) -> argparse.ArgumentParser:
    program = f"{'%dage' if magic else 'dage'} {verb}"
    parser = _Parser(program, description=verbs(magic=magic)[verb], allow_abbrev=False)
    add = parser.add_argument
    match verb:
        case "run":
            add("targets", nargs="*", metavar="NODE" if magic else "FILE [NODE ...]")
            _add_flow_flags(parser)
            _add_run_flags(parser, magic)
            add("--dry-run", action="store_true", help="say what would run and why; spend nothing")
            add("--branch", metavar="NAME", help="work in a copy of HEAD, and commit to NAME")
            add("--detach", action="store_true", help="go on without this terminal or kernel")
            add("--as-detached", action="store_true", help=argparse.SUPPRESS)  # in that process
            add("--resume", action="store_true", help="keep what the last run finished")
            add("--from", **_NAMES, dest="from_nodes", help="resume, and run this node again")
            add("--alone", action="store_true", help="with --from, run no other failed node again")
            add(
                "--fresh",
                action=argparse.BooleanOptionalAction,
                help="take back all earlier work that this run wouldn't make, or none at all",
            )
            add("--limit", type=_count, metavar="N", help="try each map on its first N items")
            add("--force", action="store_true", help="ignore the cache")
            add("--approve", **_NAMES, help="approve this node without asking")
            add("--reject", **_NAMES, help="reject it; a review's work is taken back")
            add("--dask", metavar="ADDRESS|local", help="the cluster for `executor: dask`")
            if not magic:
                add("--all-cells", action="store_true", help="run a notebook's plain cells too")
                add("-o", "--output", metavar="OUT", help="save the executed notebook there")
        case "validate":
            add("file", nargs="?" if magic else None, metavar="FILE")
            _add_flow_flags(parser)
        case "show":
            add("file", nargs="?", metavar="FILE|RUN")
            add("-o", "--output", metavar="OUT", help="write a .svg drawing or an .html page")
            _add_flow_flags(parser)
        case "status":
            add("run", nargs="?", metavar="RUN", help="its id; the latest by default")
            form = parser.add_mutually_exclusive_group().add_argument
            form("--json", action="store_true", help="print the report")
            form("--markdown", action="store_true", help="print a summary, with the diff, for CI")
        case "wait" | "cancel" | "answer":
            if verb == "answer":
                add("node", metavar="NODE")
                add("decision", choices=("approve", "reject", "revise"))
                add("note", nargs="*", metavar="NOTE", help="why, or what to change")
                add("--reviser", metavar="NODE", help="the agent to revise; the nearest by default")
            if verb == "cancel":
                add("--keep-best", action="store_true", help="end a search with its best so far")
            if verb == "wait":
                add("--json", action="store_true", help="print the report")
            add("--run", metavar="RUN", help="its id; the latest live one by default")
            add("--repo-dir", metavar="DIR", help="the workspace; the current folder by default")
        case "compare":
            add("before", nargs="?", metavar="RUN", help="its id; by default, the last but one")
            add("after", nargs="?", metavar="RUN", help="its id; the latest by default")
            add("--json", action="store_true", help="print every difference, whole")
            add("--repo-dir", metavar="DIR", help="the workspace; the current folder by default")
        case "logs":
            add("node", metavar="NODE")
            add("run", nargs="?", metavar="RUN", help="its id; the latest by default")
        case "diff" | "undo" | "apply":
            add("nodes", nargs="*", metavar="NODE")
            add("--run", metavar="RUN", help="its id; the latest by default")
            add("--repo-dir", metavar="DIR", help="the workspace; the current folder by default")
        case "clean":
            add("--keep", type=_count, default=10, metavar="N", help="runs to keep (default: 10)")
        case "plan":
            add("goal", metavar="GOAL")
            add("-o", "--output", metavar="OUT", help="write a .yaml or .ipynb file")
            add("--agent", metavar="SPEC", help="the back end that drafts it")
        case "export":
            add("file", nargs="?" if magic else None, metavar="FILE")
            add("-o", "--output", required=True, metavar="OUT", help="a .yaml or .ipynb file")
        case "share":
            add("folder", metavar="DIR")
            add("notebook", nargs="?", metavar="NOTEBOOK", help="if not the one that ran last")
            add("--include", **_TEXTS, metavar="GLOB", help="add an ignored or outside file")
            add("--allow-secret", **_TEXTS, metavar="FILE[:LINE]", help="it may be public")
            add("--flow-only", action="store_true", help="share the last run, not its notebook")
            add("--check", action="store_true", help="replay the folder once, with no key")
            add("--strict", action="store_true", help="with --check: any edit fails too")
        case "replay":
            add("folder", metavar="DIR")
            add("--strict", action="store_true", help="fail on an edit that changed no result too")
            _add_run_flags(parser, magic)
        case "demo":
            add("folder", nargs="?", default="dage-demo", metavar="DIR", help="for their copies")
            add("--no-browser", action="store_true", help="start JupyterLab, but open no browser")
            add("--no-launch", action="store_true", help="copy them, and don't start JupyterLab")
        case "load":
            add("file", metavar="FILE")
        case "rm":
            add("nodes", nargs="+", metavar="NODE")
        case "use":
            add("name", nargs="?", metavar="NAME")
    if verb in ("run", "validate", "show", "status", "runs", "logs", "clean", "plan", "share"):
        add("--repo-dir", metavar="DIR", help="the workspace; the current folder by default")
    return parser


_TEXTS: dict[str, Any] = {"action": "append", "default": []}
_NAMES: dict[str, Any] = {**_TEXTS, "metavar": "NODE"}


def _add_flow_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--var", type=_pair, action="append", default=[], metavar="K=V", help="set a variable")
    add("--agent", metavar="SPEC", help="the back end for every agent node")


def _add_run_flags(parser: argparse.ArgumentParser, magic: bool) -> None:
    add = parser.add_argument
    add("--concurrency", type=_count, metavar="N", help="the most nodes at once")
    add("--json", action="store_true", help="print the report")
    if magic:
        add("--background", action="store_true", help="return at once, and keep the kernel free")
        add("--allow-fail", action="store_true", help="don't raise when the run fails")


def _pair(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f'write "{text}" as NAME=value')
    return name, value if value == "null" else scalar(value)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is no whole number')
    return int(text)
