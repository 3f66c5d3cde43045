"""Every key of a node and of a flow: how its value is read, and how a run treats it."""

from collections.abc import Callable, Iterator, Mapping
from enum import Flag, auto
from functools import cache
from typing import Any, NamedTuple

from dage_nb.data.shapes import shape_of
from dage_nb.flow import limits
from dage_nb.flow import parsers as p
from dage_nb.flow.conditions import Condition, parse_condition
from dage_nb.flow.experiments import Grid, parse_grid, parse_tolerance
from dage_nb.flow.kinds import KINDS, TYPES
from dage_nb.flow.model import AutoCommit, Budget, Replan, Retry
from dage_nb.flow.problems import quoted
from dage_nb.flow.python_types import is_python_type, schema_of
from dage_nb.flow.references import ROOTS, Reference, Template, parse_template
from dage_nb.flow.request_fields import parse_request
from dage_nb.flow.schemas import check_schema, refuse_idle_keywords
from dage_nb.flow.score import Score, parse_score, persona_name
from dage_nb.flow.tools import parse_tools

LocalNames = tuple[str, ...]


class Trait(Flag):
    """What a key says of itself.

    A key with no trait is treated with the most care: a generated flow may not set it, it is part
    of the cache key and of what a replay compares, and no other node inherits it.
    """

    NONE = 0
    SAFE = auto()  # a generated flow may set it
    NO_EFFECT = auto()  # it decides whether, when or where a node runs, and not what it gives
    NO_PROMPT = auto()  # its references never reach a prompt
    OF_THE_WHOLE = auto()  # it places the node in the graph, so a branch has none of its own
    OF_A_GATE = auto()  # it does nothing unless the role is gate
    OF_THE_RUN = auto()  # a flow's key that a sub-flow can't set for itself
    TO_JUDGE = auto()  # the judge of the node's branches inherits it
    TO_HELPERS = auto()  # the node's repair, replan and annotator inherit it
    TO_SUBFLOW = auto()  # the nodes of its sub-flow inherit it, unless they set it
    LATE = auto()  # its plain value may be written with references, and is then read at the start


class Setting(NamedTuple):
    """A key at the top of a flow."""

    parse: p.Parser[Any]
    traits: Trait = Trait.NONE


class Key(NamedTuple):
    """A key of a node."""

    parse: Callable[[Any, LocalNames], Any]
    shape: str  # how a cell's flag takes it: value, list, switch, pairs or data
    help: str
    traits: Trait = Trait.NONE
    field: str | None = None  # of Node, where that has another name
    types: tuple[str, ...] = TYPES  # on any other it does nothing


def _plain(parser: p.Parser[Any]) -> Callable[[Any, LocalNames], Any]:
    return lambda value, _: parser(value)


def _template(value: object, local_names: LocalNames) -> Template:
    return parse_template(p.text(value), local_names)


def _templates(value: object, local_names: LocalNames) -> tuple[Template, ...]:
    return tuple(parse_template(text, local_names) for text in p.texts(value))


def _condition(value: object, local_names: LocalNames) -> Condition | None:
    template = _template(value, local_names)
    try:
        return parse_condition(template) if template.source.strip() else None
    except ValueError as error:
        raise ValueError(f"{quoted(value)} doesn't parse: {error}.") from None


def _conditions(value: object, local_names: LocalNames) -> tuple[Condition, ...]:
    return tuple(filter(None, (_condition(text, local_names) for text in p.texts(value))))


def _score(value: object, local_names: LocalNames) -> Score:
    return parse_score(value, lambda text: _template(text, local_names), _schema)


def _guard(value: object, _: LocalNames) -> Condition | None:
    condition = _condition(value, ())
    if condition and "${item" in condition.template.source:
        raise ValueError("a guard is decided before there are items. Filter the list instead.")
    return condition


