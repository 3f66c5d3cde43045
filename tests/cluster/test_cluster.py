"""`executor: dask`, on one real cluster of two worker processes on loopback."""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.project import eventually, is_alive, statuses

import dage_nb
from dage_nb.engine import events as ev
from dage_nb.flow.names_read import dependencies_read, names_read
from dage_nb.flow.problems import DageError, FlowError
from dage_nb.flow.programs import compile_program
from dage_nb.formats.reading import read_file
from dage_nb.launch.plan import prepare
from dage_nb.launch.run import start
from dage_nb.runtime.options import Options

distributed = pytest.importorskip("distributed")

WORKERS_TOKEN = "only-the-workers-know-this"
CLUSTER = """
import sys
from distributed import LocalCluster
with LocalCluster(
    n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
    scheduler_kwargs={"dashboard": False},
) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""
# Starts a tree with a member that has left its session, and writes down who is in it.
TREE = (
    "sleep 300 & echo $! > a; python -c 'import os, time; os.setsid(); time.sleep(300)' & "
    "echo $$ $! $(cat a) > t; echo begun; mv t tree; wait"
)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    env = {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "HOME": str(folder),
        "DASK_TEMPORARY_DIRECTORY": str(folder),
        "WORKERS_TOKEN": WORKERS_TOKEN,
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], cwd=folder, env=env, **pipes) as server:
        yield server.stdout.readline().strip()


@pytest.fixture
def client(address):
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def begin(project, client):
    """Starts a flow whose nodes are remote by default. The keywords are a notebook's variables."""

    def begin(nodes, listener=None, settings=(), **namespace):
        source = {"defaults": {"executor": "dask"}, "nodes": nodes, **dict(settings)}
        document = read_file(project.flow(source, "flow.yaml"))
        plan = prepare(document, Options(dask=client, namespace=namespace))
        runs.append(start(plan, [listener] if listener else []))
        return runs[-1]

    runs = []
    yield begin
    for run in runs:
        run.cancel()
        run.wait()


def ended(run):
    assert run.wait(40).status != "running", statuses(run)
    return run


def succeeded(run):
    assert ended(run).ok, {name: (node.reason, node.error) for name, node in run.items()}
    return run


def tree_of(project):
    assert eventually((project.root / "tree").exists)
    return project.read("tree").split()


def await_file(name):
    return f"until [ -e {name} ]; do sleep .02; done"


def test_a_map_runs_on_the_workers_and_keeps_its_order(begin, client):
    code = "import os\n(item * scale, os.getpid())"
    run = succeeded(begin({"m": {"over": list(range(12)), "code": code}}, scale=3))
    products, pids = zip(*run["m"].value, strict=True)
    assert products == tuple(range(0, 36, 3))
    assert set(pids) <= set(client.run(os.getpid).values())
    assert not client.run_on_scheduler(lambda: "dage_nb" in sys.modules)


def test_remote_nodes_take_no_local_slot(begin):
    nodes = {
        "a": {"cmd": f"touch a; {await_file('b')}; {await_file('c')}"},
        "b": {"cmd": f"touch b; {await_file('a')}; {await_file('c')}"},
        "c": {"cmd": f"touch c; {await_file('a')}; {await_file('b')}", "executor": "local"},
    }
    succeeded(begin(nodes, settings={"concurrency": 1}))


def test_a_maps_own_concurrency_holds(begin):
    node = {"over": [1, 2, 3], "concurrency": 1, "cmd": "mkdir alone && sleep .2 && rmdir alone"}
    succeeded(begin({"m": node}))


def test_failures_read_as_they_do_locally(begin):
    nodes = {
        "py": {"code": "print('so far')\n1 / 0"},
        "sh": {"cmd": "echo out; echo why >&2; exit 3"},
        "gate": {"code": "1 > 2", "role": "gate", "autofix": False},
        "json": {"code": "'no list'", "output": "json"},
        "after": {"cmd": "true", "deps": ["py"]},
    }
    here = ended(begin({name: {**keys, "executor": "local"} for name, keys in nodes.items()}))
    there = ended(begin(nodes))
    assert there["py"].reason == "ZeroDivisionError: division by zero"
    for name in nodes:
        for field in ("status", "reason", "output", "attempts"):
            assert getattr(there[name], field) == getattr(here[name], field)
    assert "1 / 0" in there["py"].error
    assert there["sh"].error == "why"


