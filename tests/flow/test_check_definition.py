"""Which files a gate's command is found to rest on, and how their parts are put back."""

import json
import tomllib

import pytest

from dage_nb.flow.check_definition import scripts_of, tools_of
from dage_nb.flow.check_parts import with_old_rust_tests, with_old_sections

FILES = {
    "Makefile": "RUN = pytest\r\nall:\r\n\tcc app.c\r\nci: all lint\r\nlint:\r\n\t@ruff check\r\n",
    "web/package.json": '\ufeff{"scripts": {"ci": "npm run types", "types": "tsc", "dev": "vite"}}',
    "bin/ci": "#!/bin/bash\ncargo +nightly test\n",
    "loop.sh": "sh loop.sh\n",
}


def files_of(command):
    tools = tools_of(command, ".", FILES.get)
    return {name for tool in tools for name in (*tool.tests, *tool.settings, *tool.sections)}


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("uv run --frozen pytest -q | tee log", "conftest.py"),
        ("CI=1 .venv/bin/pytest", "conftest.py"),
        ("import pytest\npytest.main(['-q'])", "conftest.py"),
        ("subprocess.run([sys.executable, 'scripts/check_links.py'])", "scripts/check_links.py"),
        ("python -m tools.check_data", "tools/check_data.py"),
        ("bash -e ./scripts/test", "scripts/test"),
        ("npx vitest@3 run", "*.snap"),
        ("cd web && pnpm ci", "tsconfig*.json"),
        ("make ci", "{,.}ruff.toml"),
        ("bin/ci", "bin/ci"),
        ("go test ./...", "*_test.go"),
    ],
)
def test_a_check_is_found_behind_its_wrappers(command, file):
    assert file in files_of(command)


@pytest.mark.parametrize(
    "command",
    [
        "python app.py --check",
        "python checkout.py; ./latest.sh",
        "grep -q done test.txt # not pytest",
        "test -s report.md",
        "make",
        "cd web; npm run dev",
        "cargo run",
        "sh loop.sh",
    ],
)
def test_a_smoke_test_has_no_files_of_its_own(command):
    assert files_of(command) == set()


@pytest.mark.parametrize(
    "saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_only_the_checks_part_of_a_manifest_is_put_back(saved):
    old = saved('[tool.pytest]\naddopts = "-x"\n')
    new = saved('[project]\ndependencies = ["rich"]\n[tool.ruff]\nfix = true\n')
    restored = with_old_sections("pyproject.toml", old, new, ["tool.pytest", "tool.ruff"])
    assert tomllib.loads(restored.decode()) == {
        "project": {"dependencies": ["rich"]},
        "tool": {"pytest": {"addopts": "-x"}},
    }
    old, new = saved('{"scripts": {"test": "jest"}}\n'), saved('{"name": "a"}\n')
    restored = with_old_sections("package.json", old, new, ["scripts.test"])
    assert json.loads(restored) == {"name": "a", "scripts": {"test": "jest"}}
    assert with_old_sections("package.json", old, b"{broken", ["scripts.test"]) == old


def test_a_rust_source_gets_its_old_tests_and_keeps_its_new_code():
    tests = "#[cfg(test)]\nmod tests { fn a<'a>() { let _ = ('}', r#\"}\"#); } // }\n}"
    old = f"fn code() {{ 1 }}\n{tests}\n".encode()
    new = b"#[test] fn added() {}\nfn code() { 2 }\n/// Tests.\nmod tests {}\n"
    assert with_old_rust_tests(old, new).decode().split() == f"fn code() {{ 2 }} {tests}".split()
    mended = old.replace(b"{ 1 }", b"{ 2 }")
    assert with_old_rust_tests(old, mended) == mended


@pytest.mark.parametrize(
    "wrapper",
    [
        'bash "$(dirname "$0")/bench.sh"',
        'DIR=$(dirname "$0"); bash "$DIR/bench.sh"',
        'bash "${PWD}/perf/bench.sh"',
        'cd "$(dirname "$0")" && bash bench.sh',
        "awk -f perf/bench.sh",
    ],
)
def test_a_metrics_script_is_found_whatever_its_folder_is_called(wrapper):
    files = {"perf/run.sh": wrapper, "perf/bench.sh": "echo 100", "parse.py": ""}
    found = scripts_of("bash perf/run.sh", ".", files.get, files)
    assert found & files.keys() == {"perf/run.sh", "perf/bench.sh"}
