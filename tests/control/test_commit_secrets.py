import pytest

FLOW = """
    auto_commit: true
    autofix: false
    nodes:
      a: {prompt: Go.}
      check: {role: gate, deps: [a], cmd: 'true'}
"""


@pytest.mark.parametrize(
    ("work", "is_committed"),
    [
        ("echo made-up-0123456789 > conf", False),
        ("printf made-up-0123456789 | base64 > conf", False),
        ("echo postgres tiger > conf", True),
        ("echo known-to-all-0123 > conf", True),
    ],
)
def test_a_commit_that_would_add_a_known_key_is_refused(project, monkeypatch, work, is_committed):
    monkeypatch.setenv("SHOP_API_KEY", "made-up-0123456789")
    monkeypatch.setenv("DEMO_API_KEY", "known-to-all-0123")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("ORACLE_PASSWORD", "tiger")
    project.init_git(README="known-to-all-0123\n").agent(work)
    run = project.run(FLOW)
    assert project.read("conf")
    assert ("conf" in project.git("ls-files")) == is_committed
    assert ("SHOP_API_KEY in conf" not in run["check"].reason) == is_committed
