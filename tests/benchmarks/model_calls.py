"""A prompt over many rows, beside the bare OpenAI client and LangChain, on a loopback endpoint.

Each side makes its client, asks for the same JSON and parses it. Imports are not timed.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import ENV, medians

from dage_nb import Flow

ROWS, AT_ONCE, SECONDS = 640, 32, 0.2
SCHEMA = {
    "title": "answer",
    "type": "object",
    "properties": {"label": {"enum": ["good", "bad"]}},
    "required": ["label"],
}
ANSWER = {"label": "good"}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}


@contextlib.contextmanager
def endpoint(seconds):
    """In a process of its own, so that it takes no side's share of the interpreter."""
    argv = [sys.executable, "-m", "support.chat_endpoint", str(seconds)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENV) as server:
        yield server.stdout.readline().decode().strip()


def repository(folder):
    for number in range(200):
        Path(folder, f"module{number}.py").write_text(f"value = {number}\n" * 100)
    identity = ("-c", "user.name=B", "-c", "user.email=b@example.com")
    for arguments in (("init",), ("add", "-A"), ("commit", "-m", "start")):
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


def prompts(count):
    return [f"Is review {number} good or bad?" for number in range(count)]


def ours(url, folder, count=ROWS, *, reused=False, **keys):
    flow = Flow()
    flow.add(
        "rate",
        over=prompts(count),
        prompt="${item}",
        agent="openai:small",
        env={"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"},
        expect=SCHEMA,
        **{"type": "llm", "cache": True, **keys},
    )
    run = flow.run(repo_dir=folder, concurrency=AT_ONCE)
    assert run["rate"].value == [ANSWER] * count, run["rate"].reason
    assert run["rate"].reused == reused


async def bare_client(url):
    from openai import AsyncOpenAI

    async def ask(prompt):
        async with slots:
            messages = [{"role": "user", "content": prompt}]
            reply = await client.chat.completions.create(
                model="small", messages=messages, response_format=FORMAT
            )
        return json.loads(reply.choices[0].message.content)

    slots = asyncio.Semaphore(AT_ONCE)
    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        assert await asyncio.gather(*map(ask, prompts(ROWS))) == [ANSWER] * ROWS


async def langchain(url, count=ROWS):
    from langchain_openai import ChatOpenAI
    from openai import DefaultAsyncHttpxClient

    # Its default client is kept for the process, and so outlives this event loop.
    async with DefaultAsyncHttpxClient() as client:
        model = ChatOpenAI(model="small", base_url=url, api_key="none", http_async_client=client)
        chain = model.with_structured_output(SCHEMA, method="json_schema")
        assert await chain.abatch(prompts(count), {"max_concurrency": AT_ONCE}) == [ANSWER] * count


def cost_of_a_row(url, count):
    """CPU seconds, and the growth of peak memory, in a new process that has made its imports."""
    argv = [sys.executable, "-m", "benchmarks.model_calls", url, str(count)]
    return json.loads(subprocess.check_output(argv, env=ENV))


def measure():
    return beside_peers() | growth()


def beside_peers(rounds=3):
    os.environ["LANGSMITH_TRACING"] = "false"
    with endpoint(SECONDS) as url, tempfile.TemporaryDirectory() as base:
        folders = [repository(tempfile.mkdtemp(dir=base)) for _ in range(2 * rounds + 2)]
        sides = (
            lambda: ours(url, folders[-1]),
            lambda: ours(url, folders.pop(), reused=True),
            lambda: ours(url, folders.pop(), type="agent", role="context", cache=False),
            lambda: asyncio.run(bare_client(url)),
            lambda: asyncio.run(langchain(url)),
        )
        ours(url, folders.pop(0), 1)  # these three are for the imports
        ours(url, folders.pop(0), 1, type="agent", role="context")
        asyncio.run(langchain(url, 1))
        first, cached, agents, bare, chain = medians(*sides, rounds=rounds)
    return {
        "640 calls in a repository, seconds": first,
        "640 calls / bare AsyncOpenAI": first / bare,
        "640 calls / LangChain abatch": first / chain,
        "all cached / the first run": cached / first,
        "640 read-only agents / bare AsyncOpenAI": agents / bare,
    }


def growth():
    with endpoint(0) as url:
        few, many = cost_of_a_row(url, 5000), cost_of_a_row(url, 50_000)
    return {
        "a row at 50,000, ms of CPU": 1000 * many[0],
        "a row at 50,000 / at 5,000, CPU time": many[0] / few[0],
        "a row at 50,000, kB": many[1],
        "a row at 50,000 / at 5,000, memory": many[1] / few[1],
    }


def peak_kilobytes():
    """Unlike `ru_maxrss`, this doesn't start at the size of the parent process."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    url, count = sys.argv[1], int(sys.argv[2])
    with tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as folder:
        ours(url, warm, 2 * AT_ONCE)
        memory, start = peak_kilobytes(), time.process_time()
        ours(url, folder, count)
        seconds = time.process_time() - start
        memory = peak_kilobytes() - memory
    print(json.dumps([seconds / count, memory / count]))
