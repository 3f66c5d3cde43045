"""With no configuration, an agent runs a project's tests in its copy, on its own edits."""

import subprocess

from support.toolchains import use_cargo, use_vitest

FLOW = "nodes: {a: {prompt: go}}"


def test_vitest_tests_the_copys_workspace_package_and_never_collects_a_copy(project, monkeypatch):
    test = "import {n} from 'lib'; import {expect, test} from 'vitest'; test('n', () => expect(n).toBe(2))"
    files = {
        ".gitignore": "node_modules\n",
        "package.json": '{"type": "module", "scripts": {"test": "vitest run"}}',
        "vitest.config.js": "export default {}",
        "lib/package.json": '{"name": "lib", "type": "module", "main": "index.js"}',
        "lib/index.js": "export const n = 1",
        "n.test.js": test,
    }
    use_vitest(project.init_git(**files), monkeypatch)
    (project.root / "node_modules/lib").symlink_to("../lib")
    project.agent("sed -i s/1/2/ lib/index.js; npm test")
    run = project.run(FLOW)
    assert run["a"].changed_files == ["lib/index.js"], run["a"].output + run["a"].error
    assert not run.warnings
    by_hand = subprocess.run(["npm", "test"], capture_output=True, text=True, check=True)
    assert "1 passed (1)" in by_hand.stdout


def test_cargo_builds_in_a_folder_of_the_copys_own_which_stays_warm(project, monkeypatch):
    files = {
        ".gitignore": "/target\nCargo.lock\n",
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "pub const N: u8 = 1;\n#[test]\nfn n() { assert_eq!(N, 2) }\n",
    }
    project.init_git(**files).write("target/mine", "")
    use_cargo(monkeypatch)
    project.agent("sed -i 's/= 1;/= 2;/' src/lib.rs; cargo test --lib 2>&1")
    assert project.run(FLOW)["a"].changed_files == ["Cargo.lock", "src/lib.rs"]
    assert [path.name for path in (project.root / "target").iterdir()] == ["mine"]
    project.agent("ls target")
    assert "debug" in project.run(FLOW)["a"].output
