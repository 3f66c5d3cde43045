"""The answers here were written by a model for these tests, in the styles that models use."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dage_nb.flow.json_answers import find_json

HIGH = {"level": "high"}


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ('"small"', "small"),
        ('\ufeff{"level": "high"}', HIGH),
        ('Here:\r\n```json\r\n{"level": "high"}\r\n```\r\nDone.', HIGH),
        ('```json {"level": "high"}```', HIGH),
        ('```JSON\n{"level": "high"}', HIGH),
        ('<answer>{"level": "high"}</answer>', HIGH),
        ('As in [1] and {this}, the result: {"a": [1, 2]}.', {"a": [1, 2]}),
        ('{"level": "high"}\n\n[1] OWASP Top Ten\n[2]: the handbook', HIGH),
        ('It lies in [0, 1), and row["id"] is unset, so:\n{"level": "high"}', HIGH),
        ('<think>Perhaps {"level": "low", "why": "style"}. No.</think>\n{"level": "high"}', HIGH),
        ('<think>\n```json\n{"level": "low"}\n```\n</think>\n\n{"level": "high"}', HIGH),
        ('Say {"level": "low"}? No.\n</think>\n{"level": "high"}', HIGH),
        ('Say {"level": "low"}? No.</think>{"level": "high"}', HIGH),
        ('[THINK]{"level": "low"}[/THINK]{"level": "high"}', HIGH),
        ('{"level": "high"}\n<thinking>\nOr {"level": "low"}\n</thinking>', HIGH),
        ("<|channel|>analysis<|message|>[1]<|end|><|channel|>final<|message|>[2]", [2]),
        ("<think>Six? No.</think>\n7", 7),
        ('Found:\n{"tag": "<think>x</think>"}', {"tag": "<think>x</think>"}),
        ('Found:\n{"tag": "a stray</think>tag"}', {"tag": "a stray</think>tag"}),
        ('```json\n{"level": "high"}\n```\nFor instance:\n```\n{"level": "low"}\n```', HIGH),
        ('```python\nx = {"level": "low"}\n```\n```json\n{"level": "high"}\n```', HIGH),
        ('{"level": "high"}\n\nOnce more:\n{"level": "high"}', HIGH),
        ('[12:01:07] start\n[INFO] 3 rows\n{"level": "high"}\n[12:01:08] done', HIGH),
        ("The primes:\n```\n[2, 3, 5]\n```", [2, 3, 5]),
        ("No findings:\n[]", []),
        ('Here:\n[1, "two", {"n": 3}]', [1, "two", {"n": 3}]),
        ('Here:\n{\n  "a": "} ]",\n\n  "b": 2\n}\nDone.', {"a": "} ]", "b": 2}),
    ],
)
def test_the_answer_is_found_in_its_wrapping(answer, value):
    assert find_json(answer) == value


@pytest.mark.parametrize(
    "answer",
    [
        "```\n[1]\n```\nCorrected:\n```\n[2]\n```",
        '```json\n{"level": "low"}\n```\nOn reflection:\n```json\n{"level": "high"}\n```',
        '```json\n{"level": "low"}\n```\nOr rather:\n```json\n{"level": "high"}',
        'Draft: {"level": "low"}\nBut then {"level": "high"} it is.',
        '{"level": "high"}\nI read:\n["a.py"]',
        '{"a": 0}\n' + "[2026-01-02 10:00] tick\n" * 3000 + '{"a": 1}',
    ],
    ids=lambda text: text[:30],
)
def test_two_different_values_are_no_answer(answer):
    with pytest.raises(ValueError, match="2 JSON values that differ"):
        find_json(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "no json",
        'I could not rate it. With the diff I could say {"level": "low"}',
        'Look at ["a.py", "b.py"] first.',
        '{"level": high, oops\n\nSorry, again:\n{"level": "high"}',
        "I could not read the diff.\n- [ ] ask the owner",
        "I can't rate this [1].\n\n[1] The file is missing.",
        "Studies disagree [1, 2]. Sources: [3]",
        "Reviewed: [ ]",
        "It returns [] or {} when argv[0] is unset, as config['a'][\"b\"] shows.",
        "See [1](notes.md).",
        '<think>\n{"level": "low"}\n</think>\nI cannot tell.',
        '<think>\nA draft:\n{"level": "low"}\nBut',
        '{"items": [1, 2], "more": ',
        '[{"a": 1}, {"b": 2},]',
        '{"n": two, "items": [{"name": "longer than all before it"}]}',
        "{'files': [\"a.py\"], 'ok': True}",
        '{files: ["a.py"]}',
        'Draft: {"level": "low"}\nFinal: {"level": "high", "why": "it',
        'Given {"id": 7}:\n```json\n{"level": high}\n```',
        'Draft:\n```json\n{"level": "low"}\n```\nFinal:\n```json\n{"level": "high", "lines": [1,',
        "[" * 100_000,
        '{"code": "' + 'print(\\"x\\")\\n' * 50_000,
    ],
    ids=lambda text: text[:30],
)
def test_stray_brackets_and_pieces_of_broken_json_are_no_answer(answer):
    with pytest.raises(ValueError):
        find_json(answer)


texts = st.text(max_size=6) | st.sampled_from(["</think>", "<think>", "```", "]", '"', "\n\nx"])
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, max_examples=150, deadline=None)
@given(
    st.dictionaries(texts, values, min_size=1, max_size=3),
    st.sampled_from([None, 2]),
    st.sampled_from(["Sure [1]:\n%s\nBye.", "```json\n%s\n```", '<think>{"a": 1}</think>%s']),
)
def test_any_object_comes_back_whole_from_its_wrapping(value, indent, wrapping):
    assert find_json(wrapping % json.dumps(value, indent=indent)) == value