def test_gates_are_judged_as_closely_on_a_worker(begin):
    nodes = {
        "piped": {"role": "gate", "cmd": "false | cat", "strict": False},
        "strict": {"role": "gate", "cmd": "false | cat"},
        "large": {"role": "gate", "code": "import numpy; numpy.arange(5_000_000) > 0"},
    }
    run = ended(begin(nodes, settings={"autofix": False}))
    assert statuses(run) == {"piped": "success", "strict": "failed", "large": "failed"}
    assert "1 of 5,000,000 rows" in run["large"].reason


def test_retries_loops_functions_and_await_work(project, client):
    flow = dage_nb.Flow(defaults={"executor": "dask"})
    flow.add("flaky", cmd="[ -e once ] || { touch once; exit 1; }; echo 4", retry=1, output="json")
    flow.add("count", code="(count or 0) + 1", until="${nodes.count.output} == 3")
    flow.add("slept", code="import asyncio\nawait asyncio.sleep(0, inputs['count'])", deps="count")
    flow.add("total", code=lambda flaky, slept: flaky + slept)
    run = succeeded(flow.run(dask=client))
    assert (run["flaky"].attempts, run["total"].value) == (2, 7)


def test_output_arrives_while_the_node_runs(begin, project):
    events = []
    wait = (
        f"import os, time\nwhile not os.path.exists({str(project.root / 'go')!r}): time.sleep(.02)"
    )
    nodes = {
        "sh": {"cmd": f"echo one; {await_file('go')}"},
        "py": {"code": f"print('two')\n{wait}"},
    }
    run = begin(nodes, events.append)

    def shown():
        return {(one.node, one.text) for one in events if isinstance(one, ev.NodeOutput)}

    assert eventually(lambda: shown() == {("sh", "one\n"), ("py", "two\n")}), shown()
    project.write("go", "")
    assert succeeded(run)["py"].output == "two"


def test_a_flood_of_output_arrives_whole(begin):
    run = succeeded(begin({"n": {"cmd": "seq 1000000"}}))
    with open(run["n"].output_file) as file:
        assert file.read().split() == list(map(str, range(1, 1_000_001)))


def test_a_node_is_pending_and_untimed_until_a_worker_is_free(begin, project):
    nodes = {
        "busy": {"over": [1, 2], "cmd": f"touch busy${{item}}; {await_file('go')}"},
        "full": {"cmd": f"{await_file('busy1')}; {await_file('busy2')}", "executor": "local"},
        "late": {"code": "1", "timeout": 1, "deps": ["full"]},
        "clock": {"cmd": "sleep 1.2", "executor": "local", "deps": ["full"]},
    }
    run = begin(nodes)
    assert eventually(lambda: run["clock"].status == "success")
    assert (run["busy[0]"].status, run["late"].status) == ("running", "pending")
    project.write("go", "")
    succeeded(run)


def test_a_timeout_ends_the_whole_tree_and_stops_python(begin, project):
    nodes = {"sh": {"cmd": TREE, "timeout": 1.5}, "py": {"code": "while True: 0", "timeout": 0.2}}
    run = ended(begin(nodes))
    assert (run["sh"].reason, run["sh"].output) == ("timed out after 1.5s", "begun")
    assert run["py"].reason == "timed out after 0.2s"
    assert not any(map(is_alive, tree_of(project)))


def test_a_python_nodes_subprocess_is_its_own_on_a_worker_too(begin, project):
    code = f"import subprocess; subprocess.run(['bash', '-c', {TREE!r}], cwd=vars['repo_dir'])"
    run = ended(begin({"py": {"code": code, "timeout": 3}}))
    assert (run["py"].reason, run["py"].output) == ("timed out after 3s", "begun")
    assert not any(map(is_alive, tree_of(project)))


