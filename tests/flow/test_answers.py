import pytest

from dage_nb.flow.answers import fences, says_complete, without_reasoning


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("NODE_COMPLETE", True),
        ("Done.\n**NODE_COMPLETE** ✅\r\nI changed two files.", True),
        ("All is done. NODE_COMPLETE.", True),
        ("The tests do not fail any more, so `NODE_COMPLETE`", True),
        ("I won't say NODE_COMPLETE yet.", False),
        ("I can't yet say NODE_COMPLETE.", False),
        ("When the rest is done I will say NODE_COMPLETE", False),
        ("- [x] parser\n- [ ] NODE_COMPLETE\n- [ ] docs", False),
        ("NODE_COMPLETE?", False),
        ("NODE_COMPLETED", False),
        ("<think>\nNODE_COMPLETE\n</think>\nTwo files are left.", False),
    ],
)
def test_the_signal_counts_on_its_own_line_or_as_the_last_word(answer, expected):
    assert says_complete(answer) is expected


@pytest.mark.parametrize(
    "answer",
    [
        "It strips <think> and </think> from the text.",
        "It strips all from <think> to </think>\nand keeps the rest.",
        "A lone `</think>` is kept.",
        "The template is:\n<think>\nand nothing closes it.",
    ],
)
def test_tags_that_an_answer_talks_about_are_no_reasoning(answer):
    assert without_reasoning(answer) == answer


def test_a_fence_inside_a_fence_is_content_and_one_that_never_closes_is_none():
    (fence,) = fences("```YAML\nprompt: |\n  ```\n  x\n  ```\n```\r\n")
    assert (fence.language, fence.content) == ("yaml", "prompt: |\n  ```\n  x\n  ```\n")
    assert not list(fences("```x\n" * 100_000))
