"""What a glance should tell: how the run stands, what failed and why, and what to do next."""

from functools import lru_cache
from itertools import islice

from msgspec import Struct, structs

from dage_nb.dashboard.board import Board
from dage_nb.dashboard.drawing import kind_of
from dage_nb.dashboard.look import COLOURS
from dage_nb.dashboard.rendering import code_html, markdown_html, markdown_line
from dage_nb.dashboard.text import dotted, head, name_list, tail
from dage_nb.engine.events import NodeStatus, NodeWaiting, Review, Warned
from dage_nb.engine.state import NodeState
from dage_nb.flow.phrases import counted, dollars, duration

_MOST_CARDS, _MOST_NAMES, _MOST_NOTICES = 5, 12, 20
_REPLAY = "Replay: the agents' answers come from a recording. Shell, Python and gates really run."
_ALIKE = ("map", "branches")
# The card of the node that they help speaks for them, or their search's table.
_HELPERS = ("repair", "recheck", "annotate", "resolve", "baseline", "attempt", "proposal")
_UNFINISHED: tuple[NodeStatus, ...] = ("pending", "running", "waiting")
_RUN_LOOKS: dict[str, NodeStatus] = {"plan": "pending", "interrupted": "cancelled"}


class Repair(Struct):
    node: str
    status: NodeStatus
    said: str
    files: str


class Failure(Struct):
    node: str
    title: str
    reason: str
    facts: str
    command: str
    output: str
    repairs: list[Repair]
    blocked: list[str]
    blocked_count: int


class Question(Struct):
    node: str
    text: str
    html: str  # the text as Markdown, unless it is one line or a replan's
    proposal: str
    proposal_html: str
    edit: str
    asked: float
    review: Review | None  # without its diff, which the page asks for
    credits: list[str]  # of a review: who changed what


class Summary(Struct):
    id: str | None
    status: str  # the run's, or "plan" when there is no run
    look: str  # the node status whose colour and icon it borrows
    title: str
    subtitle: str
    description: str
    progress: str
    counts: dict[NodeStatus, int]
    started: float | None
    ended: float | None
    spend: str
    budget_used: float | None
    notes: list[str]
    warnings: list[str]
    questions: list[Question]
    failures: list[Failure]
    other_failures: str
    stale: list[tuple[str, str]]
    has_changes: bool
    resume: str


def summarise(board: Board) -> Summary:
    state, start = board.state, board.state.start
    status: str = state.status if start else "plan"
    asking = [] if state.end else [state.nodes[name].question for name in board.having["waiting"]]
    questions = [_question(asked) for asked in islice(filter(None, asking), _MOST_CARDS)]
    failed = _worth_a_card(board)
    title, subtitle = _headline(board, status, failed)
    spend, budget_used = _spend(board)
    warnings = [_notice(warning) for warning in state.warnings[:_MOST_NOTICES]]
    if len(state.warnings) > _MOST_NOTICES:
        warnings.append(f"… and {len(state.warnings) - _MOST_NOTICES:,} more warnings")
    stale = (f for f in board.forecasts.values() if not f.reusable and f.cause)
    can_resume = start and start.command and state.end and status != "success"
    return Summary(
        id=start.id if start else None,
        status=status,
        look="waiting" if questions else _RUN_LOOKS.get(status, status),
        title=title,
        subtitle=head(subtitle, 300),
        description=head(start.description, 300) if start else "",
        progress=_progress(board) if start else "",
        counts=counts_of(board, None),
        started=start.time if start else None,
        ended=state.end.time if state.end else None,
        spend=spend,
        budget_used=budget_used,
        notes=_notes(board),
        warnings=warnings,
        questions=questions,
        failures=[_card(board, node) for node in failed[:_MOST_CARDS]],
        other_failures=name_list([node.info.name for node in failed[_MOST_CARDS:]], _MOST_NAMES),
        stale=[] if start else [(f.node, head(f.cause, 200)) for f in islice(stale, _MOST_NOTICES)],
        has_changes=bool(state.end)
        and any(n.change and n.change.files for n in state.nodes.values()),
        resume=f"{start.command} --resume" if start and can_resume else "",
    )


def counts_of(board: Board, group: str | None) -> dict[NodeStatus, int]:
    counts = board.counts.get(group)
    return {status: counts[status] for status in COLOURS if counts[status]} if counts else {}


