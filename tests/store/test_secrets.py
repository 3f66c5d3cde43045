import pytest

from dage_nb.store.secrets import Secrets

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def keyed(project, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", KEY)
    return project.init_git()


def test_a_secret_passes_between_nodes_and_is_stored_nowhere(keyed):
    keyed.agent('echo "$PROMPT" | tee config; echo "$PROMPT" >&2')
    run = keyed.run("""
        nodes:
          slowly: {cmd: 'printf %s ${SERVICE_API_KEY:0:9}; sleep .3; echo ${SERVICE_API_KEY:9}'}
          large: {cmd: 'echo $SERVICE_API_KEY; head -c 2000000 /dev/zero | tr "\\0" x'}
          python: {deps: slowly, code: "print(slowly)\\n{'key': slowly}"}
          agent: {prompt: "${nodes.python.json.key}"}
          raises: {deps: slowly, optional: true, code: raise ValueError(slowly)}
          check:
            cmd: |
              set -e
              test "${nodes.agent.output}" = $SERVICE_API_KEY
              test "${nodes.large.output:24}" = $SERVICE_API_KEY
              grep -q $SERVICE_API_KEY "${nodes.slowly.output_file}"
              grep -q $SERVICE_API_KEY config
    """)
    assert run.ok and run["slowly"].output == "[redacted:SERVICE_API_KEY]"
    assert run["python"].value == {"key": KEY}
    stored = [path for path in (keyed.root / ".dage/runs").rglob("*") if path.is_file()]
    assert len(stored) > 5 and not [
        path for path in stored if KEY[:9].encode() in path.read_bytes()
    ]


def test_a_redacted_result_is_computed_again_rather_than_reused(keyed):
    flow = "nodes: {a: {cmd: echo $SERVICE_API_KEY}, b: {cmd: 'test ${nodes.a.output} = $SERVICE_API_KEY'}}"
    keyed.run(flow)
    run = keyed.run(flow, resume=True)
    assert run.ok and not run["a"].reused


def test_writing_a_mark_does_not_fetch_the_secret(keyed):
    keyed.run(
        "nodes: {a: {cmd: 'echo [redacted:SERVICE_API_KEY]'}, b: {prompt: '${nodes.a.output}'}}"
    )
    assert KEY not in keyed.prompt("b")


@pytest.mark.parametrize(
    ("name", "value", "text", "hidden"),
    [
        ("GITHUB_TOKEN", "ghp_12345678", "ghp_12345678", True),
        ("PGPASSWORD", 'pa"ss\nword', r"pa\"ss\nword", True),
        ("DATABASE_URL", "postgres://me:hunter2hunter2@db/x", "hunter2hunter2", True),
        ("GIT_AUTHOR_NAME", "Long Enough", "Long Enough", False),
        ("MAX_TOKENS", "4096", "4096", False),
        ("TOKENIZERS_PARALLELISM", "disabled", "disabled", False),
        ("SSH_KEY_PATH", "/usr/bin/env", "/usr/bin/env", False),
    ],
)
def test_what_counts_as_a_secret(name, value, text, hidden):
    assert (Secrets({name: value}).hide(text) != text) == hidden


def test_a_message_that_is_cut_in_the_middle_of_a_secret_shows_none_of_it(keyed):
    keyed.agent("printf %s $SERVICE_API_KEY >&2; head -c 3985 /dev/zero | tr '\\0' x >&2; false")
    run = keyed.run("""
        nodes:
          start: {code: "import os; raise ValueError('x' * 270 + os.environ['SERVICE_API_KEY'] + 'x' * 9)"}
          end: {prompt: go}
    """)
    assert "[redacted" in run["start"].reason and KEY[:12] not in run["start"].reason
    assert KEY[-12:] not in run["end"].error + run["end"].reason


@pytest.mark.parametrize(
    ("file", "text", "hidden"),
    [
        (".env", f"SHOP_API_KEY={KEY}\n", True),
        (".env.local", f'\ufeffexport SHOP_API_KEY="{KEY}"  # ours\r\n', True),
        ("backend/.env", f"not a setting\nSHOP_API_KEY = '{KEY}'\n", True),
        ("prod.env", f"SHOP={KEY}\n", True),
        ("../.env", f"DB=postgres://me:{KEY}@db/x\n", True),
        (".env.example", f"SHOP_API_KEY={KEY}\n", False),
    ],
)
def test_secrets_are_learnt_from_env_files(project, file, text, hidden):
    project.write(file, f"{text}REGION=north-america\nMODEL=claude-3-5-sonnet-20241022\n")
    output = project.run(f"nodes: {{a: {{cmd: cat {file}}}}}").output
    assert (KEY not in output) == hidden
    assert "north-america" in output and "sonnet-20241022" in output


def test_a_secret_that_a_node_puts_into_the_environment_is_hidden(project, monkeypatch):
    monkeypatch.setenv("LATE_TOKEN", "")
    (project.outside / "vault").write_text(KEY)
    code = "import os; os.environ['LATE_TOKEN'] = open(os.environ['OUTSIDE'] + '/vault').read()"
    run = project.run({"nodes": {"a": {"code": f"{code}; print(os.environ['LATE_TOKEN'])"}}})
    assert run.output == "[redacted:LATE_TOKEN]"


@pytest.mark.parametrize(
    ("value", "hidden"),
    [
        ({"shop": {"api_key": KEY}}, True),
        ([{"headers": {"Authorization": f"Bearer {KEY}"}}], True),
        ({"url": f"https://me:{KEY}@shop.example/"}, True),
        ({"openai_key": KEY}, True),
        ({"key": KEY}, False),
        ({"name": KEY}, False),
    ],
)
def test_secrets_are_learnt_from_inside_dicts(tmp_path, value, hidden):
    assert (KEY not in Secrets.around(tmp_path, {"config": value}).hide(KEY)) == hidden


def test_everyday_variables_are_no_secrets(tmp_path):
    words = {"sort_key": "customer_name", "token": "unbelievable", "api_key": "YOUR_KEY_HERE"}
    text = " ".join(words.values())
    assert Secrets.around(tmp_path, words).hide(text) == text


def test_a_secret_that_a_table_has_cut_short_is_hidden_and_still_handed_on(keyed, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", KEY * 4)
    run = keyed.run("""
        nodes:
          table:
            code: |
              import os, pandas
              print(pandas.DataFrame({"value": [os.environ["SERVICE_API_KEY"]]}))
          next: {cmd: 'echo "${nodes.table.output}" | grep -c 0123456789'}
    """)
    assert "[redacted:SERVICE_API_KEY, 46 characters]..." in run["table"].output
    assert "0123456789" not in run["table"].output and run["next"].output == "1"
