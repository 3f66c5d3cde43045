"""Failures within a gate's script: a warning, or under `strict` a failure."""

import random
import subprocess

import pytest

from dage_nb import Flow
from dage_nb.flow.document import Keys
from dage_nb.flow.model import Node
from dage_nb.nodes.shell_failures import NOTES_VARIABLE, watched_script


def gate(command, **keys):
    return Flow(autofix=False, vars={"x": "a|b"}).add("g", role="gate", cmd=command, **keys).run()


@pytest.mark.parametrize(
    ("command", "line", "quoted"),
    [
        ("(exit 3) | tee log", 1, "(exit 3) | tee log"),
        ("true\nsh -c 'exit 3'\necho done", 2, "sh -c 'exit 3'"),
        ("false; true", 1, "false; true"),
        ("cat $(echo nothing) |& cat # why", 1, "cat $(echo nothing) |& cat # why"),
        ("true\nfalse \\\n  --quietly |\n  cat\ntrue", 2, "false --quietly | cat"),
        ("false | tee log\nstatus=$?\nexit $status", 1, "false | tee log"),
        ('false\necho "status $?"', 1, "false"),
        ("for n in 1 2; do\n  test $n = 2\ndone", 2, "test $n = 2"),
        ("check() {\n  false\n  true\n}\ncheck", 2, "false"),
        ("(\n  false\n  true\n)", 2, "false"),
        ("! true\necho clean", 1, "! true"),
        ("python - <<'EOF' | cat\nraise SystemExit(4)\nEOF", 1, "python - <<'EOF' | cat"),
        ("grep -q '${vars.x}' /dev/null\ntrue", 1, "grep -q '${vars.x}' /dev/null"),
        ("case a in a|b) false | cat;; esac", 1, "case a in a|b) false | cat;; esac"),
    ],
)
def test_a_failure_that_is_passed_over_is_quoted_and_strict_stops_there(
    project, command, line, quoted
):
    run = gate(command)
    (warning,) = run.warnings
    assert run.ok and f"line {line} failed" in warning and f"`{quoted}`" in warning
    assert gate(command, strict=True)["g"].status == "failed"
    assert not gate(command, strict=False).warnings


@pytest.mark.parametrize(
    "command",
    [
        "yes | head -1; false || true; ! false",
        "grep x /dev/null | sort || true",
        "if false | false; then exit 1; fi; true",
        "if yes | grep -q y; then :; else exit 1; fi",
        "first=$(yes | head -1); test $first = y",
        'test -z "$(grep x /dev/null)"; true',
        "test -f missing && exit 1; true",
        "while false; do :; done; true",
        "false || echo $? | grep -qx 1",
        "true | true; test ${PIPESTATUS[1]} = 0",
        "sleep 0 | cat & wait $!",
        "set -euo pipefail\necho 'a | b' | grep -q a",
    ],
)
def test_what_is_handled_is_neither_a_warning_nor_a_failure(project, command):
    for strict in (None, True):
        run = gate(command, strict=strict)
        assert run.ok and not run.warnings, strict


def test_a_status_that_the_script_tests_is_no_warning(project):
    assert not gate("false\ncode=$?\ntest $code = 1").warnings
    assert gate("false | cat; exit ${PIPESTATUS[0]}")["g"].status == "failed"


def test_a_sourced_files_lines_are_not_blamed_on_the_script(project):
    project.write("activate", "false\ntrue\n")
    assert not gate("source activate\ntrue").warnings


def test_sigpipe_does_not_turn_a_strict_check_around(project):
    assert gate("! yes secret | grep -q secret", strict=True)["g"].status == "failed"


def test_a_strict_failure_names_its_line_and_runs_no_more(project):
    reason = gate("true\ntest -f missing\ntouch later", strict=True)["g"].reason
    assert reason == "exit status 1 at line 2, `test -f missing`"
    assert not (project.root / "later").exists()


def test_any_shell_node_can_be_strict_and_only_a_gate_warns(project):
    run = (
        Flow().add("a", cmd="false | cat").add("b", cmd="false | cat", strict=True, deps="a").run()
    )
    assert (run["a"].status, run["b"].status, run.warnings) == ("success", "failed", [])


# None writes to a pipe, so that no SIGPIPE makes the outcome a matter of timing.
SIMPLE = ["true", "false", "(exit 3)", "echo $? '|;' >>log", "[[ a =~ a|b ]]", "((1|0))"]
COMPOUND = [
    "{ %s; }",
    "( %s )",
    "if %s; then echo y >>log; else echo n >>log; fi",
    "if ! { %s; }; then echo no >>log; fi",
    "for i in 1; do %s; done",
    "while :; do %s\nbreak; done",
    "case a in b) ;; (a|b) %s;; esac",
    "{ f() { %s; }; f; }",
    "v=$( %s )",
]


def some_script(chance, depth):
    def command():
        nests = depth and chance.random() < 0.5
        inner = some_script(chance, depth - 1) if nests else None
        return chance.choice(COMPOUND) % inner if nests else chance.choice(SIMPLE)

    joints = ["; ", "\n", " && ", " || ", " | ", "|", " | # why\n"]
    return "".join(command() + chance.choice(joints) for _ in range(2)) + command()


@pytest.mark.parametrize("seed", range(20))
def test_watching_changes_nothing_and_strict_is_pipefail(tmp_path, seed):
    script, log = some_script(random.Random(seed), 2), tmp_path / "log"

    def outcome(source):
        log.write_text("")
        env = {"PATH": "/usr/bin:/bin", NOTES_VARIABLE: str(tmp_path / "notes")}
        done = subprocess.run(["bash", "-c", source], cwd=tmp_path, env=env, capture_output=True)
        return done.returncode, done.stderr, sorted(log.read_text().splitlines())

    def watched(source, strict):
        node = Node(name="g", keys=Keys(), role="gate", strict=strict)
        return outcome(watched_script(node, source))

    assert watched(script, None) == outcome(script), script
    assert watched(f"set -e; {script}", None) == outcome(f"set -e; {script}"), script
    assert watched(script, True) == outcome(f"set -eo pipefail; {script}"), script


def test_noting_a_failure_keeps_the_last_argument(project):
    assert gate('false word\necho "$_"').output == "word"
