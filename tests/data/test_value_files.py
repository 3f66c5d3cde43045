"""Data that is handed on as a file: to an agent, or to a spreadsheet."""

import csv
import sys

import pandas as pd
import pytest
from support.agent_programs import builtin_env, claude_env
from support.scripted_api import Call, Say, ScriptedApi

from dage_nb import Flow


@pytest.fixture
def define(monkeypatch):
    return lambda name, value: monkeypatch.setattr(sys.modules["__main__"], name, value, False)


def test_a_variable_is_handed_on_as_a_file_and_cached_by_its_content(project, define):
    project.agent('cat "$PROMPT"')

    def read(text):
        define("df", pd.DataFrame({"text": [text]}))
        return Flow().add("n", prompt="${py.df.output_file}", role="context", cache=True).run()["n"]

    nodes = [read(text) for text in ("a", "a", "b")]
    assert [node.output for node in nodes] == ["text\na", "text\na", "text\nb"]
    assert [node.reused for node in nodes] == [False, True, False]
    assert project.prompt("n").endswith("/df.csv")


@pytest.mark.parametrize("role", ["produce", "context"])
@pytest.mark.parametrize(
    ("spec", "make_env", "tool", "argument"),
    [
        ("claude", claude_env, "Read", "file_path"),
        ("anthropic:m", builtin_env, "read_file", "path"),
    ],
)
def test_an_agents_own_tool_may_read_that_file(
    project, define, monkeypatch, role, spec, make_env, tool, argument
):
    def read(body):
        path = str(body["messages"]).partition("<<")[2].partition(">>")[0]
        return Call(tool, {argument: path})

    define("df", pd.DataFrame({"text": ["only-in-the-table"]}))
    with ScriptedApi(read, Say("Read.")) as api:
        for name, value in make_env(api, project.home).items():
            monkeypatch.setenv(name, value)
        run = Flow().add("n", agent=spec, role=role, prompt="<<${py.df.output_file}>>").run()
    assert run.ok, run["n"].reason
    assert "only-in-the-table" in api.heard()


def test_a_variables_own_output_file_wins(project, define):
    define("config", {"output_file": "out.txt"})
    assert Flow().add("n", cmd="echo ${py.config.output_file}").run().output == "out.txt"


def test_a_huge_reference_in_a_prompt_warns_and_names_the_file(project, define):
    define("df", pd.DataFrame({"text": ["x" * 1000] * 201}))
    (warning,) = Flow().add("n", prompt="Look at ${py.df}").run().warnings
    assert "${py.df} puts 201 kB into its prompt" in warning
    assert "${py.df.output_file}" in warning


def csv_of_frame(table, code, **keys):
    flow = Flow().add("each", over=table, code=code, **keys)
    output = flow.add("save", cmd="cat", input="${nodes.each.frame}").run().output
    return list(csv.DictReader(output.splitlines(keepends=True)))


def test_text_in_a_frames_csv_is_never_a_formula(project):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", "a=b"]
    rows = csv_of_frame(pd.DataFrame({"text": texts}), "{'=name': item['text'], 'number': -1.5}")
    assert [row["'=name"] for row in rows] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert rows[0]["number"] == "-1.5"


@pytest.mark.parametrize(
    ("index", "kept"),
    [
        ([1001, 2002], ["1001", "1001", "2002", "2002"]),
        ([1, 0], ["1", "1", "0", "0"]),
        (None, [None] * 4),
    ],
)
def test_a_frames_csv_keeps_an_index_that_is_more_than_the_rows_numbers(project, index, kept):
    rows = csv_of_frame(pd.DataFrame({"text": ["a", "b"]}, index=index), "1", samples=2)
    assert [row.get("index") for row in rows] == kept
