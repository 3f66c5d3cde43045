import pytest

from dage_nb.flow.values import as_text, fenced, find_json, scalar


@pytest.mark.parametrize(
    "text", ["3.10", "no", "on", "010", "2026-01-02", "true", "1e3", "-0", "3"]
)
def test_a_word_is_spelt_the_same_after_typing(text):
    assert as_text(scalar(text)) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('"small"', "small"),
        ('Here:\n```json\n{"a": 1}\n```\nDone.', {"a": 1}),
        ('As in [1], the result is {"a": [1, 2]}. See {this}.', {"a": [1, 2]}),
        ("```\n[1]\n```\nCorrected:\n```\n[2]\n```", [2]),
    ],
)
def test_json_is_found_in_a_fence_or_in_prose(text, value):
    assert find_json(text) == value


@pytest.mark.parametrize(
    "text",
    ["", "no json", '{"items": [1, 2], "more": ', '[{"a": 1}, {"b": 2},]', "[" * 100_000],
    ids=lambda text: text[:20],
)
def test_a_piece_of_broken_json_is_not_taken_for_the_answer(text):
    with pytest.raises(ValueError):
        find_json(text)


def test_a_fence_inside_a_fence_is_content_and_one_that_never_closes_is_none():
    assert fenced("```yaml\nprompt: |\n  ```\n  x\n  ```\n```\r\n") == [
        "prompt: |\n  ```\n  x\n  ```\n"
    ]
    assert fenced("```x\n" * 100_000) == []
