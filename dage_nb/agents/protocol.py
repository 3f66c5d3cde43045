"""What a back end is given, and what it must do."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dage_nb.agents.endpoints import Endpoints
from dage_nb.processes.confinement.rules import Confinement
from dage_nb.processes.spawn import Processes


class AgentError(Exception):
    """The agent failed. The message is one line that names the cause."""

    def __init__(
        self,
        message: str,
        *,
        passing: bool = False,
        fatal: bool = False,
        status: int | None = None,
        detail: str = "",
    ) -> None:
        super().__init__(message)
        self.passing = passing  # worth another try: 429, 5xx or a stall
        self.fatal = fatal  # any other request would fail too, as with a bad key, so a map stops
        self.status = status  # HTTP's
        self.detail = detail  # such as the end of the program's stderr
        self.resets_at: float | None = None  # when a usage limit ends, if it says


class Reporter(Protocol):
    """Takes what an agent does as it happens. Call it on the loop that runs the agent."""

    def say(self, text: str) -> None:
        """A piece of a message, with its own line ends."""

    def log(self, text: str) -> None:
        """Diagnostics, such as the program's stderr."""

    def tool(self, name: str, detail: str) -> None:
        """A tool call, with its main argument."""

    def usage(
        self,
        tokens: int | None,
        cost_usd: float | None,
        cache_reads: int = 0,
        *,
        output_tokens: int | None = None,
    ) -> None:
        """What was spent since the last call. None is unknown. `tokens` includes the last two."""

    def warn(self, message: str) -> None:
        """Something that puts the answer in doubt, such as a denied tool, with the fix."""


class Remainder(NamedTuple):
    """What is left of the run's budget. None is no limit."""

    usd: float | None = None
    tokens: int | None = None  # cache reads don't count


@dataclass(frozen=True, repr=False)  # it may hold secrets
class McpServer:
    """One server of a node's `mcp` file, with its variables put in."""

    name: str  # letters, digits, _ and -
    transport: str  # "stdio" has a command; "http" and "sse" have a URL
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


class Exchange(NamedTuple):
    """An earlier turn of a conversation."""

    message: str
    answer: str


@dataclass(frozen=True, kw_only=True)
class Request:
    node: str
    prompt: str
    cwd: Path
    notes: Path  # the agent may write its output here; nothing else is in that folder
    env: Mapping[str, str]  # all of the environment, with DAGE_NODE and DAGE_NOTES
    processes: Processes  # what it starts is confined, and lacks the secrets in `env`
    reporter: Reporter
    system: str = ""  # skills and a persona, added to the back end's own instructions
    model: str | None = None  # the node's `model`, which wins over the one in the spec
    schema: Mapping[str, Any] | None = None  # for a back end that can hold its answer to one
    read_only: bool = False
    bypass_permissions: bool = False
    confinement: Confinement | None = None  # for tools that start no process. None is lifted.
    # Beyond `cwd`, for file tools: the workspace that a copy's links lead to, and `writable`.
    also_readable: tuple[Path, ...] = ()
    also_writable: tuple[Path, ...] = ()
    # These two are set only for a back end that `honours` them.
    tools: tuple[str, ...] | None = None  # all that it may use; None is its usual ones
    mcp_servers: tuple[McpServer, ...] = ()
    # The turns before a follow-up. A back end that doesn't honour it has them in `prompt` instead.
    history: tuple[Exchange, ...] = ()
    # These two are set only for a back end that honours "session". The first stands in for
    # `history`: it is what the turn before gave to the second. Fork that session, and never add to
    # it. If the try fails before it calls a tool or spends anything, the next one has `history`.
    session: str | None = None
    keep_session: Callable[[str], None] | None = None  # None if no turn can follow
    remainder: Callable[[], Remainder] = Remainder  # as it is now; other nodes spend too
    endpoints: Endpoints = field(default_factory=Endpoints)  # shared with the rest of the run
    rate: float | None = None  # the most requests a second
    # Waits for a usage limit to reset, if the run may, and says whether it has.
    wait_for_reset: Callable[[AgentError], Awaitable[bool]] | None = None
    # The node's `request`: further fields for the server, for a back end that honours "request".
    fields: Mapping[str, Any] = field(default_factory=dict)


class Backend(Protocol):
    """Made by calling its class with the part of the spec after the colon, or with ""."""

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        """Why it can't run here, with the fix. Spends nothing, and sends no request."""

    async def run(self, request: Request) -> str:
        """Returns the agent's last message, or raises AgentError. Stops when cancelled."""


class DeclaringBackend(Backend, Protocol):
    """What a back end may say of itself. It can leave out any of these."""

    # "tools", "mcp", "request", "history" and "session". A node that sets `tools` or `mcp` needs it
    # here.
    honours: frozenset[str]
    uncounted: frozenset[str]  # the units of a budget that it never reports: "usd" and "tokens"
    enforces_read_only: bool  # with its usual tools, a read-only node can't write to the workspace
    confines_itself: bool  # it holds its program to `confinement`, which `processes` then doesn't
    paces_itself: bool  # it keeps each request to `rate`; otherwise its starts are paced

    def grant_problem(self, tools: Sequence[str], servers: Sequence[McpServer]) -> str | None:
        """Why it can't be given just these tools and servers, with the fix."""

    def describe_login(self, env: Mapping[str, str]) -> str:
        """Says who pays for it, for `dage doctor`. Sends no request."""

    def login_warning(self, env: Mapping[str, str]) -> str | None:
        """What to say before a run, if it would not be paid for as the user may think."""


class Attachment(NamedTuple):
    """An image or a PDF."""

    name: str
    media_type: str
    data: bytes


@dataclass(frozen=True)
class PlainCall:
    """What an llm node asks for beyond its `Request`. None is the model's own default."""

    temperature: float | None = None
    seed: int | None = None
    max_tokens: int | None = None
    attachments: tuple[Attachment, ...] = ()
    corrections: tuple[tuple[str, str], ...] = ()  # each earlier answer, and what to say of it


class Reply(NamedTuple):
    text: str
    is_cut_off: bool = False  # at a limit of tokens


class PlainBackend(Backend, Protocol):
    """A back end that can also call its model bare. Any other serves an llm node through `run`."""

    honours: frozenset[str]  # also names the fields of PlainCall that it uses, but `corrections`

    async def complete(self, request: Request, call: PlainCall) -> Reply:
        """Sends `system` and `prompt` as they are, with no tools and no notes file.

        One instance serves all the llm nodes of a run, at the same time.
        """
