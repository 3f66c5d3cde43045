import pytest

from dage_nb.agents.needs import needs_of


@pytest.fixture
def env(tmp_path):
    return {"HOME": str(tmp_path)}


@pytest.mark.parametrize(
    ("spec", "folder", "is_writable"),
    [
        ("claude:opus", ".claude", True),
        ("acp:npx -y @zed-industries/claude-code-acp", ".claude", True),
        ("acp:gemini --acp", ".gemini", True),
        ("command:/opt/parrot --fast", ".config/parrot", True),
        ("command:bash agent.sh", ".config/bash", False),
        ("command:bash /home/claude/agent.sh", ".claude", False),
        ("command:aws bedrock-runtime converse", ".aws", False),
        ("claude", ".aws", False),
    ],
)
def test_a_program_may_write_its_own_state_only(tmp_path, env, spec, folder, is_writable):
    assert (tmp_path / folder in needs_of(spec, env).folders) == is_writable


def test_a_cloud_login_is_given_only_where_that_cloud_serves_the_model(tmp_path, env):
    assert not needs_of("claude", env | {"CLAUDE_CODE_USE_BEDROCK": "0"}).gets("AWS_SESSION_TOKEN")
    (tmp_path / ".claude/settings.json").write_text('{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    needs = needs_of("claude", env)
    assert needs.gets("AWS_SESSION_TOKEN")
    assert tmp_path / ".aws" in needs.folders


def test_codex_gets_the_key_that_its_configuration_names(tmp_path, env):
    assert not needs_of("codex", env).gets("GATEWAY_TOKEN")
    (tmp_path / ".codex/config.toml").write_text('[model_providers.x]\nenv_key = "GATEWAY_TOKEN"')
    assert needs_of("codex", env).gets("GATEWAY_TOKEN")