def _over(value: object, _: LocalNames) -> Any:
    if shape_of(value):
        return value
    if isinstance(value, list | tuple | range):
        if len(value) > limits.MAP_ITEMS:
            raise ValueError(f"a map takes at most {limits.MAP_ITEMS:,} items.")
        return list(value)
    template = _template(value, ())
    if not template.references:
        raise ValueError(
            f"{quoted(value)} is no list. Give a list, ${{nodes.NAME.json}} or ${{py.NAME}}."
        )
    return template


def _metric(value: object, local_names: LocalNames) -> object:
    return value if callable(value) else _template(value, local_names)


def _item_name(value: object) -> str:
    name = p.text(value)
    if not name.isidentifier() or name in (*ROOTS, "loop", "inputs"):
        raise ValueError(f"{quoted(name)} can't name an item. Use a plain word such as file.")
    return name


def _definition(value: object, local_names: LocalNames) -> object:
    return value if isinstance(value, Mapping) else _template(value, local_names)


def _arguments(value: object, local_names: LocalNames) -> dict[str, Any]:
    return {
        key: _template(item, local_names) if isinstance(item, str) else item
        for key, item in p.mapping(value).items()
    }


def _environment(value: object, local_names: LocalNames) -> dict[str, Template]:
    for name in p.mapping(value):
        if not str(name).isidentifier():
            raise ValueError(f"{quoted(name)} can't name an environment variable.")
    items = p.mapping(value).items()
    return {name: _template("" if item is None else item, local_names) for name, item in items}


def _request(value: object, local_names: LocalNames) -> object:
    return parse_request(value, lambda text: parse_template(text, local_names))


def _retry(value: object) -> Retry:
    if not isinstance(value, Mapping):
        return Retry(p.count(0)(value))
    return p.record(Retry, max=p.count(0), backoff=p.duration, factor=p.number(1))(value)


def _schema(value: object) -> object:
    schema = schema_of(value) if is_python_type(value) else dict(p.mapping(value))
    p.text(schema.get("$schema", ""))
    check_schema(schema)
    if not is_python_type(value):
        refuse_idle_keywords(schema)
    return schema


def _optional(value: object) -> bool | str:
    try:
        return p.flag(value)
    except ValueError:
        return p.choice("partial", "errors", "true", "false")(value)


def _repairs(value: object) -> bool | int:
    """True or false, or how many repairs a gate may get."""
    try:
        return p.flag(value) if p.is_flag(value) else p.count(0, limits.ITERATIONS)(value)
    except ValueError:
        raise ValueError(
            f"true, false or a number of repairs up to {limits.ITERATIONS} was expected, "
            f"not {quoted(value)}."
        ) from None


def _protect(value: object, local_names: LocalNames) -> tuple[Template, ...] | None:
    """Globs, or None for `false`. `true` names none, and so means what no `protect` does."""
    only = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    if p.is_flag(only):
        return () if p.flag(only) else None
    return _templates(value, local_names)


def _worktree(value: object) -> bool | str | None:
    if p.is_flag(value):
        return p.flag(value)
    if (name := p.text(value)) and (problem := p.name_problem(name)):
        raise ValueError(problem.replace("a node", "a worktree"))
    return name or None


def _skills(value: object) -> tuple[str, ...]:
    for name in p.names(value):
        if "/" in name or name.startswith("."):
            raise ValueError(f"{quoted(name)} is a path. Name a folder of .claude/skills.")
    return p.names(value)


def _fixed_paths(value: object) -> tuple[str, ...]:
    """What confines an agent is known before the run, so that no output has a say in it."""
    for path in p.texts(value):
        if "${" in path or "\0" in path or not path.strip():
            raise ValueError(f"{quoted(path)} is no plain path. Write it out, with no reference.")
    return p.texts(value)


def _auto_commit(value: object) -> AutoCommit | None:
    if isinstance(value, Mapping):
        return p.record(AutoCommit, push=p.flag)(value) if value else None
    return AutoCommit() if p.flag(value) else None


