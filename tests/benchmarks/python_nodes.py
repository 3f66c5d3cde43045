"""No-op Python nodes beside LangGraph and Dask. Each side builds its graph and runs it."""

import sqlite3
import tempfile
from functools import partial
from typing import TypedDict

import dask.threaded
from benchmarks.timing import medians, ratio
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from dage_nb import Flow


class State(TypedDict):
    value: int


def nothing(*_):
    return None


def ours(count, shape):
    flow = Flow()
    if shape == "map":
        flow.add("each", over=range(count), code=nothing)
    else:
        for i in range(count):
            flow.add(f"n{i}", code=nothing, deps=[f"n{i - 1}"] * bool(i and shape == "chain"))
    with tempfile.TemporaryDirectory() as folder:
        assert flow.run(repo_dir=folder).ok


def langgraph(count, shape):
    graph = StateGraph(State)
    for i in range(count):
        graph.add_node(f"n{i}", lambda state: None)
        graph.add_edge(f"n{i - 1}" if i and shape == "chain" else START, f"n{i}")
    with tempfile.TemporaryDirectory() as folder:
        connection = sqlite3.connect(f"{folder}/checkpoints", check_same_thread=False)
        config = {"configurable": {"thread_id": "1"}, "recursion_limit": count + 1}
        compiled = graph.compile(checkpointer=SqliteSaver(connection))
        compiled.invoke({"value": 0}, {**config, "max_concurrency": 8})
        connection.close()


def dask_threads(count, shape):
    graph = {
        f"n{i}": (nothing, *[f"n{i - 1}"] * bool(i and shape == "chain")) for i in range(count)
    }
    dask.threaded.get(graph, list(graph), num_workers=8)


def measure():
    figures = {}
    for shape in ("chain", "wide"):
        sides = (partial(side, 1000, shape) for side in (ours, langgraph, dask_threads))
        own, theirs, threads = medians(*sides, rounds=7)
        figures[f"1,000 {shape} / LangGraph with SQLite"] = own / theirs
        figures[f"1,000 {shape} / Dask threaded"] = own / threads
    for shape in ("chain", "wide", "map"):
        growth = ratio(partial(ours, 10_000, shape), partial(ours, 1000, shape)) / 10
        figures[f"a node at 10,000 / at 1,000, {shape}"] = growth
    return figures
