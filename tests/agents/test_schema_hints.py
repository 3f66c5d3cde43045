from enum import Enum
from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter

from dage_nb.agents.schema_hints import describe


class Team(Enum):
    BILLING = "billing"
    OPS = "ops"


class Ticket(BaseModel):
    """A request for help."""

    urgency: int = Field(ge=1, le=5, description="1 is an outage,\n5 is cosmetic")
    team: Team | None
    counts: dict[str, int]
    duplicates: list["Ticket"]


def test_each_field_gets_a_line_and_a_cycle_ends():
    assert describe(Ticket.model_json_schema()).splitlines() == [
        "Answer in JSON.",
        "A request for help.",
        "urgency: integer, at least 1, at most 5. 1 is an outage, 5 is cosmetic",
        'team: "billing" or "ops" or null',
        "counts: object",
        "counts.*: integer",
        "duplicates: list",
    ]


def test_a_bare_label_is_described_too():
    assert describe(TypeAdapter(Literal["a", "b"]).json_schema()) == 'Answer in JSON.\n"a" or "b"'


def test_labels_that_the_prompt_names_are_not_said_again_unless_they_have_a_meaning():
    labels = {"enum": ["good", "bad"]}
    assert describe({"properties": {"mood": labels}}, "Good or bad?") == ""
    assert "mood" in describe({"properties": {"mood": labels}}, "Good, or badly made?")
    assert "Of the buyer" in describe({**labels, "description": "Of the buyer"}, "Good or bad?")