def test_cancel_ends_what_runs_and_drops_what_waits(begin, project, client):
    nodes = {
        "tree": {"cmd": TREE},
        "begun": {"cmd": await_file("tree"), "executor": "local"},
        "m": {"over": list(range(6)), "cmd": "echo >> started; sleep 300", "deps": ["begun"]},
    }
    run = begin(nodes)
    assert eventually((project.root / "started").exists)
    run.cancel()
    assert ended(run).status == run["tree"].status == run["m[5]"].status == "cancelled"
    assert not any(map(is_alive, tree_of(project)))
    assert eventually(lambda: not any(client.processing().values()))
    assert project.read("started") == "\n"


def test_killing_the_run_ends_its_remote_tree(project, address):
    source = {"nodes": {"tree": {"cmd": TREE, "executor": "dask"}}}
    with project.start(project.flow(source, "flow.yaml"), "--dask", address) as command:
        tree = tree_of(project)
        command.kill()
    assert eventually(lambda: not any(map(is_alive, tree)))


def test_references_stay_text(begin, project):
    text = "$(touch bad); `touch bad` '\" é\n" * 2000 + "end"
    nodes = {
        "n": {"cmd": "printf %s '${py.text}'"},
        "fed": {"cmd": 'cat; echo "$SHORT"', "input": "in ", "env": {"SHORT": "${py.short}"}},
    }
    run = succeeded(begin(nodes, text=text, short="$(touch bad)"))
    assert (run["n"].output, run["fed"].output) == (text, "in $(touch bad)")
    assert not (project.root / "bad").exists()


def test_our_environment_stays_here_and_secrets_are_redacted(begin, project, monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "only-we-know-this")
    halves = "printf ${WORKERS_TOKEN:0:12}; sleep .3; echo ${WORKERS_TOKEN:12}"
    nodes = {
        "unsent": {"cmd": 'echo "${OUR_TOKEN:-unset} $DAGE_NODE"'},
        "given": {"cmd": "echo $A_KEY", "env": {"A_KEY": "${py.key}"}},
        "theirs": {"cmd": halves},
        "used": {"code": "len(theirs)", "deps": ["theirs"]},
    }
    run = succeeded(begin(nodes, key="only-we-know-this"))
    assert [node.output for node in run.values()] == [
        "unset unsent",
        "[redacted:OUR_TOKEN]",
        "[redacted:WORKERS_TOKEN]",
        str(len(WORKERS_TOKEN)),
    ]
    stored = [path for path in (project.root / ".dage/runs" / run.id).rglob("*") if path.is_file()]
    assert not [path for path in stored if b"only-" in path.read_bytes()]


def test_only_what_is_read_is_sent_and_what_cannot_be_is_named(begin):
    nodes = {
        "here": {"code": "lock", "executor": "local"},
        "unread": {"code": "lock = 'a'\nlock.upper()", "deps": ["here"]},
        "variable": {"code": "lock.locked()"},
        "dependency": {"code": "here.locked()", "deps": ["here"]},
    }
    run = ended(begin(nodes, lock=threading.Lock(), upper=threading.Lock()))
    assert run["unread"].value == "A"
    assert run["variable"].reason.startswith('the variable "lock" can\'t be sent (TypeError')
    assert run["dependency"].reason.startswith('the value of "here" can\'t be sent')


def test_a_result_that_cannot_come_back_fails_only_what_needs_it(begin):
    nodes = {
        "made": {"code": "import threading\nthreading.Lock()"},
        "after": {"code": "1", "deps": ["made"], "executor": "local"},
        "here": {"code": "made", "deps": ["made"], "executor": "local"},
        "there": {"code": "made", "deps": ["made"]},
    }
    run = ended(begin(nodes))
    assert run["made"].status == run["after"].status == "success"
    for name in ("here", "there"):
        assert run[name].reason.startswith('the value of "made" can\'t be sent')
    with pytest.raises(DageError, match='the value of "made"'):
        _ = run["made"].value