def _switch(text: str, traits: Trait, types: tuple[str, ...] = TYPES) -> Key:
    return Key(_plain(p.flag), "switch", text, traits, types=types)


def _value(parser: p.Parser[Any], text: str, traits: Trait, types: tuple[str, ...] = TYPES) -> Key:
    return Key(_plain(parser), "value", text, traits, types=types)


def _with_body(key: str) -> tuple[str, ...]:
    return tuple(name for name, kind in KINDS.items() if key in kind.body_keys)


_AGENT, _LLM, _FLOW, _PROCESS = ("agent",), ("llm",), ("flow",), ("agent", "shell")
_MODEL = tuple(name for name, kind in KINDS.items() if kind.calls_model)
_as_written = _plain(lambda value: value)  # the node's builder reads these, with the other keys

_SAFE, _UNSAFE = Trait.SAFE, Trait.NONE
_SCHEDULING = _SAFE | Trait.NO_EFFECT
_WHOLE = _SAFE | Trait.OF_THE_WHOLE
_EDGE = _WHOLE | Trait.NO_EFFECT
_MEASURING = _UNSAFE | Trait.OF_THE_WHOLE | Trait.NO_PROMPT
_GATE = _SAFE | Trait.OF_A_GATE
_LATE = Trait.LATE | Trait.NO_PROMPT
_BACK_END = _SAFE | Trait.TO_JUDGE | Trait.TO_HELPERS
_GRANT = _UNSAFE | Trait.TO_JUDGE | Trait.TO_HELPERS | Trait.TO_SUBFLOW

