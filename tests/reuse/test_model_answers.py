"""Which stored answers of an llm node hold. `fixtures/answers-v1` is from the first release."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.chat_endpoint import ChatEndpoint, Text, said

FIXTURE = Path(__file__).parents[1] / "fixtures/answers-v1"


def test_the_first_releases_answers_are_read_as_new_ones_but_a_cut_one_is_asked_again(project):
    shutil.copytree(FIXTURE / "state", project.root / ".dage")
    shutil.copy(FIXTURE / "program.py", project.root)
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "program.py"], cwd=project.root)
        assert json.loads(printed) == {
            "asked": ["cut"],
            "rows[0]": "Whole.",
            "thought": "urgent",
            "typed": {"name": "Oslo", "country": "NO"},
        }


@pytest.mark.parametrize("how", ["cache", "resume"])
@pytest.mark.parametrize("is_variable", [False, True])
def test_a_higher_limit_asks_only_the_rows_that_were_cut(project, how, is_variable):
    def answer(request):
        is_cut = said(request) == "long" and request["max_tokens"] < 40
        return Text("Half a", "length") if is_cut else "Whole."

    def run(most, **options):
        node = {
            "type": "llm",
            "agent": "openai:small",
            "prompt": "${item}",
            "cache": how == "cache",
        }
        node |= {"over": ["short", "long"], "env": {"OPENAI_BASE_URL": endpoint.url}}
        node["max_tokens"] = "${vars.most}" if is_variable else most
        return project.run({"vars": {"most": most}, "nodes": {"n": node}}, **options)

    with ChatEndpoint(answer) as endpoint:
        assert not run(10).ok
        assert run(40, resume=how == "resume")["n"].value == ["Whole."] * 2
    assert [said(request) for request in endpoint.requests[2:]] == ["long"]
