import pytest

from dage_nb.flow.problems import FlowError
from dage_nb.formats.reading import read_file
from dage_nb.launch.plan import prepare
from dage_nb.launch.run import start
from dage_nb.runtime.options import Options

FLOW = {"nodes": {"deploy": {"cmd": "echo x >> deploys; await go"}, "lint": {"cmd": "true"}}}


@pytest.fixture
def live(project):
    run = start(prepare(read_file(project.flow(FLOW)), Options(only=("deploy",))))
    yield run
    (project.outside / "go").touch()
    assert run.wait().ok


@pytest.mark.parametrize(
    ("nodes", "options"), [((), {"resume": True}), ((), {"from_": "lint"}), (("deploy",), {})]
)
def test_a_node_of_a_live_run_is_not_started_again(project, live, nodes, options):
    with pytest.raises(FlowError, match=f'{live.id} is still going.*"deploy"'):
        project.run(FLOW, *nodes, **options)
    assert len(list(project.root.glob(".dage/runs/*"))) == 1


def test_other_nodes_and_other_flows_may_run_beside_it(project, live):
    assert project.run(FLOW, "lint").ok
    other = project.flow({"nodes": {"deploy": {"cmd": "true"}}}, "other.json")
    assert project.run(other, resume=True).ok


def test_the_command_refuses_with_status_2(project, live):
    assert "would run twice" in project.dage("run", project.flow(FLOW), "--resume", code=2).stderr
