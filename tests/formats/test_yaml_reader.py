import resource

import pytest

from dage_nb import FlowError
from dage_nb.formats.reading import read_file

CLEAN = "nodes:\n  构建-1:\n    cmd: |\n      echo café\n      ls\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"\xfe\xff" + CLEAN.replace("\n", "\r\n").encode("utf-16-be"),
        f"---\n# mine\n\n{CLEAN}\n...\n".encode(),
        f"{CLEAN}---\n".encode(),
    ],
    ids=["crlf", "bom", "utf-16", "utf-16-be", "comments", "trailing-marker"],
)
@pytest.mark.parametrize("name", ["my flow.yml", "FLOW.YAML"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(project, data, name):
    document = read_file(project.flow(data, name))
    assert document.to_mapping() == {"nodes": {"构建-1": {"cmd": "echo café\nls\n"}}}


def test_text_is_never_retyped(project):
    run = project.run("""
        vars: {a: 3.10, b: no, c: 010, d: 2026-01-02, e: 1_000, f: 12:30, g: true}
        nodes:
          on: {cmd: true}
          1:
            deps: on
            type: Shell
            cmd: echo ${vars.a} ${vars.b} ${vars.c} ${vars.d} ${vars.e} ${vars.f} ${vars.g}
    """)
    assert run["1"].output == "3.10 no 010 2026-01-02 1_000 12:30 true"


def test_anchors_and_merge_keys(project):
    nodes = read_file(
        project.flow("""
        x-slow: &slow {timeout: 1h, retry: 1}
        x-quick: &quick {timeout: 1s, optional: true}
        nodes:
          a: {retry: 2, <<: [*slow, *quick], cmd: ls}
    """)
    ).nodes
    assert nodes["a"] == {"timeout": "1h", "retry": 2, "optional": True, "cmd": "ls"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "flow.yaml: it is empty"),
        ("# just this\n", "flow.yaml: it is empty"),
        ("Dear diary", "no flow"),
        ("- a\n- b\n", "no flow"),
        ("nodes:\n  - name: a\n", "flow.yaml:1: `nodes` holds a list"),
        ("nodes:\n\ta: {cmd: ls}\n", "flow.yaml:2: .*tab"),
        ("nodes:\n  a: {cmd: ls}\n  a: {cmd: pwd}\n", 'flow.yaml:3: "a" is written twice.*line 2'),
        ("nodes:\n  a:\n    cmd: echo a: b\n", "flow.yaml:3: .*in quotes"),
        ("nodes:\n  a: {cmd: echo ${vars.x}}\n", "flow.yaml:2: .*in quotes"),
        ("nodes:\n  a:\n    cmd: ! grep TODO x\n", "flow.yaml:3: .*leading !"),
        ("nodes:\n  a: {cmd: ls, outputs: [*.py]}\n", "flow.yaml:2: .*in quotes"),
        ("```yaml\nnodes: {a: {cmd: ls}}\n```\n", "flow.yaml:1: .*Markdown fence"),
        ("description:\xa0mine\nnodes: {a: {cmd: ls}}\n", "no-break space"),
        ("vars: &v {a: *v}\n", "no anchor"),
        ("nodes: {a: {cmd: ls}}\n---\nnodes: {b: {cmd: ls}}\n", "second document"),
        ("nodes: {a: {cmd: café}}".encode("cp1252"), "Save it as UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_the_cause_and_the_fix(project, source, message):
    with pytest.raises(FlowError, match=message):
        project.run(source)


ALIASES = "".join(f"  l{i}: &l{i} [{f'*l{i - 1}, ' * 9}]\n" for i in range(1, 30))
DEEP_ALIASES = "".join(f"  l{i}: &l{i} [*l{i - 1}]\n" for i in range(1, 200))


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (lambda: f"vars:\n  l0: &l0 x\n{ALIASES}", "5,000,000 values"),
        (lambda: f"vars:\n  l0: &l0 x\n{DEEP_ALIASES}", "100 deep"),
        (lambda: "vars: " + "[" * 1_000_000, "100 deep"),
        (lambda: "#" * (33 << 20), "32 MB"),
        (lambda: "nodes:\n" + "".join(f"  n{i}:\n" for i in range(100_001)), "limit is 100,000"),
    ],
    ids=["aliases", "deep-aliases", "nesting", "size", "nodes"],
)
def test_past_a_limit_comes_a_refusal_within_a_cap_on_memory_and_processor_time(
    project, source, limit
):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    done = project.dage("validate", project.flow(source().encode()), code=2, preexec_fn=cap)
    assert limit in done.stderr


def test_an_endless_file_is_refused():
    with pytest.raises(FlowError, match="32 MB"):
        read_file("/dev/zero")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("line", "lost"),
    [
        ("prompt: Fix issue #12 and test it", "#12 and test it"),
        ("prompt: Répare 😀 le bug # 12", "# 12"),
        ("prompt: Write a post,\r\n      and tag it #release", "#release"),
        ("cmd: git commit -m 'Close # 12'", "# 12'"),
        ("env:\r\n      COLOR: #fff", "#fff"),
        ("prompt: Fix it  # the first step", None),
        ("prompt: Fix it # the first step", None),
        ('prompt: "Fix issue #12"', None),
        ("prompt: Port it to C#", None),
        ("retry: 2 #flaky", None),
        ("cmd: make test #slow", None),
    ],
)
def test_text_that_a_comment_cuts_short_is_refused(project, encoding, line, lost):
    text = f"nodes:\r\n  n:\r\n    {line}\r\n"
    errors = read_file(project.flow(text.encode(encoding))).errors
    found = [(error.place.line, error.message.split('"')[1]) for error in errors]
    assert found == ([(3 + line.count("\n"), lost)] if lost else [])
