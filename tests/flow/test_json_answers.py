"""The answers here were written by a model for these tests, in the styles that models use."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dage_nb.flow.json_answers import find_json, read_json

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
        ('As in [1], the result is {"a": [1, 2]}. See {this}.', {"a": [1, 2]}),
        ('{"level": "high"}\n\n[1] OWASP Top Ten\n[2]: the handbook', HIGH),
        ('It lies in [0, 1), and row["id"] is unset, so {"level": "high"} fits.', HIGH),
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
        ("The primes are [2, 3, 5].", [2, 3, 5]),
        ("I found nothing, so the answer is `[]`.", []),
        ("No findings:\n[]", []),
        ('Look at ["a.py", "b.py"] first.', ["a.py", "b.py"]),
        ('Here:\n[1, "two", {"n": 3}]', [1, "two", {"n": 3}]),
        ('Here:\n{\n  "a": "} ]",\n\n  "b": 2\n}\nDone.', {"a": "} ]", "b": 2}),
    ],
)
def test_the_answer_is_found_with_no_doubt(answer, value):
    assert read_json(answer) == (value, "")


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ("```\n[1]\n```\nCorrected:\n```\n[2]\n```", [2]),
        ('```json\n{"level": "low"}\n```\nOn reflection:\n```json\n{"level": "high"}\n```', HIGH),
        ('First {"level": "low", "why": "a long reason"}, but then {"level": "high"} it is.', HIGH),
        ('{"level": "high"}\nA typo would have been {"level": "low"} instead.', HIGH),
        ('```json\n{"level": "high"}\n```\nFor example:\n```json\n{"level": "low"}\n```', HIGH),
        ('{"level": "high"}\n\nThe shape is:\n{"level": ...}', HIGH),
        ('{"level": high, oops\n\nSorry, again:\n{"level": "high"}', HIGH),
    ],
)
def test_a_choice_among_several_comes_with_a_doubt(answer, value):
    found = read_json(answer)
    assert found.value == value
    assert "2 JSON values" in found.doubt and json.dumps(value) in found.doubt


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "no json",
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


def test_a_last_fence_counts_though_it_is_never_closed():
    found = read_json('```json\n{"level": "low"}\n```\nOr rather:\n```json\n{"level": "high"}')
    assert found.value == HIGH and "the last is taken" in found.doubt


def has_level(value):
    return isinstance(value, dict) and value.get("level") in ("low", "high")


def test_what_is_expected_chooses_among_candidates():
    assert read_json('{"level": "high"}\nI read:\n["a.py"]', has_level) == (HIGH, "")
    assert read_json('It is {"level": "high"}, in\n```json\n{"id": 7}\n```', has_level).doubt


def test_an_example_that_fits_does_not_stand_in_for_an_answer_that_does_not():
    answer = '{"level": "unsure"}\nWith the diff I could say, for example, {"level": "low"}'
    assert read_json(answer, has_level).value == {"level": "unsure"}


def test_json_is_found_after_any_number_of_log_lines():
    assert find_json('{"a": 0}\n' + "[2026-01-02 10:00] tick\n" * 3000 + '{"a": 1}') == {"a": 1}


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
