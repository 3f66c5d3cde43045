"""Tab: verbs, flags and their values, node names, and references in a cell's body."""

import re
from collections.abc import Iterable, Mapping
from inspect import ismodule
from typing import Any

from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)

from dage_nb.cli.parser import flags, verb_parser, verbs
from dage_nb.flow.document import Document
from dage_nb.flow.keys import NODE_KEYS
from dage_nb.flow.kinds import TYPES
from dage_nb.flow.references import NODE_FIELDS, ROOTS
from dage_nb.formats.cell import FOLLOW_UP_FLAG, SHORTHANDS, flag_names, split_cell
from dage_nb.jupyter.flows import Flows

_LINE_MAGIC = re.compile(r"\s*(?:[\w.]+\s*=\s*)?%dage\s(.*)")
_REFERENCE = re.compile(r"\$\{([^\s{}]*)$")
_RUN_FIELDS = ("id", "summary", "report", "default_branch", "discoveries")
_AGENTS = ("claude", "codex", "acp:", "openai:", "anthropic:", "ollama:", "command:")
_VALUES = {
    "type": TYPES,
    "role": ("produce", "context", "gate", "meta"),
    "join": ("all", "any", "checked"),
    "output": ("text", "json"),
    "pick": ("all", "first", "judge", "combine"),
    "permissions": ("default", "bypass"),
    "executor": ("local", "dask"),
    "agent": _AGENTS,
    "llm": _AGENTS,
}

Offer = tuple[str, Iterable[str]]  # what has been typed of a word, and what it may become


class Completer:
    def __init__(self, shell: Any, flows: Flows) -> None:
        self._shell, self._flows = shell, flows

    @context_matcher(identifier="dage_nb", priority=1)  # type: ignore[untyped-decorator]
    def match(self, context: CompletionContext) -> SimpleMatcherResult:
        rows = context.full_text.split("\n")[: context.cursor_line]
        offer = self._offer("\n".join([*rows, context.text_until_cursor]))
        if offer is None:
            return {"completions": [], "suppress": False}
        typed, words = offer
        # IPython replaces its own idea of the word, which ends at other characters than ours.
        kept, cut = context.token[: -len(typed) or None], max(0, len(typed) - len(context.token))
        found = [kept + word[cut:] for word in words if word.startswith(typed)]
        completions = [SimpleCompletion(word, type="keyword") for word in found]
        return {"completions": completions, "suppress": bool(found)}

    def _offer(self, text: str) -> Offer | None:
        row = text.rpartition("\n")[2]
        if cell := split_cell(text):
            if reference := _REFERENCE.search(row):
                if reference[1].startswith("py."):
                    return reference[1], self._in_namespace(reference[1])
                return reference[1], _references(reference[1], self._flows.known())
            return self._in_header(cell.line) if text.count("\n") < cell.first_line else None
        return self._in_line(line[1]) if (line := _LINE_MAGIC.fullmatch(row)) else None

    def _in_namespace(self, typed: str) -> Iterable[str]:
        """The notebook's variables, and then the keys of a dict among them."""
        _, *steps, _ = typed.split(".")
        hidden = self._shell.user_ns_hidden
        value: object = {
            name: held
            for name, held in self._shell.user_ns.items()
            if name not in hidden and not name.startswith("_") and not ismodule(held)
        }
        for step in steps:
            value = value.get(step) if isinstance(value, dict) else None
        keys = value if isinstance(value, dict) else ()
        return (".".join(("py", *steps, key)) for key in keys if isinstance(key, str))

    def _in_header(self, line: str) -> Offer | None:
        *before, typed = re.split(r"[\s,=]+", line.lstrip())
        if not before or FOLLOW_UP_FLAG in before:  # which stands alone
            return None
        key = next((w[2:].replace("-", "_") for w in reversed(before) if w.startswith("--")), "")
        awaits_value = before[-1].startswith("--")
        if typed.startswith("-"):
            return typed, flag_names()
        if key in ("deps", "from", "soft_deps"):
            return typed, (name for name in self._flows.known().nodes if name not in before)
        if awaits_value and key in _VALUES:
            return typed, _VALUES[key]
        is_switch = key in SHORTHANDS or (key in NODE_KEYS and NODE_KEYS[key].shape == "switch")
        return None if awaits_value and not is_switch else (typed, flag_names())

    def _in_line(self, line: str) -> Offer | None:
        *before, typed = re.split(r"[\s,]+", line.lstrip())
        known, document = verbs(magic=True), self._flows.known()
        if not before:
            return typed, known
        if (verb := before[0]) not in known:
            return None
        parser = verb_parser(verb, magic=True)
        if typed.startswith("-"):
            return typed, flags(parser)
        match before[-1]:
            case "--agent":
                return typed, _AGENTS
            case "--var":
                return typed, (f"{name}=" for name in _variables(document))
            case "--concurrency" | "--repo-dir" | "--run":
                return None
        if verb in ("run", "rm", "logs", "diff", "undo", "apply"):
            return typed, (name for name in document.nodes if name not in before[1:])
        return (typed, self._flows.drafts) if verb == "use" else None


def _references(typed: str, document: Document) -> list[str]:
    match typed.split("."):
        case [_]:
            return [f"{root}." for root in ROOTS]
        case ["nodes", _]:
            return [f"nodes.{name}.output" for name in document.nodes]
        case ["nodes", name, _]:
            return [f"nodes.{name}.{field}" for field in NODE_FIELDS]
        case ["vars", _]:
            return [f"vars.{name}" for name in _variables(document)]
        case ["run", _]:
            return [f"run.{field}" for field in _RUN_FIELDS]
    return []


def _variables(document: Document) -> Iterable[str]:
    written = document.settings.get("vars")
    return written if isinstance(written, Mapping) else ()