def test_large_values_reach_this_process_only_when_it_needs_them(begin, project):
    log = project.root / "unpickled"
    # Whichever process rebuilds this value writes down its id.
    note = f"open({str(log)!r}, 'a').write('%d ' % __import__('os').getpid())"
    tell = f"class Tell:\n    def __reduce__(self): return eval, ({note!r},)\n"
    nodes = {
        "parts": {"over": [1, 2], "code": tell + "[bytes(item << 21), Tell()]"},
        "size": {"code": "sum(len(part[0]) for part in parts)", "deps": ["parts"]},
    }
    run = succeeded(begin(nodes))
    assert run["size"].value == 3 << 21
    assert str(os.getpid()) not in log.read_text().split()
    assert max(len(node.output) for node in run.values()) < 100
    assert run["parts"].value[1][0] == bytes(2 << 21)
    assert str(os.getpid()) in log.read_text().split()


def test_local_nodes_references_and_the_runs_output_fetch_large_values(begin):
    large = {"code": "['ab' * 1_000_000, 7]"}
    nodes = {
        **dict.fromkeys("abc", large),
        "python": {"code": "len(a[0])", "deps": ["a"], "executor": "local"},
        "json": {"cmd": "echo ${nodes.b.json.1}"},
        "text": {"cmd": "printf %s '${nodes.c.output}' | wc -c"},
        "last": large,
    }
    run = succeeded(begin(nodes))
    assert [run[name].output for name in ("python", "json", "text")] == ["2000000", "7", "2000007"]
    assert run.output.startswith('["abab')


LARGE = {
    "nodes": {"big": {"code": "bytes(1 << 21)", "executor": "dask"}, "end": {"cmd": "true"}},
}


def test_a_value_stays_on_the_cluster_as_long_as_its_run_is_kept(project, address, client):
    assert eventually(lambda: gc.collect() >= 0 and not client.who_has())
    run = succeeded(project.run(project.flow(LARGE, "flow.yaml"), dask=address))
    assert eventually(client.who_has)
    assert len(run["big"].value) == 1 << 21
    del run
    assert eventually(lambda: gc.collect() >= 0 and not client.who_has())


def test_an_open_client_is_found_and_left_open(project, address):
    with distributed.Client(address) as own:
        run = succeeded(project.run(project.flow(LARGE, "flow.yaml")))
        assert own.submit(abs, -1).result() == 1
    with pytest.raises(DageError, match='"big" can\'t be fetched: the Dask client is closed'):
        _ = run["big"].value


def test_a_killed_workers_node_and_values_are_made_again(begin, project, client):
    first = f"echo $PPID $$ > p; mv p pids; echo half; {await_file('never')}"
    nodes = {
        "big": {"over": [1, 2, 3, 4], "code": "import time\ntime.sleep(.1)\nbytes(item << 21)"},
        "sh": {"cmd": f"[ -e pids ] || {{ {first}; }}; echo whole", "deps": ["big"]},
        "size": {"code": "sum(map(len, big))", "deps": ["big", "sh"]},
    }
    events = []
    run = begin(nodes, events.append)
    assert eventually(lambda: any(isinstance(event, ev.NodeOutput) for event in events))
    worker, shell = project.read("pids").split()
    os.kill(int(worker), signal.SIGKILL)
    succeeded(run)
    assert (run["sh"].output, run["sh"].attempts, run["size"].value) == ("whole", 2, 10 << 21)
    assert any("its value was lost" in e.message for e in events if isinstance(e, ev.Warned))
    assert eventually(lambda: not is_alive(shell))


def test_a_node_that_is_not_idempotent_is_not_repeated_when_its_worker_dies(begin, project):
    run = ended(begin({"n": {"cmd": "echo >> ran; kill -9 $PPID; sleep 9", "idempotent": False}}))
    assert run["n"].reason.endswith("died")
    assert project.read("ran") == "\n"


def test_a_worker_without_dage_nb_fails_the_node_and_says_so(begin, client):
    def hide(name="dage_nb.cluster.worker"):
        sys.modules["hidden"], sys.modules[name] = __import__(name, fromlist=["_"]), None

    def restore(name="dage_nb.cluster.worker"):
        sys.modules[name] = sys.modules.pop("hidden")

    client.run(hide)
    try:
        assert "its worker lacks dage-nb" in ended(begin({"n": {"code": "1"}}))["n"].reason
    finally:
        client.run(restore)


