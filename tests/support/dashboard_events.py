"""Scripted events, for the dashboard's tests that need no engine."""

from dage_nb.engine import events as ev

HOSTILE = '</script><img src=x onerror="window.ran=1">&"\\ -> {a} \\N'
DIFF = "diff --git a/p.py b/p.py\n--- a/p.py\n+++ b/p.py\n@@ -1 +1 @@\n-old_line\n+new_line\n"


def node(name, *deps, type="shell", **keys):
    return ev.NodeInfo(name, type, deps=deps, **keys)


def begin(*nodes, **keys):
    return [ev.RunStarted("run-1", command="%dage run", time=100, **keys), ev.NodesAdded(nodes)]


def ran(name, status="success", start=100, end=101, **keys):
    return [ev.NodeStarted(name, time=start), ev.NodeEnded(name, status, time=end, **keys)]


def failed_gate():
    """build, then a gate that fails, is repaired and fails again. It blocks ship and tell."""
    return [
        *begin(
            node("build", type="agent", source="Fix ${vars.what}"),
            node("lint"),
            node("tests", "build", "lint", role="gate", source="pytest -q"),
            node("ship", "tests"),
            node("tell", "ship"),
            budget_usd=2.0,
        ),
        *ran("lint"),
        ev.NodeStarted("build", time=100),
        ev.NodeResolved("build", "Fix the parser"),
        ev.NodeOutput("build", "message", "Reading first."),
        ev.ToolCalled("build", "Edit", "p.py"),
        ev.UsageReported("build", 1234, 0.5),
        ev.FilesChanged("build", ("p.py",), DIFF),
        ev.NodeEnded("build", "success", "Fixed it.", time=104),
        ev.NodeStarted("tests", time=104),
        ev.NodeOutput("tests", "stdout", "first try\n"),
        ev.AttemptFailed("tests", "it failed", "first try\n", 3),
        ev.NodesAdded((node("_autofix_tests", type="agent", parent="tests", origin="repair"),)),
        ev.FilesChanged("_autofix_tests", ("q.py",), DIFF),
        *ran("_autofix_tests", output="Renamed a thing.", start=105, end=106),
        ev.NodeStarted("tests", time=106),
        ev.NodeOutput("tests", "stdout", "10%\r100%\n"),
        ev.NodeOutput("tests", "stderr", "\x1b[31mbroken\x1b[0m-42\n"),
        ev.NodeEnded(
            "tests", "failed", "", None, "\x1b[31mbroken\x1b[0m-42", "it failed", 3, time=107
        ),
        ev.NodeEnded("ship", "skipped", blocked_by="tests"),
        ev.NodeEnded("tell", "skipped", blocked_by="tests"),
        ev.RunEnded("failed", time=107),
    ]


def mapped(count, failing=()):
    items = [node(f"each[{i}]", parent="each") for i in range(count)]
    events = [*begin(node("each", expands="map"), node("sum", "each")), ev.NodeStarted("each")]
    events.append(ev.NodesAdded(tuple(items)))
    for i, item in enumerate(items):
        events += ran(item.name, "failed" if i in failing else "success", output=f"item {i}")
    if failing:
        events += [
            ev.NodeEnded("each", "failed"),
            ev.NodeEnded("sum", "skipped", blocked_by="each"),
        ]
    else:
        events += [ev.NodeEnded("each", "success"), *ran("sum")]
    return [*events, ev.RunEnded("failed" if failing else "success")]


def hostile():
    """Markup in every place that holds text."""
    return [
        *begin(node(HOSTILE, role="gate", source=HOSTILE), description=HOSTILE),
        ev.Warned(HOSTILE),
        ev.NodeOutput(HOSTILE, "stdout", HOSTILE),
        ev.ToolCalled(HOSTILE, HOSTILE, HOSTILE),
        ev.FilesChanged(HOSTILE, (HOSTILE,), DIFF.replace("new_line", HOSTILE), branch=HOSTILE),
        *ran(HOSTILE, "failed", output=HOSTILE, error=HOSTILE, reason=HOSTILE),
        ev.RunEnded("failed", reason=HOSTILE),
    ]