def caption(board: Board, node: NodeState) -> str:
    """The few words under a node's name."""
    name, end = node.info.name, node.end
    kind = kind_of(node.info)
    if (search := board.state.searches.get(name)) and search.start.subject != "branches":
        if search.end:
            return "gain confirmed" if search.end.improved else "no gain"
        return f"{len(search.attempts)}/{search.start.most} attempts"
    if counts := counts_of(board, name):
        total, done = sum(counts.values()), counts.get("success", 0)
        ended = total - sum(counts.get(status, 0) for status in _UNFINISHED)
        failed = f"{counts['failed']:,} failed" if "failed" in counts else ""
        if end and failed:
            return failed if total > 999 else f"{counts['failed']}/{total} failed"
        so_far = done if end else ended
        share = f"{100 * so_far // total}%" if total > 999 else f"{so_far}/{total}"
        if end is None:
            return dotted(share, failed)
        return f"{done:,} done" if done == total else f"{share} done"
    if node.status == "waiting":
        return "usage limit" if node.pause else "needs you"
    if end is None:
        if board.state.start is None and (forecast := board.forecasts.get(name)):
            return dotted(kind, "reusable" if forecast.reusable else "will run")
        return kind
    if end.reused or end.replayed:
        return dotted(kind, "reused" if end.reused else "replayed")
    if node.status in ("skipped", "cancelled"):
        root = board.state.nodes.get(end.blocked_by or "")
        # A branch that its `when` turned off was not held up by anything.
        return "blocked" if root and root.status != "skipped" else node.status
    return dotted(kind, time_taken(node))


def expected_end(board: Board, node: NodeState) -> float | None:
    """When a running map will be done, at the pace of the items that it has run so far."""
    if node.info.expands != "map" or node.end or not node.started:
        return None
    counts = board.counts[node.info.name]
    left = sum(counts[status] for status in _UNFINISHED)
    ran = counts.total() - left - board.reused[node.info.name]
    return board.latest + left * (board.latest - node.started) / ran if ran > 0 else None


def mark_of(node: NodeState) -> str:
    end = node.end
    return "" if not end else "reused" if end.reused else "replayed" if end.replayed else ""


def time_taken(node: NodeState) -> str:
    return "" if node.seconds is None else duration(node.seconds)


def facts(node: NodeState) -> str:
    end = node.end
    code = end.exit_code if end and f"status {end.exit_code}" not in end.reason else None
    return dotted(
        f"exit status {code}" if code else "",
        counted(node.attempts, "attempt") if node.attempts > 1 else "",
        time_taken(node),
        counted(node.tokens, "token") if node.tokens else "",
        dollars(node.cost_usd) if node.cost_usd else "",
    )


def question_line(asked: NodeWaiting) -> str:
    """The start of a question as its card reads, in plain text."""
    text = markdown_line(asked.question[:1000]) if _is_markdown(asked) else asked.question
    return head(text, 200)


def _is_markdown(asked: NodeWaiting) -> bool:
    return "\n" in asked.question.strip() and not asked.proposal


@lru_cache(maxsize=2 * _MOST_CARDS)
def _question(asked: NodeWaiting) -> Question:
    text, proposal = asked.question, asked.proposal
    html = markdown_html(text) if _is_markdown(asked) else ""
    review = (
        structs.replace(asked.review, diff="", files=(), authors=(), edited=())
        if asked.review
        else None
    )
    proposal_html = code_html(proposal, "yaml")
    credits = asked.review.credits()[-_MOST_NOTICES:] if asked.review else []
    return Question(
        asked.node, text, html, proposal, proposal_html, asked.edit, asked.time, review, credits
    )


def _notes(board: Board) -> list[str]:
    """What the reader should know of the run, and is no warning."""
    state = board.state
    if state.start and state.start.replay_of:
        return [_REPLAY]
    told = (*state.restorations[:_MOST_NOTICES], state.branch)
    return [head(event.in_words(), 1000) for event in told if event]


def _notice(warning: Warned) -> str:
    unnamed = warning.node and f'"{warning.node}"' not in warning.message
    return head(f"{warning.node}: {warning.message}" if unnamed else warning.message, 500)