NODE_KEYS: dict[str, Key] = {
    "type": _value(
        p.choice(*TYPES, claude="agent"), f"{', '.join(TYPES[:-1])} or {TYPES[-1]}", _SCHEDULING
    ),
    "role": _value(
        p.choice("produce", "context", "gate", "meta", "evaluate", "gc"),
        "produce, context, gate or meta",
        _SAFE,
    ),
    "prompt": Key(_template, "value", "what to ask", _SAFE, "body", _with_body("prompt")),
    "cmd": Key(_template, "value", "the bash command", _SAFE, "body", _with_body("cmd")),
    "code": Key(_as_written, "value", "the Python code", _SAFE, "program", _with_body("code")),
    "deps": Key(_plain(p.names), "list", "the nodes that it waits for", _EDGE),
    "from": Key(_plain(p.names), "list", "more dependencies", _EDGE),
    "soft_deps": Key(_plain(p.names), "list", "edges that are drawn, and not waited for", _EDGE),
    "join": _value(
        p.choice("all", "any", "checked"),
        "all; any one, once its gates have passed; or checked, which waits for what it reads too",
        _EDGE,
    ),
    "when": Key(
        _guard, "value", "skip it and its branch unless this holds", _EDGE | Trait.NO_PROMPT
    ),
    "condition": Key(_guard, "value", "skip it alone unless this holds", _EDGE | Trait.NO_PROMPT),
    "optional": Key(
        _plain(_optional), "switch", "its failure blocks nothing", _EDGE, "optional_as"
    ),
    "final": _switch("its output is the run's", _EDGE),
    "timeout": _value(
        lambda value: p.duration(value) or None,
        "for each try: 90, 0.5s, 1h30m",
        _SCHEDULING | Trait.TO_JUDGE,
    ),
    "retry": Key(
        _plain(_retry),
        "data",
        "further tries: a count or {max, backoff, factor}",
        _SCHEDULING | Trait.TO_JUDGE,
    ),
    "output": _value(p.choice("text", "json"), "json parses the output", _SAFE),
    "expect": Key(
        _plain(_schema),
        "data",
        "a JSON Schema or a Python type that the output must meet",
        _SAFE | _LATE,
    ),
    "over": Key(
        _over,
        "data",
        "run once for each item of this list, or row of this table",
        _EDGE | Trait.NO_PROMPT,
    ),
    "as": Key(_plain(_item_name), "value", "the item's name", _WHOLE, "item_name"),
    "unwrap": _switch("the list may be under items, results, list, data or findings", _WHOLE),
    "grid": Key(parse_grid, "pairs", "run each combination: tone=a,b size=s,l", _EDGE),
    "samples": _value(p.count(1, limits.MAP_ITEMS), "times to run each item", _EDGE),
    "tolerate": _value(parse_tolerance, "items that may fail: 3 or 5%", _EDGE),
    "concurrency": _value(p.count(1), "a cap for its children", _EDGE),
    "until": Key(_condition, "value", "repeat until this holds", _SAFE | Trait.NO_PROMPT),
    "max_iterations": _value(p.count(1, limits.ITERATIONS), "the most repeats", _SAFE),
    "converge": _switch("a loop also ends when its output stops changing", _SAFE),
    "reflexion": _switch("a loop goes on after a failed iteration, and is told why", _SAFE),
    "branches": Key(_as_written, "data", "variants to run: a list, or a count", _WHOLE),
    "pick": _value(
        p.choice("all", "first", "judge", "combine", "min", "max"),
        "all, first, judge or combine; with a metric, min or max",
        _WHOLE,
    ),
    "judge": Key(_as_written, "data", "how the judge should choose", _WHOLE),
    "search": _value(
        p.count(1, limits.ATTEMPTS), "the most attempts at a better metric", Trait.OF_THE_WHOLE
    ),
    "patience": _value(p.count(1), "attempts in a row with no gain that end a search", _WHOLE),
    "metric": Key(
        _metric, "value", "a command that prints a number, or a map's function", _MEASURING
    ),
    "check": Key(_template, "value", "a command that an attempt must pass", _MEASURING),
    "holdout": Key(_template, "value", "a second metric, which no agent sees", _MEASURING),
    "use": _value(p.text, "the file of a sub-flow", _UNSAFE, _FLOW),
    "def": Key(
        _definition, "data", "a sub-flow, or a reference to one", _SAFE, "definition", _FLOW
    ),
    "with": Key(_arguments, "pairs", "the sub-flow's variables", _SAFE, "arguments", _FLOW),
    "allow_code": _switch("its generated sub-flow, or its replan, may add any code", _UNSAFE),
    "max_nodes": _value(
        p.count(1, limits.GENERATED_NODES), "a generated sub-flow's size", _SAFE, _FLOW
    ),
    "graft": _switch("its .json holds each node of the sub-flow, by name", _SAFE, _FLOW),
    "agent": _value(
        p.text, "the back end, such as claude or codex", _BACK_END | _LATE | Trait.NO_EFFECT
    ),
    "model": _value(p.text, "the back end's model", _BACK_END | _LATE),
    "rate": _value(
        p.rate, "the most requests, such as 500/min", _BACK_END | Trait.NO_EFFECT | Trait.TO_SUBFLOW
    ),
    "system": Key(_template, "value", "an llm's system prompt", _SAFE, types=_LLM),
    "temperature": _value(p.number(0), "how freely an llm samples", _SAFE | _LATE, _LLM),
    "seed": _value(p.count(0), "makes an llm's sampling repeatable", _SAFE | _LATE, _LLM),
    "max_tokens": _value(p.count(1), "the longest answer of an llm", _SCHEDULING | _LATE, _LLM),
    "request": Key(
        _request,
        "pairs",
        "more fields for the model's server, such as reasoning_effort=low",
        _UNSAFE | Trait.NO_PROMPT,
        types=_MODEL,
    ),
    "reask": _value(
        p.count(0, 20), "times that an llm is asked to mend a wrong answer", _SCHEDULING, _LLM
    ),
    "persona": _value(
        persona_name, "the part that the agent plays, such as reviewer", _SAFE, _AGENT
    ),
    "persona_limits": _switch("a persona that only reads changes no file", _SCHEDULING, _AGENT),
    "skills": Key(
        _plain(_skills), "list", "skills from .claude/skills", _BACK_END | Trait.TO_SUBFLOW
    ),
    "max_runs": _value(
        p.count(0), "sessions, until the agent says NODE_COMPLETE", _SAFE | Trait.TO_SUBFLOW
    ),
    "context": Key(_templates, "list", "files to put before the prompt", _SAFE, types=_MODEL),
    "context_limit": _value(p.count(1), "characters to take from each of them", _SAFE, _MODEL),
    "permissions": _value(
        p.choice("default", "bypass"),
        "bypass skips the agent's own checks",
        _SAFE | Trait.TO_HELPERS | Trait.TO_SUBFLOW,
    ),
    "tools": Key(
        _plain(parse_tools), "list", "all that the agent may use: read, write, shell, web", _GRANT
    ),
    "mcp": _value(p.text, "a JSON file of MCP servers for the agent", _GRANT),
    "sandbox": _switch("false lets the agent write wherever you can", _GRANT | Trait.NO_EFFECT),
    "writable": Key(
        _plain(_fixed_paths),
        "list",
        "more paths that the agent may write",
        _GRANT | Trait.NO_EFFECT,
    ),
    "hide": Key(
        _plain(_fixed_paths),
        "list",
        "globs of the files that the agent may not read",
        _SAFE | Trait.TO_SUBFLOW,
        types=_AGENT + _FLOW,
    ),
    # Each turn has its own message in its key, so that a new one leaves the earlier ones valid.
    "follow_ups": Key(_templates, "data", "further messages, in turn", _SCHEDULING, types=_AGENT),
    "review": _switch("the approval shows the diff, and commits wait for it", _SAFE, ("approval",)),
    "adaptive": _switch("[REPLAN: reason] in its output changes the flow", _WHOLE),
    "worktree": Key(
        _plain(_worktree), "switch", "true, false or a name", _SAFE, types=_AGENT + _FLOW
    ),
    "protect": Key(
        _protect, "list", "globs of the files that define the check", _GATE | Trait.NO_PROMPT
    ),
    # Left to a generated flow or a replan, it would let an agent give itself the permission.
    "may_change": Key(
        _templates,
        "list",
        "globs of a check's files that it is the agent's task to change",
        _UNSAFE | Trait.NO_PROMPT | Trait.NO_EFFECT | Trait.TO_HELPERS,
    ),
    "strict": _switch(
        "true also fails on a pipeline's part; false is plain bash", _SAFE, ("shell",)
    ),
    "recheck": _switch("the gate runs again even after work that it let through", _GATE),
    "baseline": _switch(
        "the gate fails only on what is new since the agents", _UNSAFE | Trait.OF_A_GATE, ("shell",)
    ),
    "autofix": Key(_plain(_repairs), "switch", "whether, or how often, it is repaired", _GATE),
    "rework": _value(
        p.count(0, limits.ITERATIONS), "times that a failed gate reruns its deps", _GATE
    ),
    "eval": Key(
        _conditions, "list", "conditions that pass the gate with no agent", _GATE, types=_MODEL
    ),
    "score": Key(
        _score, "data", "{target, scorers, ...}: the gate's checks of text", _GATE, types=_MODEL
    ),
    "outputs": Key(_templates, "list", "globs of the files that it must leave", _SAFE),
    "cache": _switch("reuse its result while nothing has changed", _SCHEDULING),
    "inputs": Key(
        _templates, "list", "globs of the files that its result depends on", _SAFE | Trait.NO_PROMPT
    ),
    "idempotent": _switch("false is never cached", _SCHEDULING),
    "cwd": Key(
        _template,
        "value",
        "its folder, from the workspace",
        _SAFE | Trait.NO_PROMPT,
        types=_PROCESS,
    ),
    "scratch": _value(
        p.choice("temp", "dedicated", "worktree"),
        "temp, dedicated or worktree: a folder whose files are never merged",
        _UNSAFE,
        _PROCESS,
    ),
    # The environment chooses programs and endpoints, so it is as good as code.
    "env": Key(
        _environment,
        "pairs",
        "more environment variables",
        _UNSAFE | Trait.NO_PROMPT,
        types=_PROCESS + _LLM,
    ),
    "input": Key(_template, "value", "text for stdin", _SAFE, types=_PROCESS),
    "executor": _value(p.choice("local", "dask"), "dask runs it on a cluster", _SCHEDULING),
}

