"""Every key of a node and of a flow, with how its value is read."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from dage_nb.flow import limits
from dage_nb.flow import parsers as p
from dage_nb.flow.conditions import Condition, parse_condition
from dage_nb.flow.model import AutoCommit, Budget, Replan, Retry
from dage_nb.flow.problems import quoted
from dage_nb.flow.references import ROOTS, Reference, Template, parse_template
from dage_nb.flow.score import Score, parse_score, persona_name

TYPES = ("agent", "shell", "python", "flow", "approval")
BODY_KEYS = {"agent": "prompt", "shell": "cmd", "python": "code", "approval": "prompt"}

LocalNames = tuple[str, ...]


class Key(NamedTuple):
    parse: Callable[[Any, LocalNames], Any]
    shape: str  # how a cell's flag takes it: value, list, switch, pairs or data
    help: str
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


def _over(value: object, _: LocalNames) -> Template | list[Any]:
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


def _retry(value: object) -> Retry:
    if not isinstance(value, Mapping):
        return Retry(p.count(0)(value))
    return p.record(Retry, max=p.count(0), backoff=p.duration, factor=p.number(1))(value)


def _schema(value: object) -> object:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    schema = dict(p.mapping(value))
    p.text(schema.get("$schema", ""))
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"it is no JSON Schema: at {error.json_path}, {error.message}.") from None
    return schema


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


def _auto_commit(value: object) -> AutoCommit | None:
    if isinstance(value, Mapping):
        return p.record(AutoCommit, push=p.flag)(value) if value else None
    return AutoCommit() if p.flag(value) else None


def _switch(text: str, types: tuple[str, ...] = TYPES) -> Key:
    return Key(_plain(p.flag), "switch", text, types=types)


def _value(parser: p.Parser[Any], text: str, types: tuple[str, ...] = TYPES) -> Key:
    return Key(_plain(parser), "value", text, types=types)


_AGENT, _FLOW, _PROCESS = ("agent",), ("flow",), ("agent", "shell")
_as_written = _plain(lambda value: value)  # the node's builder reads these, with the other keys

NODE_KEYS: dict[str, Key] = {
    "type": _value(p.choice(*TYPES, claude="agent"), "agent, shell, python, flow or approval"),
    "role": _value(
        p.choice("produce", "context", "gate", "meta", "evaluate", "gc"),
        "produce, context, gate or meta",
    ),
    "prompt": Key(_template, "value", "what to ask", "body", ("agent", "approval")),
    "cmd": Key(_template, "value", "the bash command", "body", ("shell",)),
    "code": Key(_as_written, "value", "the Python code", "program", ("python",)),
    "deps": Key(_plain(p.names), "list", "the nodes that it waits for"),
    "from": Key(_plain(p.names), "list", "more dependencies"),
    "soft_deps": Key(_plain(p.names), "list", "edges that are drawn, and not waited for"),
    "join": _value(p.choice("all", "any"), "wait for all dependencies, or any one"),
    "when": Key(_guard, "value", "skip it and its branch unless this holds"),
    "condition": Key(_guard, "value", "skip it alone unless this holds"),
    "optional": _switch("its failure blocks nothing"),
    "final": _switch("its output is the run's"),
    "timeout": _value(lambda value: p.duration(value) or None, "for each try: 90, 0.5s, 1h30m"),
    "retry": Key(_plain(_retry), "data", "further tries: a count or {max, backoff, factor}"),
    "output": _value(p.choice("text", "json"), "json parses the output"),
    "expect": Key(_plain(_schema), "data", "a JSON Schema that the output must meet"),
    "over": Key(_over, "data", "run once for each item of this list"),
    "as": Key(_plain(_item_name), "value", "the item's name", "item_name"),
    "unwrap": _switch("the list may be under items, results, list, data or findings"),
    "concurrency": _value(p.count(1), "a cap for its children"),
    "until": Key(_condition, "value", "repeat until this holds"),
    "max_iterations": _value(p.count(1, limits.ITERATIONS), "the most repeats"),
    "converge": _switch("a loop also ends when its output stops changing"),
    "reflexion": _switch("a loop goes on after a failed iteration, and is told why"),
    "branches": Key(_as_written, "data", "variants to run: a list, or a count"),
    "pick": _value(p.choice("all", "first", "judge", "combine"), "all, first, judge or combine"),
    "judge": Key(_as_written, "data", "how the judge should choose"),
    "use": _value(p.text, "the file of a sub-flow", _FLOW),
    "def": Key(_definition, "data", "a sub-flow, or a reference to one", "definition", _FLOW),
    "with": Key(_arguments, "pairs", "the sub-flow's variables", "arguments", _FLOW),
    "allow_code": _switch("a generated sub-flow may run code", _FLOW),
    "max_nodes": _value(p.count(1, limits.GENERATED_NODES), "a generated sub-flow's size", _FLOW),
    "graft": _switch("its .json holds each node of the sub-flow, by name", _FLOW),
    "agent": _value(p.text, "the back end, such as claude or codex"),
    "model": _value(p.text, "the back end's model"),
    "persona": _value(persona_name, "the part that the agent plays, such as reviewer", _AGENT),
    "skills": Key(_plain(_skills), "list", "skills from .claude/skills"),
    "max_runs": _value(p.count(0), "sessions, until the agent says NODE_COMPLETE"),
    "context": Key(_templates, "list", "files to put before the prompt", types=_AGENT),
    "context_limit": _value(p.count(1), "characters to take from each of them", _AGENT),
    "permissions": _value(p.choice("default", "bypass"), "bypass skips the agent's own checks"),
    "adaptive": _switch("[REPLAN: reason] in its output changes the flow"),
    "worktree": Key(_plain(_worktree), "switch", "true, false or a name", types=_AGENT),
    "protect": Key(_templates, "list", "globs that a gate's repair may not touch"),
    "recheck": _switch("the gate runs again after any later repair"),
    "autofix": _switch("an agent repairs the gate's failure"),
    "rework": _value(p.count(0, limits.ITERATIONS), "times that a failed gate reruns its deps"),
    "eval": Key(_conditions, "list", "conditions that pass the gate with no agent", types=_AGENT),
    "score": Key(_score, "data", "{target, scorers, ...}: the gate's checks of text", types=_AGENT),
    "outputs": Key(_templates, "list", "globs of the files that it must leave"),
    "cache": _switch("reuse its result while nothing has changed"),
    "inputs": Key(_templates, "list", "globs of the files that its result depends on"),
    "idempotent": _switch("false is never cached"),
    "cwd": Key(_template, "value", "its folder, from the workspace", types=_PROCESS),
    "scratch": _value(
        p.choice("temp", "dedicated", "worktree"),
        "temp, dedicated or worktree: a folder whose files are never merged",
        _PROCESS,
    ),
    "env": Key(_environment, "pairs", "more environment variables", types=_PROCESS),
    "input": Key(_template, "value", "text for stdin", types=_PROCESS),
    "executor": _value(p.choice("local", "dask"), "dask runs it on a cluster"),
}

FLOW_KEYS: dict[str, p.Parser[Any]] = {
    "description": p.text,
    "vars": lambda value: dict(p.mapping(value)),
    "defaults": p.mapping,
    "concurrency": p.count(1),
    "max_concurrent": lambda value: p.count(0)(value) or None,
    "autofix": p.flag,
    "max_gate_efforts": p.count(0),
    "auto_commit": _auto_commit,
    "replan": p.record(
        Replan,
        mode=p.choice("auto", "confirm", "log"),
        max_replans=p.count(0),
        max_nodes=p.count(1),
    ),
    "budget": p.record(Budget, usd=p.number(0), tokens=p.count(0)),
    "max_output": p.count(0),
    "design_docs": p.texts,
    "max_runs_history": p.count(0),
    "worktree_links": p.texts,
}


def references_in(parsed: object) -> Iterator[Reference]:
    """Those in a value that one of these parsers returned."""
    if isinstance(parsed, Condition):
        parsed = parsed.template
    if isinstance(parsed, Template):
        yield from parsed.references
    elif isinstance(parsed, Score):
        yield from parsed.references()
    elif isinstance(parsed, (tuple, dict)):
        for item in parsed.values() if isinstance(parsed, dict) else parsed:
            if isinstance(item, Template | Condition):
                yield from references_in(item)