def test_agents_stay_local_under_defaults_and_refuse_the_key(begin, project):
    project.agent("echo $PPID")
    assert succeeded(begin({"a": {"prompt": "hi"}}))["a"].output == str(os.getpid())
    with pytest.raises(FlowError, match=r'node "a": `executor: dask` is for shell and Python'):
        begin({"a": {"prompt": "hi", "executor": "dask"}})


REFUSED = "nodes:\n  first: {cmd: touch ran}\n  far: {code: '1', executor: dask}\n"


def test_without_a_cluster_validate_warns_and_run_refuses(project):
    flow = project.flow(REFUSED)
    assert "--dask local" in project.dage("validate", flow).stderr
    assert "--dask local" in project.dage("run", flow, code=2).stderr
    assert not list(project.root.iterdir())


def test_a_missing_extra_is_refused(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(FlowError, match=r"needs Dask.*pip install .dask\[distributed\]"):
        project.run(REFUSED, dask="local")


def test_an_unreachable_scheduler_is_refused(project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        where = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        done = project.dage("run", project.flow(REFUSED), "--dask", where, code=2)
    assert f"no Dask scheduler answers at {where}" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(project.root.iterdir())


def test_a_local_flow_does_not_import_dask(project):
    flow = "nodes: {n: {code: \"import sys; 'dask' in sys.modules\"}}"
    assert project.report(flow)["output"] == "False"


def test_a_local_cluster_is_private_and_dies_with_the_command(project):
    source = {"nodes": {"tree": {"cmd": TREE, "executor": "dask"}}}
    with project.start(project.flow(source, "flow.yaml"), "--dask", "local") as command:
        try:
            tree_of(project)
            family = psutil.Process(command.pid).children(recursive=True)
            sockets = [one for member in family for one in sockets_of(member)]
            listening = [one.laddr for one in sockets if one.status == psutil.CONN_LISTEN]
            assert {where.ip for where in listening} == {"127.0.0.1"}
            with ThreadPoolExecutor() as threads:
                assert not any(threads.map(speaks_http, listening))
        finally:
            command.kill()
    assert eventually(lambda: not any(is_alive(member.pid) for member in family))


def sockets_of(process):
    """A short-lived child may end between being listed and being asked."""
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def speaks_http(where):
    """Dask's own ports speak first, and an HTTP server waits for a request."""
    with socket.create_connection(where, timeout=10) as connection:
        try:
            return not connection.recv(1)
        except TimeoutError:
            return True


def test_values_outlive_a_local_cluster(project):
    before = set(psutil.Process().children(recursive=True))
    run = succeeded(project.run(project.flow(LARGE, "flow.yaml"), dask="local"))
    after = set(psutil.Process().children(recursive=True))
    assert not [one for one in after - before if is_alive(one.pid)]
    assert run["big"].value == bytes(1 << 21)


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("a.b + c", "a c"),
        ("a = a + 1", "a"),
        ("a += 1", "a"),
        ("a = 1\n[a * b for c in d]", "b d"),
        ("if a: b = 1\nb", "a b"),
        ("if a: b = 1\nelse: b = 2\nb", "a"),
        ("for a in b: a.c", "b"),
        ("for a in b: pass\na", "a b"),
        ("with a() as b: c = b.read()\nc", "a"),
        ("try: a = b\nexcept c as d: d\na", "a b c"),
        ("import a.b\ndef c(d): return a, d, e\nc(1)", "e"),
    ],
)
def test_code_reads_the_names_that_it_may_use_before_assigning(code, names):
    assert names_read(compile_program(code)) == set(names.split())


def test_inputs_reads_all_dependencies_unless_it_names_them():
    names = ["a", "b-c", "d"]
    assert dependencies_read(compile_program("a, inputs['b-c']"), names) == ["a", "b-c"]
    assert dependencies_read(compile_program("inputs['a'], inputs.values()"), names) == names
