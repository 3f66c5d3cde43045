import base64
import random
import socket

import pytest

from dage_nb.sharing.key_scan import Find, find_keys

# Made up, and put together here so that no scanner stops at this file.
GITHUB = "ghp_" + "a1B2" * 9
KEYS = {
    "GitHub Token": GITHUB,
    "AWS Access Key": "AKIA" + "Q7" * 8,
    "Anthropic API Key": "sk-ant-" + "api03-" + "x9Y_" * 23,
    "OpenAI Token": "sk-proj-" + "x9Y_" * 23,
    "Private Key": "-----BEGIN " + "OPENSSH PRIVATE KEY-----",
    "Basic Auth Credentials": "postgres://me:" + "hunter2hunter2@db/x",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", KEYS)
def test_a_well_known_format_is_found_by_file_and_line_with_no_network(
    tmp_path, monkeypatch, kind, encoding
):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("a key was verified"))
    (tmp_path / "notes.txt").write_text(f"one\r\ntwo = '{KEYS[kind]}'\r\n", encoding)
    assert find_keys(tmp_path) == [Find("notes.txt", 2, kind)]


def test_mere_randomness_is_no_key(tmp_path):
    chance = random.Random(1)
    image = base64.b64encode(chance.randbytes(99_999)).decode()
    lines = [
        f'"image/png": "{image}+AKIA{"Q7" * 8}"',
        chance.randbytes(32).hex(),
        "ACCA" + "".join(chance.choices("ACGT", k=5000)),
        "postgres://user:password@host AKIAIOSFODNN7EXAMPLE APARTMENTS2024",
    ]
    (tmp_path / "data").write_text("\n".join(lines))
    assert find_keys(tmp_path) == []


def test_a_find_can_be_allowed_by_line_file_glob_or_comment(tmp_path):
    (tmp_path / "a.py").write_text(f"{GITHUB}\n{GITHUB}\n{GITHUB}  # pragma: allowlist secret\n")
    assert [find.line for find in find_keys(tmp_path, ["a.py:1", "b.py", "."])] == [2]
    assert find_keys(tmp_path, ["a.py"]) == find_keys(tmp_path, ["*.py"]) == []
