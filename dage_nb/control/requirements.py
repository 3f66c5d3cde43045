"""What a graph needs from the machine, checked before any of it runs."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from dage_nb.control.sandbox_requirements import SandboxCheck
from dage_nb.flow.model import Graph, Node
from dage_nb.flow.problems import NOWHERE, FlowError, Problem, did_you_mean
from dage_nb.flow.values import as_text, follow
from dage_nb.runtime.environment import read_env_files, run_environment
from dage_nb.runtime.options import Options, agent_spec
from dage_nb.runtime.skills import skill_file

if TYPE_CHECKING:  # `validate` starts sooner without the runtime
    from dage_nb.runtime.context import RunContext

_UNKNOWN = "${...}"  # the back end that a sub-flow inherits from a reference


def missing_in_run(graph: Graph, run: "RunContext", root: Path, agent: str | None) -> list[Problem]:
    """The same as `missing_requirements`, for a graph that was made during the run."""
    from dage_nb.runtime.remote import REMOTE_HOST
    from dage_nb.runtime.responder import RESPONDER

    return missing_requirements(
        graph,
        run.options,
        root,
        remote_problem=REMOTE_HOST.of(run).problem,
        needs_agents=not RESPONDER.of(run).recorded_run,
        agent=agent,
        run_env=run.env,
    )


def missing_requirements(
    graph: Graph,
    options: Options,
    root: Path,
    *,
    remote_problem: Callable[[], str | None],
    needs_agents: bool,
    agent: str | None = None,
    run_env: Mapping[str, str] | None = None,
) -> list[Problem]:
    """Lists what the graph lacks, each once. `agent` is the back end that its nodes inherit."""

    @cache
    def agent_problem(spec: str, model: str | None, names: tuple[str, ...]) -> str | None:
        from dage_nb.agents.registry import spec_problem

        return spec_problem(spec, {**dict.fromkeys(names, "set by the node"), **env}, model)

    def note(node: Node, key: str, lack: str | None) -> None:
        if lack:
            found.setdefault(lack, Problem(node.keys.place_of(key), f'node "{node.name}": {lack}'))

    found: dict[str, Problem] = {}
    try:
        env = run_env or run_environment(read_env_files(graph.settings.env_file, root))
    except FlowError as error:
        if needs_agents:  # a replay lacks the file, which is never shared
            place, message = error.problems[0]
            of_the_key = graph.document.settings.place_of("env_file")
            return [Problem(of_the_key if place == NOWHERE else place, message)]
        env = run_environment({})
    remote_lack, git_lack = cache(remote_problem), cache(_git_problem)
    sandbox = SandboxCheck(graph, root, env)
    for node, inherited in _nodes(graph, agent or env.get("DAGE_AGENT")):
        for key, reference in node.references:
            if reference.root == "py" and reference.name not in (options.namespace or {}):
                hint = did_you_mean(reference.name, options.namespace or ())
                where = "in the notebook" if options.namespace else "outside a notebook"
                note(node, key, f"{reference.text} names no variable {where}.{hint}")
        if node.is_remote:
            note(node, "executor", remote_lack())
        if _has_its_changes_tracked(node, graph):
            note(
                node, "type", git_lack(is_needed=node.kind.is_agent and node.worktree is not False)
            )
        if not needs_agents:
            continue
        if node.kind.calls_model and (node.body.source or (node.score and node.score.judge)):
            spec = _foreseen(
                agent_spec(options.agent, node.agent or inherited), node, graph, options
            )
            # A node's own PATH or endpoint may hold references, and is only known when it starts.
            own_setting = any(
                name == "PATH" or name.endswith(("_URL", "_ENDPOINT")) for name in node.env
            )
            names = tuple(node.env)
            problem = agent_problem(spec, node.model, names) if spec and not own_setting else None
            note(node, "agent", problem)
            # Within a run, the nodes around the graph have a say, so each is checked as it starts.
            if spec and not problem and run_env is None:
                note(node, *sandbox.problem(node, spec))
            note(node, "skills", _skill_problem(node, root))
            if node.kind.is_agent and (node.tools is not None or node.mcp) and spec and not problem:
                note(node, "mcp" if node.mcp else "tools", _grant_problem(node, spec, root, env))
    return list(found.values())


def _foreseen(spec: str, node: Node, graph: Graph, options: Options) -> str | None:
    """The spec with its references filled in. None, if one has no value before the run."""
    template = node.late.get("agent")
    if not template or template.source != spec:
        return None if spec == _UNKNOWN else spec
    # A sub-flow's variables are its own.
    is_outermost = any(node is one for outer in graph.nodes.values() for one in outer.variants())
    variables = {**graph.settings.vars, **options.vars} if is_outermost else {}
    roots = {"vars": variables, "py": options.namespace or {}}
    try:
        return template.render(lambda ref: as_text(follow(roots[ref.root][ref.name], ref.path)))
    except LookupError:
        return None


def _has_its_changes_tracked(node: Node, graph: Graph) -> bool:
    is_asked_for = node.cache or node.protect or node.scratch == "worktree" or node.branches
    return node.kind.is_agent or bool(
        node.kind.writes_files and (is_asked_for or graph.settings.auto_commit)
    )


def _git_problem(*, is_needed: bool) -> str | None:
    """An agent's copy needs git. Other nodes do without, and their changes aren't tracked."""
    import shutil

    from dage_nb.workspace.git import git_problem

    return git_problem() if is_needed or shutil.which("git") else None


def _nodes(graph: Graph, agent: str | None) -> Iterator[tuple[Node, str | None]]:
    stack, seen = [(graph, agent)], set()
    while stack:
        graph, agent = stack.pop()
        for node in graph.nodes.values():
            for variant in node.variants():
                yield variant, agent
                is_late = "agent" in variant.late
                key = (id(variant.subflow), _UNKNOWN if is_late else variant.agent or agent)
                if variant.subflow and key not in seen:
                    seen.add(key)
                    stack.append((variant.subflow, key[1]))


def _skill_problem(node: Node, root: Path) -> str | None:
    for name in node.skills:
        if not skill_file(name, root):
            return f'there is no skill "{name}". Put its SKILL.md in .claude/skills/{name}/.'
    return None


def _grant_problem(node: Node, spec: str, root: Path, env: Mapping[str, str]) -> str | None:
    from dage_nb.agents.mcp_config import checked_servers
    from dage_nb.agents.protocol import AgentError

    try:
        checked_servers(node, spec, root, {**env, **dict.fromkeys(node.env.keys() - env, "")})
    except AgentError as error:
        return str(error)
    return None


def uncounted_budget(graph: Graph, options: Options) -> list[Problem]:
    """Warns of each back end that says that it never reports what the budget counts."""
    budget = graph.settings.budget
    if budget.usd is None and budget.tokens is None:
        return []
    from dage_nb.agents.protocol import AgentError
    from dage_nb.agents.registry import find_backend
    from dage_nb.runtime.budget import uncounted_warning

    asking = (pair for pair in _nodes(graph, None) if pair[0].kind.calls_model)
    specs = {agent_spec(options.agent, node.agent or inherited) for node, inherited in asking}
    warnings = []
    for spec in sorted(specs):
        with contextlib.suppress(AgentError):  # which is reported by itself
            for unit in sorted(getattr(find_backend(spec), "uncounted", ())):
                if getattr(budget, unit) is not None:
                    warnings.append(Problem(NOWHERE, uncounted_warning(budget, unit, spec)))
    return warnings


def login_warnings(graph: Graph, options: Options, root: Path) -> list[Problem]:
    """Warns of each back end that would not be paid for as the user may think."""
    asking = [pair for pair in _nodes(graph, None) if pair[0].kind.calls_model]
    if not asking:
        return []
    from dage_nb.agents.protocol import AgentError
    from dage_nb.agents.registry import find_backend

    env = run_environment(read_env_files(graph.settings.env_file, root))
    specs = {
        agent_spec(options.agent, node.agent or inherited or env.get("DAGE_AGENT"))
        for node, inherited in asking
        if not any(name.endswith("_API_KEY") for name in node.env)  # which was a choice
    }
    warnings = []
    for name in sorted({spec.partition(":")[0] for spec in specs}):
        with contextlib.suppress(AgentError):  # which is reported by itself
            warn = getattr(find_backend(name), "login_warning", None)
            if warn and (warning := warn(env)):
                warnings.append(Problem(NOWHERE, warning))
    return warnings