def _headline(board: Board, status: str, failed: list[NodeState]) -> tuple[str, str]:
    end = board.state.end
    if status == "plan":
        total = board.counts[None].total()
        reusable = sum(forecast.reusable for forecast in board.forecasts.values())
        return "Plan", dotted(counted(total, "node"), f"{reusable:,} reusable" if reusable else "")
    if end is None:
        waiting = [board.state.nodes[name] for name in board.having["waiting"]]
        if asking := [node.info.name for node in waiting if node.question]:
            return "Waiting for you", name_list(asking, 3)
        if pause := next((node.pause for node in waiting if node.pause), None):
            return "Waiting for a usage limit", pause.in_words()
        running = [name for name in board.having["running"] if board.groups[name] is None]
        return "Running", name_list(running, 3)
    if status == "failed" and failed:
        where = "at " + name_list([node.info.name for node in failed], 3)
        on_a_card = any(f'"{node.info.name}"' in end.reason for node in board.state.failures())
        return "Failed", where if on_a_card else dotted(where, end.reason)
    title = "Succeeded" if status == "success" else status.capitalize()
    if status == "success" and board.state.warnings:
        return title, f"with {counted(len(board.state.warnings), 'warning')}"
    return title, "" if end.reason == status else end.reason


def _progress(board: Board) -> str:
    counts, end = board.counts[None], board.state.end
    by_design = counts["skipped"] if end and end.status == "success" else 0
    return dotted(
        f"{counts['success']:,} of {counts.total() - by_design:,} done",
        f"{by_design:,} skipped" if by_design else "",
        f"{board.reused[None]:,} reused" if board.reused[None] else "",
    )


def _spend(board: Board) -> tuple[str, float | None]:
    state, start = board.state, board.state.start
    cost, tokens = state.cost_usd or 0.0, state.tokens or 0
    money, words = dollars(cost) if cost else "", counted(tokens, "token") if tokens else ""
    shares = []
    if start and start.budget_usd:
        money = f"{dollars(cost)} of {dollars(start.budget_usd)}"
        shares.append(cost / start.budget_usd)
    if start and start.budget_tokens:
        tokens -= state.cache_reads  # which no budget counts
        words = f"{tokens:,} of {counted(start.budget_tokens, 'token')}"
        shares.append(tokens / start.budget_tokens)
    return dotted(money, words), max(shares, default=None)


def _worth_a_card(board: Board) -> list[NodeState]:
    """Failures at their root, gates first: the first failed item stands for its whole map."""
    found = []
    explained: set[str] = set()  # groups with a card for something inside them, which ends first
    for name in board.having["failed"]:
        node, *holders = lineage = _lineage(board, name)
        harmless = any(each.is_optional for each in lineage) or _is_mended(board, node)
        repeats = any(h.info.name in explained and h.info.expands in _ALIKE for h in holders)
        if not (harmless or repeats or name in explained or node.info.origin in _HELPERS):
            found.append(node)
            explained.update(holder.info.name for holder in holders)
    return sorted(found, key=lambda node: node.info.role != "gate")


def _is_mended(board: Board, node: NodeState) -> bool:
    """Whether a node that it was run for has succeeded all the same, as after a second try."""
    while node.info.parent in board.state.nodes:
        node = board.state.nodes[node.info.parent]
        if node.status == "success":
            return True
    return False


def _lineage(board: Board, name: str | None) -> list[NodeState]:
    """A node, and the groups that hold it."""
    lineage = []
    while name is not None:
        lineage.append(board.state.nodes[name])
        name = board.groups[name]
    return lineage


def _card(board: Board, node: NodeState) -> Failure:
    info, end = node.info, node.end
    assert end is not None
    transcript = board.transcripts[info.name]
    written = transcript.last_attempt() or end.output
    if not transcript.ends_with(end.error, "stderr"):
        written = f"{written.rstrip()}\n{end.error}".lstrip("\n")
    blocked = [
        name
        for holder in _lineage(board, info.name)
        for name in board.blocked.get(holder.info.name, ())
    ]
    return Failure(
        node=info.name,
        title="Gate failed" if info.role == "gate" else "Failed",
        reason=head(end.reason, 500),
        facts=facts(node),
        command=head(board.resolved.get(info.name, info.source).strip(), 600),
        output=tail(written, 3000, lines=30),
        repairs=[_repair(board.state.nodes[name]) for name in board.repairs[info.name]][-3:],
        blocked=blocked[:_MOST_NAMES],
        blocked_count=len(blocked),
    )


def _repair(node: NodeState) -> Repair:
    said = (node.end.reason or node.end.output) if node.end else ""
    files = node.change.files if node.change else ()
    changed = (
        f"changed {name_list(files, 5)}" if files else "changed no files" if node.change else ""
    )
    return Repair(node.info.name, node.status, head(said.strip(), 400), changed)
