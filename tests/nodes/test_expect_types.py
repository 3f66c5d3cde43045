"""A Python type as `expect`. The model's endpoint is scripted."""

import dataclasses
import json
import sys
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter, field_validator
from support.chat_endpoint import ChatEndpoint, as_default_agent
from typing_extensions import TypedDict

from dage_nb import Flow, FlowError


class Town(BaseModel):
    name: str
    country: str = "NO"

    @field_validator("name", mode="before")
    @classmethod
    def as_title(cls, name):
        return str(name).title()


class Sized(BaseModel):
    size: int = Field(alias="Size")


class Tree(BaseModel):
    children: list["Tree"] = []


class Row(TypedDict):
    count: int


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0.0


@pytest.fixture
def endpoint(project, monkeypatch):
    yield from as_default_agent(monkeypatch, "small")


def flow_that_expects(expected, **keys):
    flow = Flow()
    flow.add("n", **{"type": "llm", "prompt": "Go.", "expect": expected, **keys})
    return flow


@pytest.mark.parametrize(
    ("expected", "answer", "value"),
    [
        (Town, {"name": "bergen"}, {"name": "Bergen", "country": "NO"}),
        (list[Town], [{"name": 7}], [{"name": "7", "country": "NO"}]),
        (Sized, {"Size": "3"}, {"Size": 3}),
        (Tree, {"children": [{}]}, {"children": [{"children": []}]}),
        (Row, {"count": 2}, {"count": 2}),
        (Point, {"x": 1}, {"x": 1.0, "y": 0.0}),
        (Literal["urgent", "routine"], "urgent", "urgent"),
        (dict[str, int], {"a": 1}, {"a": 1}),
        (TypeAdapter(int | None), None, None),
        (Any, [1, "a"], [1, "a"]),
    ],
    ids=str,
)
def test_the_value_is_what_the_type_makes_of_the_answer(endpoint, expected, answer, value):
    endpoint.answer = lambda _: json.dumps(answer)
    for is_reused in (False, True):
        node = flow_that_expects(expected, cache=True).run()["n"]
        assert (node.value, node.reused) == (value, is_reused), node.reason
        assert node.output == (value if isinstance(value, str) else json.dumps(value))


def test_a_wrong_answer_is_named_by_its_place(endpoint):
    endpoint.answer = lambda _: '[{"count": 1}, {"count": "many"}]'
    reason = flow_that_expects(list[Row], reask=0).run()["n"].reason
    assert "at $[1].count, Input should be a valid integer" in reason


def test_a_command_is_held_to_a_type_too(project, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Towns", list[Town], raising=False)
    flow = Flow()
    flow.add("n", cmd="""echo '[{"name": "oslo"}]'""", expect="${py.Towns}")
    assert flow.run()["n"].value == [{"name": "Oslo", "country": "NO"}]


def test_a_type_with_no_schema_is_refused_before_the_run(endpoint):
    with pytest.raises(FlowError, match="the type ChatEndpoint has no JSON Schema"):
        flow_that_expects(ChatEndpoint).run()


def test_a_literal_chooses_a_route(endpoint):
    endpoint.answer = lambda _: '"urgent"'
    flow = flow_that_expects(Literal["urgent", "routine"])
    flow.add("by_output", cmd="true", when="${nodes.n.output} == urgent")
    flow.add("by_value", cmd="true", when="${nodes.n.json} == urgent")
    run = flow.run()
    assert (run["by_output"].status, run["by_value"].status) == ("success", "success")
