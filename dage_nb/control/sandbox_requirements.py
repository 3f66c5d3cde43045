"""Refuses, before a run, a node that can't be confined as its flow says."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from dage_nb.flow.model import Graph, Node


class SandboxCheck:
    def __init__(self, graph: Graph, root: Path, env: Mapping[str, str]) -> None:
        self._graph, self._root, self._env = graph, root, env
        self._exposure = cache(self._find_exposure)
        self._lifted: dict[int, bool] = {}  # by the id of each node
        self._hidden: dict[int, tuple[str, ...]] = {}

    def problem(self, node: Node, spec: str) -> tuple[str, str | None]:
        """The key at fault, and what is wrong with the fix, if anything is."""
        from dage_nb.runtime import sandbox_rules as rules

        if not self._lifted:
            self._survey(self._graph, lifted=False, hidden=())
        lifted, globs = self._lifted[id(node)], self._hidden[id(node)]
        if globs and node.kind.is_agent and node.role != "gate":
            problem = rules.hiding_problem(node, spec, lifted, self._env) or self._exposure(globs)
            if problem:
                return "hide", f"{problem}."
        is_exempt = lifted or rules.is_scripted(spec)
        return "agent", None if is_exempt else rules.confining_problem(node, spec)

    def _survey(self, graph: Graph, *, lifted: bool, hidden: tuple[str, ...]) -> None:
        from dage_nb.runtime.sandbox_rules import is_lifted

        for node in (variant for outer in graph.nodes.values() for variant in outer.variants()):
            if id(node) in self._lifted:
                continue
            self._lifted[id(node)] = lifted or is_lifted(node, [graph.settings], self._env)
            self._hidden[id(node)] = hidden + node.hide
            if node.subflow:
                self._survey(node.subflow, lifted=self._lifted[id(node)], hidden=hidden + node.hide)

    def _find_exposure(self, globs: tuple[str, ...]) -> str | None:
        from dage_nb.runtime.hiding import exposure_in_git, matched_paths

        paths = [path for glob in globs for path in matched_paths(self._root, glob)]
        problem = exposure_in_git(paths)
        return problem and f"`hide` can't be held: {problem}"
