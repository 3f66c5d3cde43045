"""The answers here were written by a model for these tests, in the styles that models use."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dage_nb.flow.verdicts import read_score, read_verdict, read_winner

PER_FILE = "### a.py\nVerdict: PASS\n\n### b.py\nIt drops the last row.\n\n"

PASSES = [
    "VERDICT: PASS",
    "GATE_PASS",
    "verdict: passed",
    "Fine. **VERDICT: PASS**",
    "`VERDICT: PASS`",
    "VERDICT: ✅ PASS",
    "✅ **VERDICT: PASS** 🎉",
    "VERDICT: ✔️ PASS!",
    "VERDICT: :white_check_mark: PASS",
    "VERDICT: [PASS]",
    "[VERDICT: PASS]",
    "VERDICT：PASS",
    "VERDICT:\u00a0PASS\r\n",
    "## Verdict: _pass_\nNice work.",
    "## Final verdict\n\n**PASS**",
    "Verdict\n=======\n\nPASS",
    "**Verdict:** PASS - all tests ran",
    "**Verdict**: **PASS** (12 tests, none skipped)",
    "Verdict — PASS",
    "My verdict is PASS.",
    "Final verdict (after a second run): PASS",
    "<verdict>PASS</verdict>",
    "<b>Verdict:</b> <code>PASS</code>",
    "Verdict: $\\boxed{\\text{PASS}}$",
    "| Check | Result |\n|---|---|\n| Verdict | PASS |",
    "```\nVERDICT: PASS\n```",
    "> VERDICT: PASS",
    "All good - VERDICT: PASS",
    "Final verdict on this change: PASS",
    "VERDICT: PASS\n\n## Summary\nFailure handling is fine.\nResult: failed tests: 0",
    "At first, VERDICT: FAIL.\nFinal verdict: PASS",
    "The first run gave FAIL, from a stale cache.\n\nVERDICT: PASS",
    "Overall verdict: FAIL\n\nWait, that was the old branch.\n\nVERDICT: PASS",
    "VERDICT: PASS\n\nThis verdict rests on the tests. Ask if you want more.",
    "VERDICT: PASS\n\nPASS: 14, FAIL: 0. The test that failed before is mended.",
    "VERDICT: PASS\n\n| File | Verdict |\n|---|---|\n| a.py | fine |",
    'VERDICT: PASS\nA wrong password gives {"pass": false}, as it should.',
    "<think>\nVERDICT: FAIL? No, the test is there.\n</think>\nVERDICT: PASS",
    "It could be VERDICT: FAIL, but no.\n</think>\n\nVERDICT: PASS",
    "The parser drops `<think>` blocks as it should.\nVERDICT: PASS",
    '{"verdict": "pass", "reason": "fine"}',
    '{"pass": true}',
    "VERDICT: PASS\n\nA wrong token should fail, and it actually does. It should fail loudly.",
    '```json\n{"continue": true, "reason": "it printed VERDICT: FAIL only in the fixture"}\n```',
    'Here is my review.\n\n```json\n{"verdict": "✅ PASS", "notes": []}\n```',
    '{"review": {"verdict": "pass"}}',
]
FAILURES = [
    "VERDICT: FAIL",
    "GATE_FAIL",
    "VERDICT: PASSABLE",
    "VERDICT: NOT PASS",
    "VERDICT: NEEDS WORK",
    "VERDICT: OK",
    "VERDICT: PASS\nOn second thought, VERDICT: **BLOCK**",
    f"{PER_FILE}VERDICT: ❌ FAIL",
    f"{PER_FILE}VERDICT: [FAIL]",
    f"{PER_FILE}VERDICT: ❌",
    f"{PER_FILE}VERDICT: 不通过",
    f"{PER_FILE}## Final verdict\n\n**FAIL**",
    f"{PER_FILE}## Verdict\nThis needs another round.",
    f"{PER_FILE}Verdict - fail",
    f"{PER_FILE}Verdict for b.py: Fail",
    f"{PER_FILE}**Overall verdict for the change:** needs work",
    f"{PER_FILE}Verdict → Rejected",
    f"{PER_FILE}So my verdict is **fail**.",
    f"{PER_FILE}Overall verdict (2 files): FAIL",
    f"{PER_FILE}<verdict>\nFAIL\n</verdict>",
    f"{PER_FILE}| **Verdict** | 🔴 Fail |",
    f'{PER_FILE}```json\n{{"pass": false}}\n```',
    "<think>VERDICT: PASS</think>VERDICT: FAIL",
    '{"verdict": "fail", "reason": "It would need VERDICT: PASS"}',
    'Review:\n{"verdict": "fail", "files": [{"name": "a.py", "verdict": "pass"}]}',
    '[{"file": "a.py", "verdict": "fail"}, {"file": "b.py", "verdict": "pass"}]',
    '{"verdict": "fail", "files": [{"verdict": "pass"}, {"verd',
    '{"verdict": "pass", "continue": false}',
    '{"verdict": "pass with reservations"}',
    '{"verdict": "block"}\nVERDICT: PASS',
]
UNCLEAR = [
    "",
    "Looks fine to me",
    "VERDICT: PASS\n\nWait, the migration is missing. This should fail.",
    "VERDICT: PASS\nActually, I missed the leak, so it can't pass.",
    "VERDICT: PASS\nOn second thought the change must be rejected.",
    "- [x] VERDICT: FAIL\n- [ ] VERDICT: PASS",
    "☑ **VERDICT: FAIL**\n☐ **VERDICT: PASS**",
    "❌ VERDICT: PASS",
    "Not a VERDICT: PASS yet.",
    "I cannot say GATE_PASS",
    "If the tests ran, VERDICT: PASS",
    "VERDICT: PASS, if you fix the leak",
    "VERDICT: PASS (assuming that the migration ran)",
    "VERDICT: PASS or FAIL?",
    "VERDICT: PASS/FAIL",
    "VERDICT: PASS?",
    "VERDICT: PASS WITH RESERVATIONS",
    "VERDICT: ~~PASS~~ FAIL",
    "VERDICT: PASS -> fail",
    "VERDICT: ❌ PASS",
    "Verdict: [ ] PASS [x] FAIL",
    "The gate_pass node ran.",
    "End with `VERDICT: PASS` or `VERDICT: FAIL`, you said. I'd give VERDICT: PASS",
    "VERDICT: FAIL\nWith that mended it would be: VERDICT: PASS",
    f"{PER_FILE}VERDICT:",
    f"{PER_FILE}**FAIL**",
    f"{PER_FILE}Overall: failed",
    f"{PER_FILE}## Result\n\nRejected",
    f"{PER_FILE}b.py: ❌ Fail",
    f"{PER_FILE}Overall: NOT PASSED",
    f"{PER_FILE}Final assessment: it does not pass",
    f"{PER_FILE}**Recommendation:** changes requested",
    f"{PER_FILE}The verdict is that b.py is broken.",
    "Verdict for a.py: PASS",
    "VERDICT: FAIL\n\nThe log ended:\n```\nVERDICT: PASS\n```\nbut it is stale.",
    f"{PER_FILE}That makes the whole a FAIL.",
    "VERDICT: PASS\nWait, the test is skipped. I change my verdict to fail.",
    "**Overall verdict: FAIL**\n\n- a.py. Verdict: FAIL\n- b.py. Verdict: PASS",
    "<think>\nAll is well.\nVERDICT: PASS\n</think>",
    "<think>\nSo far:\nVERDICT: PASS\nNow the second file, which",
    "VERDICT: PASS\n<thinking>\nVERDICT: FAIL\n</thinking>",
    'VERDICT: FAIL\nThe fixture holds:\n```json\n{"verdict": "pass"}\n```',
    'I could not review it. Its settings are:\n```json\n{"continue": true}\n```',
    'I could not review it. For example, I would have said {"verdict": "pass"}',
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
        ("**Winner:** Variant #2, as it is shorter.", 2),
        ("So far WINNER: 1.\n\nWINNER: 🏆 [2]", 2),
        ("Winner: 1 for style.\n\n## Winner\n\n**Variant 3**", 3),
        ("WINNER: 2\nThe winner handles 3 more cases.", 2),
        ('{"winner": 2, "reason": "fewer bugs"}', 2),
        ("<think>WINNER: 1</think>I can't choose.", None),
        ("Winner: 1 for style.\nWINNER: none of them", None),
        ("WINNER: 1 or 2", None),
    ],
)
def test_the_last_winner_that_is_named_wins(answer, expected):
    assert read_winner(answer) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("**SCORE:** [0.8]", 0.8),
        ("Score: .25", 0.25),
        ("Score: -0.9", -0.9),
        ('{"score": 0.2, "reason": "the last had score: 0.9"}', 0.2),
        ("Style score: 0.9\nFinal score: 2/10", None),
        ("Style score: 0.9\nFinal score: low", None),
        ("Score: 1 out of 10", None),
        ("<think>SCORE: 0.9</think>I can't tell.", None),
    ],
)
def test_the_last_score_counts_and_one_on_another_scale_is_none(answer, expected):
    assert read_score(answer) == expected