FLOW_KEYS: dict[str, Setting] = {
    "description": Setting(p.text, _SAFE),
    "vars": Setting(lambda value: dict(p.mapping(value)), _SAFE),
    "defaults": Setting(p.mapping, _SAFE),
    "concurrency": Setting(p.count(1), _SAFE),
    "max_concurrent": Setting(lambda value: p.count(0)(value) or None, _SAFE),
    "autofix": Setting(_repairs, _SAFE),
    "fallback": Setting(p.flag, _SAFE),
    "max_gate_efforts": Setting(p.count(0), _SAFE),
    "auto_commit": Setting(_auto_commit, _SAFE | Trait.OF_THE_RUN),
    "replan": Setting(
        p.record(
            Replan,
            mode=p.choice("auto", "confirm", "log"),
            max_replans=p.count(0),
            max_nodes=p.count(1),
        ),
        _SAFE,
    ),
    "budget": Setting(
        p.record(Budget, usd=p.number(0), tokens=p.count(0)), _SAFE | Trait.OF_THE_RUN
    ),
    "fresh": Setting(p.flag, _SAFE | Trait.OF_THE_RUN),
    "max_output": Setting(p.count(0), _SAFE),
    "design_docs": Setting(p.texts, _SAFE),
    "max_runs_history": Setting(p.count(0), _SAFE | Trait.OF_THE_RUN),
    "env_file": Setting(p.texts, _UNSAFE | Trait.OF_THE_RUN),
    "notify": Setting(p.text, _UNSAFE | Trait.OF_THE_RUN),
    "sandbox": Setting(p.flag),
    "writable": Setting(_fixed_paths),
    "worktree_links": Setting(p.texts, _SAFE | Trait.OF_THE_RUN),
    "worktree_setup": Setting(p.text, _UNSAFE | Trait.OF_THE_RUN),
}


