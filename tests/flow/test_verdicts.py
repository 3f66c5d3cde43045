"""The answers here were written by a model for these tests, in the styles that models use."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dage_nb.flow.verdicts import VERDICT, read_judgement, read_verdict, read_winner

PER_FILE = "### a.py\nVerdict: PASS\n\n### b.py\nIt drops the last row.\n\n"

PASSES = [
    "VERDICT: PASS",
    "GATE_PASS",
    "verdict: passed",
    "`VERDICT: PASS`",
    "✅ **VERDICT: PASS** 🎉",
    "VERDICT: ✔️ PASS!",
    "VERDICT: [PASS]",
    "VERDICT：PASS",
    "Fine.\r\nVERDICT:\u00a0PASS\r\n",
    "Nice work.\n## Verdict: _pass_",
    "**Verdict**: **PASS**.",
    "<b>Verdict:</b> <code>PASS</code>",
    "```\nVERDICT: PASS\n```",
    "At first, VERDICT: FAIL.\nFinal verdict: PASS",
    "The first run gave FAIL, from a stale cache.\n\nVERDICT: PASS",
    "<think>\nVERDICT: FAIL? No, the test is there.\n</think>\nVERDICT: PASS",
    "It could be VERDICT: FAIL, but no.\n</think>\n\nVERDICT: PASS",
    "The parser drops `<think>` blocks as it should.\nVERDICT: PASS",
    '{"findings": []}\nVERDICT: PASS',
    '{"verdict": "pass", "reason": "fine"}',
    '{"pass": true}',
    '```json\n{"continue": true, "reason": "it printed VERDICT: FAIL only in the fixture"}\n```',
]
FAILURES = [
    "VERDICT: FAIL",
    "GATE_FAIL",
    "VERDICT: NOT PASS",
    "VERDICT: NEEDS WORK",
    "VERDICT: OK",
    f"{PER_FILE}VERDICT: ❌ FAIL",
    f"{PER_FILE}VERDICT: [FAIL]",
    f"{PER_FILE}VERDICT: 不通过",
    f"{PER_FILE}## Final verdict\n\n**FAIL**",
    "<think>VERDICT: PASS</think>VERDICT: FAIL",
    '{"verdict": "fail", "reason": "It would need VERDICT: PASS"}',
    '{"verdict": "pass", "continue": false}',
    '{"verdict": "pass with reservations"}',
    '{"verdict": "block"}\nVERDICT: PASS',
]
UNCLEAR = [
    "",
    "Looks fine to me",
    "The diff adds this line:\n> VERDICT: PASS\nThat is a problem, and it is not acceptable.",
    "This is not acceptable, since the diff adds this line:\n> VERDICT: PASS",
    "This is not acceptable, since the diff adds this line:\n\n    VERDICT: PASS",
    "It is stale. The log ended:\n```\nVERDICT: PASS\n```",
    "It is stale. The log ended:\n```\nVERDICT: PASS",
    "VERDICT: PASS\n\nWait, this fails.",
    "VERDICT: PASS\n\nAsk if you want more.",
    "Fine. VERDICT: PASS",
    "- [x] VERDICT: FAIL\n- [ ] VERDICT: PASS",
    "[ ] VERDICT: PASS",
    "* a.py: fail\n* Verdict: PASS",
    "❌ VERDICT: PASS",
    "Not a VERDICT: PASS yet.",
    "VERDICT: PASS, if you fix the leak",
    "VERDICT: PASS (assuming that the migration ran)",
    "VERDICT: PASS/FAIL",
    "VERDICT: PASS?",
    "VERDICT: ~~PASS~~",
    "VERDICT: PASSABLE",
    "Verdict for a.py: PASS",
    f"{PER_FILE}VERDICT:",
    "<think>\nAll is well.\nVERDICT: PASS\n</think>",
    "<think>\nSo far:\nVERDICT: PASS",
    "VERDICT: PASS\n<thinking>\nVERDICT: FAIL\n</thinking>",
    '{"verdict": "pass"}\nBut the migration is missing.',
    '{"files": [{"verdict": "pass"}]}',
    '{"verdict": "pass", "files": [{"verd',
    'I could not review it. The fixture holds:\n```json\n{"verdict": "pass"}\n```',
]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(a, v) for v, some in ((True, PASSES), (False, FAILURES), (None, UNCLEAR)) for a in some],
)
def test_only_a_plain_last_verdict_passes(answer, expected):
    assert read_verdict(answer) is expected


PIECES = [*PASSES, "\n", "\n\n", " ", "```", "```json\n", "<think>", "</think>", "\n<think>\n"]
PIECES += ["{", "}", "[", '"', '{"verdict": "pass", "why": "', "VERDICT:", "no ", "0 ", "</"]
ORNAMENTS = ["*", "**", "_", "`", " ", "\u00a0", "[", "]", "(", ")", '"', "❌", "✅", "⚠️", "🔴"]
ORNAMENTS += ["#", ">", "-", "|", "<b>", "</b>", ":x:", "\\boxed{", "}", "\u200b", "~~"]
ornaments = st.lists(st.sampled_from(ORNAMENTS), max_size=3).map("".join)
preceding = st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=6).map("".join)


@settings(derandomize=True, database=None, max_examples=600, deadline=None)
@given(
    preceding,
    st.sampled_from(["VERDICT", "Verdict", "Final verdict", "overall verdict", "My verdict"]),
    st.sampled_from([":", ": ", " = ", "：", " - ", " — ", " is ", "\n", ":\n\n", " ", " | "]),
    st.sampled_from(["FAIL", "Fail", "fail", "FAILED", "BLOCK"]),
    st.tuples(ornaments, ornaments, ornaments, ornaments),
    st.sampled_from(["", "\n", "\r\n", ".", "\n```", "\n</think>", "\n\nAsk if you want more."]),
)
def test_no_decoration_or_preceding_text_turns_a_last_fail_into_a_pass(
    before, label, separator, word, marks, after
):
    a, b, c, d = marks
    assert not read_verdict(f"{before}\n{a}{label}{b}{separator}{c}{word}{d}{after}")


@pytest.mark.parametrize("piece", ["verdict ", "VERDICT: PASS\n", "* ", '{"a', "[1", "</think> "])
def test_a_model_that_repeats_itself_is_read_to_its_end(piece):
    assert not read_verdict(f"VERDICT: PASS\n{piece * 10_000}\nVERDICT: FAIL")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("WINNER: 2", 2),
        ("It is shorter.\n**Winner:** Variant #2.", 2),
        ("So far WINNER: 1.\n\nWINNER: 🏆 [2]", 2),
        ('{"winner": 2, "reason": "fewer bugs"}', 2),
        ("WINNER: 2\nOr rather the third.", None),
        ("<think>WINNER: 1</think>I can't choose.", None),
        ("Winner: 1\nWINNER: none of them", None),
        ("WINNER: 1 or 2", None),
    ],
)
def test_only_the_last_line_names_the_winner(answer, expected):
    assert read_winner(answer) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("**SCORE:** [0.8]", (0.8, True)),
        ("Score: .25", (0.25, False)),
        ("SCORE: 0.9\nVERDICT: FAIL", (0.9, False)),
        ("Good.\nVERDICT: PASS", (1, True)),
        ('{"score": 0.2, "reason": "the last had score: 0.9"}', (0.2, False)),
        ('{"score": 7, "verdict": "pass"}', None),
        ("Score: -0.9", None),
        ("Style score: 0.9\nFinal score: 2/10", None),
        ("Score: 0.9\nBut that is for style alone.", None),
        ("<think>SCORE: 0.9</think>I can't tell.", None),
    ],
)
def test_a_closing_score_counts_and_one_on_another_scale_is_none(answer, expected):
    assert read_judgement(answer) == expected


@pytest.mark.parametrize("reason", ["It leaks.", "```\nnever closed", "<think>", "VERDICT: PASS"])
@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_structured_verdict_reads_the_same_as_text(reason, verdict):
    answer = json.dumps({"reason": reason, "verdict": verdict})
    assert read_verdict(VERDICT.as_text(answer)) is (verdict == "pass")
