"""`flow.run()` wherever it is called. nest-asyncio is patched in for good, and only at need."""

import subprocess
import sys
from textwrap import dedent

import pytest
from support.kernel import open_kernel
from support.project import eventually

# A timeout, a process, a thread and a coroutine: all that the run's own loop has to do.
FLOW = """
import asyncio, sys, dage_nb

def patched():
    return hasattr(asyncio, "_nest_patched")

def exercise():
    flow = dage_nb.Flow("exercise")
    flow.add("shell", cmd="echo 20").add("thread", code="int(shell) + 1", deps="shell")
    flow.add("late", cmd="sleep 60", timeout=0.05, optional=True)
    run = flow.run()
    assert (run["thread"].value, run["late"].status) == (21, "failed"), run.report()
"""
# A server and its client belong to the loop that opened them.
CLIENT = """
async def shout(reader, writer):
    while line := await reader.readline():
        writer.write(line.upper())
    writer.close()
    served.set()

served = asyncio.Event()
server = await asyncio.start_server(shout, "127.0.0.1")
reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
bound = dage_nb.Flow("bound")

@bound.node
async def ask():
    writer.write(b"hello\\n")
    async with asyncio.timeout(30):
        return (await reader.readline()).decode().strip()

bound.add("after", cmd="echo ${nodes.ask.output}!", timeout=30)
"""


@pytest.fixture
def fresh(project):
    with open_kernel(project) as kernel:
        kernel.run(FLOW)
        kernel.run(CLIENT)
        yield kernel


def script(project, source):
    done = subprocess.run(
        [sys.executable, "-c", FLOW + source], env=project.env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_script_needs_neither_a_patch_nor_ipython(project):
    source = """
        exercise()
        print(dage_nb.Flow().add("a", code="await asyncio.sleep(0, 5)").run().output)
        print(patched(), "IPython" in sys.modules)
    """
    assert script(project, dedent(source)) == "5\nFalse False\n"


def test_a_script_may_block_inside_its_own_loop(project):
    body = (
        CLIENT
        + "exercise()\nprint(patched(), bound.run().output)\nexercise()\nwriter.close()\nawait served.wait()"
    )
    source = (
        "async def main():" + body.replace("\n", "\n    ") + "\nasyncio.run(main())\nexercise()"
    )
    assert script(project, source) == "False HELLO!\n"


def test_a_cell_patches_asyncio_only_to_block_on_an_async_node(fresh):
    fresh.run("exercise()")
    fresh.run("assert (await bound.run_async()).output == 'HELLO!'")
    fresh.run("%%dage a --python\nawait asyncio.sleep(60)")
    fresh.run("run = %dage run --background")
    fresh.run("%dage cancel\nrun.wait()")
    assert not fresh.value("patched()")
    for _ in range(2):
        fresh.run("run = bound.run()")
        assert fresh.value("[run.output, patched()]") == ["HELLO!", True]
        fresh.run("exercise()")
    fresh.run(
        "async with asyncio.timeout(30):\n    assert bound.run().ok\n    await asyncio.sleep(0)"
    )
    fresh.run("%%dage a --python\nawait ask()")
    for source in ("run = %dage run", "%%time\nrun = %dage run"):
        fresh.run(source)
        assert fresh.value("run.output") == "HELLO"
    fresh.run("await asyncio.to_thread(exercise)")

    fresh.run("%%dage a --python\nopen('begun', 'w').close()\nawait asyncio.sleep(60)")
    cell = fresh.start("def f():\n    %dage run\nf()")
    assert eventually((fresh.project.root / "begun").exists)
    fresh.interrupt()
    assert cell.finish().error.startswith("Interrupted")
    fresh.run("exercise(); assert bound.run().ok")