@cache
def keys_with(trait: Trait) -> tuple[str, ...]:
    """The keys of a node that have the trait."""
    return tuple(name for name, key in NODE_KEYS.items() if trait in key.traits)


def field_of(key: str) -> str:
    """The field of Node that holds a key's value."""
    return NODE_KEYS[key].field or key


def late_template(key: str, value: object, local_names: LocalNames) -> Template | None:
    """The value as a template, if it has references that are filled in when the node starts."""
    if isinstance(value, str) and "${" in value and Trait.LATE in NODE_KEYS[key].traits:
        template = _template(value, local_names)
        if any(reference.root == "loop" for reference in template.references):
            raise ValueError("it is read once, before the loop begins, so it can't use ${loop...}.")
        return template if template.references else None
    return None


def references_in(parsed: object) -> Iterator[Reference]:
    """Finds the references in a value that one of these parsers returned."""
    if isinstance(parsed, Condition):
        parsed = parsed.template
    if isinstance(parsed, Template):
        yield from parsed.references
    elif isinstance(parsed, Score | Grid):
        yield from parsed.references()
    elif isinstance(parsed, (tuple, dict)):
        for item in parsed.values() if isinstance(parsed, dict) else parsed:
            if isinstance(item, Template | Condition | tuple | dict):
                yield from references_in(item)
