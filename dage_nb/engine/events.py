"""Whatever happens in a run. The journal stores these, and every view is built from them.

Class and field names are the journal's format (docs/formats.md): add fields with defaults,
and never rename one.
"""

from collections.abc import Callable
from time import time as now
from typing import Any, Literal

from msgspec import Struct, field

NodeStatus = Literal["pending", "running", "waiting", "success", "failed", "skipped", "cancelled"]
RunStatus = Literal["running", "success", "failed", "cancelled", "interrupted"]
Stream = Literal["stdout", "stderr", "message"]
Decision = Literal["approve", "reject", "edit"]


class NodeInfo(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a view needs to know of a node."""

    name: str
    type: str  # agent, shell, python, flow or approval
    role: str = "produce"
    source: str = ""  # the prompt, command or code, as written
    deps: tuple[str, ...] = ()  # all that it waits for, declared or implied
    soft_deps: tuple[str, ...] = ()
    parent: str | None = None  # the node that expanded into this one
    expands: str = ""  # map, branches, loop or flow
    origin: str = ""  # repair, replan, judge, recheck or annotate, for a node that the run made
    optional: bool = False


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True, gc=False):
    time: float = field(default_factory=now)


class RunStarted(Event, frozen=True):
    id: str
    flow: str = ""  # identifies the flow among the workspace's runs
    description: str = ""
    command: str = ""  # runs this flow again, such as "%dage run" or "dage run flow.yaml"
    concurrency: int | None = None
    budget_usd: float | None = None
    budget_tokens: int | None = None
    resumes: str | None = None  # the run that this one goes on from
    replay_of: str | None = None  # the recorded run that answers for the agents


class NodesAdded(Event, frozen=True):
    nodes: tuple[NodeInfo, ...]


class NodesRemoved(Event, frozen=True):
    nodes: tuple[str, ...]


class ReuseForecast(Event, frozen=True):
    """Before a run: whether it would keep a node's stored result and, if not, why."""

    node: str
    reusable: bool
    cause: str = ""


class NodeStarted(Event, frozen=True):
    """An attempt began. Retries, iterations and a gate's run after a repair are attempts."""

    node: str


class NodeResolved(Event, frozen=True):
    """The prompt or command with its values put in, where that differs from the source."""

    node: str
    text: str


class NodeOutput(Event, frozen=True):
    node: str
    stream: Stream  # "message" is what an agent says
    text: str
    dropped: int = 0  # characters before `text` that came too fast, and are only in the log


class ToolCalled(Event, frozen=True):
    node: str
    tool: str
    detail: str = ""


class NodeDisplayed(Event, frozen=True):
    """A Python node's rich output, as a Jupyter MIME bundle with images in base64."""

    node: str
    data: dict[str, Any]


class AgentAsked(Event, frozen=True):
    """Digests by which a replay knows the prompt again (docs/sharing.md)."""

    node: str
    prompt: str
    written: str


class AgentAnswered(Event, frozen=True):
    """Before any check. An attempt that was asked and has none of these failed."""

    node: str
    output: str
    log: str | None = None  # all of it, if that is more, as a path below the run's folder


class SnapshotTaken(Event, frozen=True):
    """The workspace's files, in a run that may call an agent."""

    at: Literal["start", "end"]
    tree: str  # git's id
    git: bool = False  # whether the workspace was a repository


class UsageReported(Event, frozen=True):
    """What a node has spent since its last report."""

    node: str
    tokens: int | None = None
    cost_usd: float | None = None


class FilesChanged(Event, frozen=True):
    node: str
    files: tuple[str, ...]
    diff: str = ""  # the start of the patch, for reading
    patch: str | None = None  # all of it, as a path below the run's folder
    branch: str | None = None  # holds the work, when it was not merged
    aside: bool = False  # it was undone, or never merged


class AttemptFailed(Event, frozen=True):
    """An attempt failed, and the node goes on: to a retry, an iteration or a repair."""

    node: str
    reason: str
    output: str = ""  # the last that it wrote, on either stream
    exit_code: int | None = None


class NodeWaiting(Event, frozen=True):
    node: str
    question: str
    proposal: str = ""  # for a replan, the YAML that an edit replaces


class NodeAnswered(Event, frozen=True):
    node: str
    decision: Decision
    note: str = ""


class Committed(Event, frozen=True):
    node: str
    commit: str
    subject: str


class Warned(Event, frozen=True):
    message: str
    node: str | None = None


class NodeEnded(Event, frozen=True):
    node: str
    status: NodeStatus
    output: str = ""
    output_file: str | None = None
    error: str = ""
    reason: str = ""
    exit_code: int | None = None
    blocked_by: str | None = None  # for a skip, the node at the root of it
    reused: bool = False
    replayed: bool = False
    receipt: dict[str, Any] | None = None  # what a later run needs in order to reuse this result


class RunEnded(Event, frozen=True):
    status: RunStatus
    final: str | None = None  # the node whose output is the run's
    reason: str = ""


AnyEvent = (
    RunStarted
    | NodesAdded
    | NodesRemoved
    | ReuseForecast
    | NodeStarted
    | NodeResolved
    | NodeOutput
    | ToolCalled
    | NodeDisplayed
    | AgentAsked
    | AgentAnswered
    | SnapshotTaken
    | UsageReported
    | FilesChanged
    | AttemptFailed
    | NodeWaiting
    | NodeAnswered
    | Committed
    | Warned
    | NodeEnded
    | RunEnded
)

# Called on the runner's thread, so it must return at once.
Listener = Callable[[AnyEvent], None]
