"""What a run makes of an untidy answer."""

import json

import pytest

import dage_nb

SCORE = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


def answers(project, *texts):
    """The agent gives these in turn, and then the last again."""
    for number, text in enumerate(texts, 1):
        (project.outside / f"answer{number}").write_text(text)
    last = len(texts)
    project.agent(f"n=$(wc -l < $OUTSIDE/asked); cat $OUTSIDE/answer$((n < {last} ? n : {last}))")


def one(**keys):
    return {"autofix": False, "nodes": {"n": {"prompt": "Rate it.", **keys}}}


def test_a_pass_for_one_file_does_not_outvote_the_last_verdict(project):
    answers(project, "a.py\nVerdict: PASS\n\nVERDICT: ❌ FAIL", "VERDICT: ✅ PASS")
    assert not project.run(one(role="gate", retry=1)).ok
    assert project.run(one(role="gate")).ok


def test_expect_chooses_the_answer_with_no_warning(project):
    answers(project, '<think>{"score": 1}</think>\n{"score": 7}\nI read:\n["a.py"]')
    run = project.run(one(expect=SCORE))
    assert run["n"].value == {"score": 7} and run.warnings == []


@pytest.mark.parametrize("keys", [{"output": "json"}, {}])
def test_a_choice_is_a_warning_also_when_the_result_is_reused(project, keys):
    answers(project, '{"score": 1}\nOr rather:\n{"score": 7}')
    flow = one(cache=True, role="context", **keys)
    flow["nodes"]["read"] = {"cmd": "echo ${nodes.n.json.score}"}
    for reused in (False, True):
        run = project.run(flow)
        assert (run.output, run["n"].reused) == ("7", reused)
        (warning,) = run.report()["warnings"]
        assert '"n" is ambiguous' in warning and warning.endswith('{"score": 7}')


@pytest.mark.parametrize(
    ("keys", "bad", "good", "cause"),
    [
        ({"expect": SCORE}, '{"score": "seven-ish"}', '{"score": 7}', "not of type 'integer'"),
        ({"output": "json"}, "It is a seven [1].", "7", "not JSON"),
        ({"role": "gate"}, "Looks fine.", "VERDICT: PASS", "no clear verdict"),
    ],
)
def test_a_retry_is_told_what_it_said_and_what_was_wrong(project, keys, bad, good, cause):
    answers(project, f"<think>musing</think>{bad}", good)
    assert project.run(one(retry=1, **keys)).ok
    prompt = project.prompt("n")
    assert bad in prompt and cause in prompt and "musing" not in prompt


def test_a_correction_does_not_reach_the_next_iteration(project):
    answers(project, "nonsense", "1", "2")
    assert project.run(one(output="json", retry=1, until="${nodes.n.json} == 2")).ok
    assert "nonsense" not in project.prompt("n")


def test_a_correction_is_no_part_of_the_digest_that_a_recording_is_matched_by(project):
    answers(project, "nonsense", "1")
    run = project.run(one(output="json", retry=1))
    (journal,) = (project.root / ".dage/runs" / run.id).glob("*.jsonl")
    events = map(json.loads, journal.read_text().splitlines())
    first, second = (event["prompt"] for event in events if event.get("type") == "AgentAsked")
    assert first == second


def test_sessions_go_on_until_the_signal_is_really_given(project):
    answers(project, "I won't say NODE_COMPLETE yet.", "Done.\nNODE_COMPLETE")
    assert project.run(one(max_runs=3)).warnings == []
    assert project.asked() == ["n", "n"]


def test_the_last_line_and_the_status_name_a_run_that_ran_out_of_sessions(project):
    done = project.dage("run", project.flow(one(max_runs=2)))
    assert done.stderr.splitlines()[-1].endswith("with 1 warning above")
    assert 'warning: "n" used all 2 sessions' in project.dage("status").stdout


def test_a_failed_run_ends_with_its_count_of_warnings_too(project):
    flow = project.flow("nodes: {a: {cmd: 'false'}, b: {cmd: 'true'}}")
    *_, command, last = project.dage("run", flow, code=1).stderr.splitlines()
    assert command.endswith("--resume") and last == "It ended with 1 warning above."


@pytest.mark.parametrize(
    "keys",
    [
        {"over": [], "cmd": "false"},
        {"def": {"nodes": {"test": {"cmd": "false", "when": "false"}}}},
        {"score": {"target": "", "scorers": [{"type": "contains", "value": "x", "negate": True}]}},
    ],
)
def test_a_gate_that_had_nothing_to_check_says_so(project, keys):
    flow = dage_nb.Flow()
    flow.add("check", role="gate", **keys)
    (warning,) = flow.run().warnings
    assert '"check"' in warning


@pytest.mark.parametrize(
    ("said", "keys", "doubt"),
    [
        ("No.", {"when": "${nodes.n.output}"}, '"No." counts as true'),
        ("7 files", {"when": "${nodes.n.output} > 5"}, '"7 files" is no number'),
        ('{"level": 1}', {"when": "${nodes.n.json.levl} == 1"}, "levl} is not there"),
        ('{"bugs": 3}', {"role": "gate", "eval": "!${nodes.n.json.bug}"}, "bug} is not there"),
        ("no", {"when": "${nodes.n.output}"}, None),
        ("{}", {"when": "${nodes.n.json.error} && ${nodes.n.json.error} > 1"}, None),
        ("{}", {"role": "gate", "eval": "${nodes.n.json.error} == null"}, None),
    ],
)
def test_a_condition_that_cannot_judge_its_value_says_so(project, said, keys, doubt):
    answers(project, said)
    flow = one()
    flow["nodes"]["next"] = {"prompt": "Go on.", **keys}
    assert [doubt in text for text in project.run(flow).warnings] == [True] * bool(doubt)


def test_a_judge_that_sees_only_a_part_of_a_variant_is_named(project):
    project.agent("[ $DAGE_NODE = _judge_n ] && echo 'WINNER: [2]' || seq 10000")
    (warning,) = project.run(one(branches=2, pick="judge", role="context")).warnings
    assert "sees only the first 20,000" in warning
