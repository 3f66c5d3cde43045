"""A failure within a script ends it, and a gate's script sees more kinds of failure.

To try another bash, such as macOS's 3.2, name its folder in DAGE_TEST_BASH_FOLDER.
"""

import os
import random
import subprocess

import pytest

from dage_nb import Flow
from dage_nb.flow.document import Keys
from dage_nb.flow.model import Node
from dage_nb.nodes.shell_failures import NOTES_VARIABLE, watched_script

OTHER_BASH = os.environ.get("DAGE_TEST_BASH_FOLDER")


@pytest.fixture(autouse=True)
def chosen_bash(project, monkeypatch):
    if OTHER_BASH:
        monkeypatch.setenv("PATH", OTHER_BASH, prepend=":")


def node(command, **keys):
    return Flow(autofix=False, vars={"x": "a|b"}).add("n", cmd=command, **keys).run()["n"]


def gate(command, **keys):
    return node(command, role="gate", **keys)


ANY_NODE_FAILS = [
    ("true\nsh -c 'exit 3'\necho done", 2, "sh -c 'exit 3'"),
    ("cd nowhere\necho done", 1, "cd nowhere"),
    ("true\ncd nowhere && true\necho done", 2, "cd nowhere && true"),
    ("true\nfalse &&\n  true\necho done", 2, "false && true"),
    ('false\necho "status=$?"', 1, "false"),
    ("for n in 1 2; do\n  [[ $n = 2 ]]\ndone", 2, "[[ $n = 2 ]]"),
    ("check() {\n  ((0))\n  true\n}\ncheck", 2, "((0))"),
    ("true\n(false)\ntrue", 2, "(false)"),
    ("true\n[[ a = b ]]\ntrue", 2, "[[ a = b ]]"),
    ("true\ntrue\n(( 1 > 2 ))\ntrue", 3, "(( 1 > 2 ))"),
    ("! true\necho clean", 1, "! true"),
    ("grep -q '${vars.x}' /dev/null\ntrue", 1, "grep -q '${vars.x}' /dev/null"),
    ("source nowhere\ntrue", 1, "source nowhere"),
]
ONLY_A_GATE_FAILS = [
    ("(exit 3) | tee log\ntrue", 1, "(exit 3) | tee log"),
    ("true\nfalse \\\n  --quietly |\n  cat\ntrue", 2, "false --quietly | cat"),
    ("true\ncase a in a|b) false | cat;; esac # why", 2, "case a in a|b) false | cat;; esac # why"),
    ("test -f a && test -f b\necho ok", 1, "test -f a && test -f b"),
    ("[ -d build ] && rm -r build\nmkdir -p made", 1, "[ -d build ] && rm -r build"),
    ("false &\ntrue &\nsleep .05\nwait\necho done", 4, "wait"),
]


@pytest.mark.parametrize(("command", "line", "quoted"), ANY_NODE_FAILS + ONLY_A_GATE_FAILS)
def test_a_gate_ends_at_the_line_that_fails_and_quotes_it(command, line, quoted):
    assert f"at line {line}, `{quoted}`" in gate(command).reason
    assert gate(command, strict=False).status == "success"


@pytest.mark.parametrize(("command", "line", "quoted"), ANY_NODE_FAILS)
def test_any_node_ends_at_a_line_that_fails_unless_it_only_gathers_context(command, line, quoted):
    assert f"at line {line}, `{quoted}`" in node(command).reason
    assert node(command, role="context").status == "success"


@pytest.mark.parametrize("command", [command for command, *_ in ONLY_A_GATE_FAILS])
def test_another_node_sees_what_a_gate_does_only_if_it_is_strict(command):
    assert node(command).status == "success"
    assert node(command, strict=True).status == "failed"


@pytest.mark.parametrize(
    "command",
    [
        "false | tee log",
        "false; true",
        "check() { false; true; }; for n in 1; do check; done",
        "sh - <<'EOF' | cat\nexit 4\nEOF",
        "false | tee log\nstatus=$?\nexit $status",
        "false | cat; exit ${PIPESTATUS[0]}",
        "! yes secret | grep -q secret",  # SIGPIPE must not turn it around
        "false && exit 0\necho failed",
        "for n in 1 2; do test $n = 2 & done; wait",
        "(false & wait); true",
    ],
)
def test_a_failure_that_bash_passes_over_fails_a_gate(command):
    assert gate(command).status == "failed"


@pytest.mark.parametrize(
    "command",
    [
        "yes | head -1; false || true; ! false",
        "grep x /dev/null | sort || true",
        "if false | false; then exit 1; fi; true",
        "if false && true; then exit 1; fi; true",
        "if yes | grep -q y; then :; else exit 1; fi",
        "first=$(yes | head -1); test $first = y",
        'test -z "$(grep x /dev/null)"; true',
        "test -f missing && exit 1; true",
        "test -f missing && { echo found; exit 1; }\ntrue",
        "for n in 1 2; do test $n = 1 && continue; true; done",
        "false && true || true\ntrue",
        "while false; do :; done; true",
        "false || echo $? | grep -qx 1",
        "false\ncode=$?\ntest $code = 1",
        "false\nif [ $? = 0 ]; then exit 1; fi",
        "true | true; test ${PIPESTATUS[1]} = 0",
        "sleep 0 | cat & wait $!",
        "false & wait $! || true; wait",
        "sleep 9 & kill $!; true & wait",
        "false & (true & wait); true",
        "set -euo pipefail\necho 'a | b' | grep -q a",
        "set +e\nfalse\ntrue",
    ],
)
def test_what_the_script_handles_is_no_failure(command):
    assert gate(command).status == "success"


def test_a_sourced_file_runs_by_its_own_rules(project):
    project.write("activate", "false\ntrue\n")
    assert gate("source ./activate\ntrue").status == "success"


def test_nothing_runs_after_the_line_that_fails(project):
    project.write("precious", "")
    assert node("cd nowhere\nrm -r *").status == "failed"
    assert (project.root / "precious").exists()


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
def test_watching_changes_no_status_and_no_order(tmp_path, seed):
    """With nothing to end the script, it does all that it would under plain `pipefail`."""
    script, log = "set +e; " + some_script(random.Random(seed), 2), tmp_path / "log"

    def outcome(source):
        log.write_text("")
        env = {"PATH": os.environ["PATH"], NOTES_VARIABLE: str(tmp_path / "notes")}
        done = subprocess.run(["bash", "-c", source], cwd=tmp_path, env=env, capture_output=True)
        return done.returncode, done.stderr, sorted(log.read_text().splitlines())

    def watched(role):
        return outcome(watched_script(Node(name="n", keys=Keys(), role=role), script))

    assert watched("produce") == outcome(script), script
    assert watched("gate") == outcome(f"set -o pipefail; {script}"), script


def test_noting_a_failure_keeps_the_last_argument():
    assert gate('set +e; false word\necho "$_"').output == "word"
