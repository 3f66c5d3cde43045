import pytest

from dage_nb.agents.wording import api_fault, brief


def test_a_long_line_is_never_cut_inside_a_word():
    assert brief("curl\n  -H  sk-very-secret more", 16) == "curl -H…"
    assert brief("curl\n  -H ", 16) == "curl -H"


@pytest.mark.parametrize(
    ("message", "passing"),
    [
        ("API Error: 529 Overloaded", True),
        ("exceeded retry limit, last status: 429 Too Many Requests", True),
        ("stream disconnected before completion", True),
        ("unexpected status 400: the timeout parameter is wrong", False),
        ("the prompt has 500 images", False),
        ("Incorrect API key provided; service unavailable to you", False),
    ],
)
def test_only_a_passing_fault_is_worth_another_try(message, passing):
    assert api_fault("agent", message, key_fix="").passing is passing
