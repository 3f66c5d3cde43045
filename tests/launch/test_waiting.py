"""A detached run waits for a usage limit, and a machine's sleep counts toward no time limit."""

import asyncio
import time
from datetime import UTC, datetime

import pytest
from support.chat_endpoint import ChatEndpoint, Raw
from support.project import eventually

from dage_nb.agents.resets import reset_time
from dage_nb.formats.reading import read_file
from dage_nb.launch.plan import prepare
from dage_nb.launch.run import start
from dage_nb.nodes import usage_limits
from dage_nb.processes import waking_clock
from dage_nb.runtime.options import Options

NOW = datetime(2026, 12, 30, 22, 0, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("message", "moment"),
    [
        ("You've hit your session limit · resets 11pm (UTC)", "2026-12-30 23:00"),
        ("You've hit your limit · resets 4:30am (Europe/Paris)", "2026-12-31 03:30"),
        ("You've hit your weekly limit · resets Jan 2, 12am (UTC)", "2027-01-02 00:00"),
        ("You will regain access on 2027-01-01 at 00:00 UTC.", "2027-01-01 00:00"),
        ("Usage limit. Try again at Jan 5th, 2027 3:05 PM UTC.", "2027-01-05 15:05"),
        ("Usage limit. Try again in 1 day 2 hours 5 minutes.", "2027-01-01 00:05"),
        ("Your credit balance is too low.", None),
        ("It resets 25 times a day.", None),
        ("resets 4pm (No/Where)", None),
    ],
)
def test_a_limits_reset_is_read_from_its_message(message, moment):
    found = reset_time(message, NOW)
    assert (found and f"{datetime.fromtimestamp(found, UTC):%F %R}") == moment


@pytest.fixture
def limited(project, monkeypatch):
    """Starts a run whose first request meets a limit that resets in so many seconds."""
    monkeypatch.setattr(usage_limits, "GRACE_SECONDS", 0)
    with ChatEndpoint() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)

        def begin(seconds, **options):
            error = {"type": "usage_limit_reached", "resets_at": int(time.time()) + seconds}
            replies = iter([Raw(429, {"error": {**error, "message": "No more"}}), "done"])
            endpoint.answer = lambda _: next(replies)
            node = {"type": "llm", "agent": "openai:small", "prompt": "Hi", "timeout": 600}
            return start(
                prepare(read_file(project.flow({"nodes": {"a": node}})), Options(**options))
            )

        yield begin


def test_a_detached_run_goes_on_after_the_reset(limited):
    assert limited(0, detached=True).wait()["a"].output == "done"


def test_it_says_until_when_it_waits_and_can_be_cancelled(limited):
    run = limited(3600, detached=True)
    assert eventually(lambda: run["a"].status == "waiting")
    assert run["a"].reason.startswith('"a" waits until ')
    run.cancel()
    assert run.wait().status == "cancelled"


@pytest.mark.parametrize(("seconds", "detached"), [(3600, False), (30 * 86400, True)])
def test_no_other_run_waits_and_none_for_a_month(limited, seconds, detached):
    assert "No more" in limited(seconds, detached=detached).wait()["a"].reason


def test_an_hours_sleep_ends_no_deadline(monkeypatch):
    async def sleep_within_a_minutes_limit():
        async with asyncio.timeout(60):
            monkeypatch.setattr(waking_clock, "monotonic", lambda: time.monotonic() + 3600)
            await asyncio.sleep(0.01)
        return "awake"

    with asyncio.Runner(loop_factory=waking_clock.WakingLoop) as runner:
        assert runner.run(sleep_within_a_minutes_limit()) == "awake"
